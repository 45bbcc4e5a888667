"""How threads share a pass without leaving the kernel.

Each step's rows are split into a *share* for each thread, which so works on the same part of the
image in every layer, and finds it in its own cache. A thread claims a few rows at a time, from
its own share and then from the others', but only once all the earlier steps are done. So it never
waits with a claim in hand, and a thread that comes late, or not at all, holds up no other.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from roitest.arrays import Indices
from roitest.engine.jit import inlined
from roitest.engine.lanes import instruction
from roitest.engine.weights import BLOCK

# The slots of a pass's progress: the rows that are done, and their multiply-adds. From the next
# cache line on, how many rows are claimed of each thread's share of each step.
DONE, WORK, _CLAIMED = 0, 1, 8
# Less work than this is not worth a claim of its own.
LEAST_CLAIM = 50_000
# After so many looks at the progress, about a millisecond, a waiting thread gives up its core.
MOST_LOOKS = 1_000_000
# No count of rows gets this far.
_ENDLESS = 2**62


def _compare_and_swap(builder: Any, data: Any, index: Any, old: Any, new: Any) -> Any:
    return builder.extract_value(
        builder.cmpxchg(builder.gep(data, [index]), old, new, "seq_cst"), 1
    )


_look: Callable[[Indices, int], int] = instruction(
    types.int64, lambda b, data, i: b.load_atomic(b.gep(data, [i]), "acquire", 8), 2
)
_add: Callable[[Indices, int, int], int] = instruction(
    types.int64, lambda b, data, i, x: b.atomic_rmw("add", b.gep(data, [i]), x, "seq_cst"), 3
)
_replace: Callable[[Indices, int, int, int], bool] = instruction(
    types.boolean, _compare_and_swap, 4
)
"""Only if the slot still holds the first value. Did it?"""


def new_progress(steps: int, threads: int) -> Indices:
    return np.zeros(_CLAIMED + steps * threads, np.int64)


def abandon(progress: Indices) -> None:
    """Leave the other threads nothing to claim, and nothing to wait for."""
    progress[_CLAIMED:] = _ENDLESS
    progress[DONE] = _ENDLESS


@inlined
def wait_for(progress: Indices, rows: int) -> bool:
    """Are so many done, or soon?"""
    for _ in range(MOST_LOOKS):  # noqa: SIM110 - numba has no `any`
        if _look(progress, DONE) >= rows:
            return True
    return False


@inlined
def claim(
    progress: Indices, step: int, rows: int, cost: int, thread: int, threads: int, most_work: int
) -> tuple[int, int]:
    """The first and the number of some of a step's rows, each of this cost. None may be left.

    Claims shrink towards a share's end, so that the threads finish together.
    """
    steps = (len(progress) - _CLAIMED) // threads
    for offset in range(threads):
        owner = (thread + offset) % threads
        slot, start = _CLAIMED + owner * steps + step, rows * owner // threads
        size = rows * (owner + 1) // threads - start
        taken = _look(progress, slot)
        while taken < size:
            wanted = max((size - taken) // (1 if threads == 1 else 4), LEAST_CLAIM // cost)
            count = min((min(wanted, most_work // cost) // BLOCK + 1) * BLOCK, size - taken)
            if _replace(progress, slot, taken, taken + count):
                return start + taken, count
            taken = _look(progress, slot)
    return 0, 0


@inlined
def report(progress: Indices, rows: int, work: int) -> None:
    """Claimed rows are done. Whoever sees that also sees their results."""
    _add(progress, WORK, work)
    _add(progress, DONE, rows)
