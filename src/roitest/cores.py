"""How many cores this process may use."""

import contextlib
import math
import os
from pathlib import Path


def usable_cores() -> int:
    """A job scheduler limits them by affinity, and a container by a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # no such file, or the quota is "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1
