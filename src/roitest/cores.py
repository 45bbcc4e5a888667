"""How many cores this process may use."""

import contextlib
import math
import os
from pathlib import Path

# The threads of one test meet after each layer, so more of them gain little.
MOST_THREADS = 8


def usable_cores() -> int:
    """A job scheduler limits them by affinity, and a container by a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # no such file, or the quota is "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def allowed_threads() -> int:
    """For one large test: the usable cores, unless one of the usual variables asks for fewer."""
    limits = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    return max(min(usable_cores(), MOST_THREADS, *(int(n) for n in limits if n.isdecimal())), 1)
