import os

# Test workers run side by side, so BLAS and PyTorch get one thread each.
os.environ.setdefault("OMP_NUM_THREADS", "1")
