import os
from pathlib import Path

# Test workers run side by side, so BLAS and PyTorch get one thread each.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tables are shared by the tests of one checkout, and kept out of the user's own cache.
os.environ.setdefault("ROITEST_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache"))
