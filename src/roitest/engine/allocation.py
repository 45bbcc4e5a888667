"""Gives each node a place in memory, reusing that of nodes whose last reader has run."""

from collections.abc import Sequence

from roitest.engine.lanes import LANES


def whole_vectors(size: int) -> int:
    return -(-size // LANES) * LANES


def last_readers(sources: Sequence[Sequence[int]], outputs: Sequence[int]) -> list[int]:
    """For each node, given what each reads. An output is read after the last node."""
    last = list(range(len(sources)))
    for number, read in enumerate([*sources, outputs]):
        for source in read:
            last[source] = number
    return last


def first_fit(sizes: Sequence[int], readers: Sequence[int]) -> tuple[list[int], int]:
    """Where each node starts, given its size and its last reader, and where the furthest ends."""
    starts, end = [], 0
    live: list[tuple[int, int, int]] = []
    for number, size in enumerate(sizes):
        live, start = sorted(place for place in live if readers[place[2]] >= number), 0
        for taken_from, taken_to, _ in live:
            if start + size <= taken_from:
                break
            start = taken_to
        starts.append(start)
        live.append((start, start + size, number))
        end = max(end, start + size)
    return starts, end
