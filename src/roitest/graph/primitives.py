"""Builders that turn tensors of any shape into nodes of rows and lanes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Array, Floats, Indices
from roitest.graph.nodes import ZERO, Kind, Node, Smooth, row_chunks
from roitest.graph.tables import whole
from roitest.graph.tensor import Tensor, append, as_floats

# Past this many separate runs of channels, copying or going value by value is cheaper.
MAX_RUNS = 32


def weighted_sum(
    taps: Tensor, weights: ArrayLike, bias: ArrayLike = 0.0, leak: float = 1.0
) -> Tensor:
    """Σ weights · taps over the last axis, plus a bias, then max(y, leak · y)."""
    return _lane_by_lane(Kind.SUM, taps, as_floats(weights), as_floats(bias), leak=leak)


def largest(taps: Tensor) -> Tensor:
    """The maximum over the last axis."""
    return _lane_by_lane(Kind.MAX, taps)


def sum_of_products(left: Tensor, right: Tensor) -> Tensor:
    """Σ left · right over the last axis."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    left.graph.require_room(0, taps=2 * math.prod(shape))
    pairs = np.stack(np.broadcast_arrays(left.address, right.address), axis=-1)
    taps = left.at(pairs.reshape(*shape[:-1], 2 * shape[-1]))
    return _lane_by_lane(Kind.PRODUCT, taps, np.ones(()), np.zeros(()))


def hard_swish(x: Tensor, gate: Tensor) -> Tensor | None:
    """x · gate as one node, if the gate is clip(a · x + b, 0, c) for some numbers, with a > 0."""
    owners = x.graph.owners(gate.address)
    if x.shape != gate.shape or len(owners) != 1 or not gate.address.all():
        return None
    node = x.graph.nodes[owners[0]]
    is_clip = node.kind == Kind.SUM and len(node.runs) == 1 and node.ceiling < math.inf
    if not (is_clip and node.weights.size == node.bias.size == 1 and node.weights.item() > 0):
        return None
    if not np.array_equal(tap_of(gate, 0).address, x.address):
        return None
    slope, shift = node.weights.item(), node.bias.item()
    knots = -shift / slope, (node.ceiling - shift) / slope
    return _lane_by_lane(Kind.HARD_SWISH, x[..., None], np.array(slope), np.zeros(()), knots=knots)


def tap_of(x: Tensor, tap: int) -> Tensor:
    """What each element of x reads at one tap of its lane-by-lane node."""
    owner, result = x.graph.owner(x.address), np.empty(x.shape, np.int32)
    for number in x.graph.owners(x.address):
        node, held = x.graph.nodes[number], owner == number
        row, lane = np.divmod(x.address[held] - x.graph.bases[number], node.width)
        start = whole(node.table)[row, tap]
        result[held] = start + lane * ((node.runs[tap] > 1) & (start != 0))
    return x.at(result)


def variance(taps: Tensor) -> Tensor:
    """The variance over the last axis, dividing by its length."""
    return _lane_by_lane(Kind.VARIANCE, taps)


def smooth(function: Smooth, x: Tensor, exponent: float = 1.0) -> Tensor:
    return _lane_by_lane(Kind.SMOOTH, x[..., None], function=function, exponent=exponent)


def linear(x: Tensor, window: Indices, weights: Floats, bias: Floats) -> Tensor:
    """out[r] = Σₜ x[window[r, t]] @ weights[t] + bias, where x is positions × channels.

    A window entry of −1 reads zeros.
    """
    x.graph.require_room(len(window) * len(bias), taps=window.size)
    if len(x.address) == 1:
        # A flattened feature map is consecutive in some order of its elements.
        order = np.argsort(x.address[0], kind="stable")
        x, weights = x[:, order], weights[:, order]
    breaks = np.flatnonzero(~_follows(x.address[:, :, None], step=1)[:, 0]) + 1
    if len(breaks) >= min(MAX_RUNS, max(x.shape[1] // 2, 4)):
        x, breaks = copy_in_order(x), breaks[:0]
    edges = np.concatenate([[0], breaks, [x.shape[1]]])
    starts = np.full((len(x.address) + 1, len(edges) - 1), ZERO, np.int32)
    starts[:-1] = x.address[:, edges[:-1]]
    table = np.empty((len(window), window.shape[1] * starts.shape[1]), np.int32)
    for rows in row_chunks(window):
        out = table[rows].reshape(*window[rows].shape, -1)
        starts.take(window[rows], axis=0, out=out, mode="wrap")  # which alone writes in place
    blocks = [tap[start:stop] for tap in weights for start, stop in pairwise(edges)]
    kept, blocks = _merged_taps(table, blocks)
    node = Node(
        Kind.LINEAR,
        width=len(bias),
        table=table if len(kept) == table.shape[1] else table.take(kept, axis=1),
        runs=np.array([len(block) for block in blocks]),
        weights=np.concatenate(blocks)[None],
        bias=bias[None],
    )
    return x.at(append(x.graph, node))


def _merged_taps(table: Indices, blocks: list[Floats]) -> tuple[list[int], list[Floats]]:
    """Add the weights of taps that always read the same: less work, and |a + b| ≤ |a| + |b|."""
    merged: dict[int, Floats] = {}
    first_to_read: dict[tuple[int, int], int] = {}
    checksums = table[:: len(table) // 1000 | 1].sum(axis=0).tolist()
    for tap, (checksum, block) in enumerate(zip(checksums, blocks, strict=True)):
        twin = first_to_read.setdefault((checksum, len(block)), tap)
        if twin != tap and np.array_equal(table[:, twin], table[:, tap]):
            merged[twin] = merged[twin] + block
        else:
            merged[tap] = block
    return list(merged), list(merged.values())


def copy_in_order(x: Tensor) -> Tensor:
    """The same values at consecutive addresses."""
    node = Node(Kind.SUM, 1, x.address.reshape(-1, 1), np.ones(1, np.int32), np.ones((1, 1, 1)))
    return x.at(append(x.graph, node).reshape(x.shape))


def affine(x: Tensor, scale: ArrayLike, shift: ArrayLike = 0.0) -> Tensor:
    """scale · x + shift, folded into the weights that produced x where that is possible."""
    scale, shift = as_floats(scale), as_floats(shift)
    x = x.at(np.broadcast_to(x.address, np.broadcast_shapes(x.shape, scale.shape, shift.shape)))
    x.graph.require_room(x.address.size, taps=0)
    folded: dict[int, Node] = {}
    for number in _open_owners(x):
        node = x.graph.nodes[number]
        factor, offset = _per_lane(x, number, scale), _per_lane(x, number, shift)
        if factor is None or offset is None:
            folded.clear()
            break
        folded[number] = replace(
            node, weights=node.weights * factor, bias=node.bias * factor + offset
        )
    return _moved_to(x, folded) if folded else weighted_sum(x[..., None], scale[..., None], shift)


def rectify(x: Tensor, leak: float = 0.0, ceiling: float = math.inf) -> Tensor:
    """min(max(x, leak · x), ceiling), folded into the nodes that produced x if that is possible."""
    ending: dict[str, Any] = {"leak": leak, "ceiling": ceiling}
    folded = {number: replace(x.graph.nodes[number], **ending) for number in _open_owners(x)}
    if folded:
        return _moved_to(x, folded)
    return _lane_by_lane(Kind.SUM, x[..., None], np.ones(()), np.zeros(()), **ending)


def _open_owners(x: Tensor) -> list[int]:
    """The nodes that hold x, if all of x comes from ones that can be folded into."""
    owners = x.graph.owners(x.address)
    fits = x.address.all() and all(x.graph.nodes[number].ends_in_weights for number in owners)
    return owners if fits and x.graph.shared.isdisjoint(owners) else []


def _moved_to(x: Tensor, variants: dict[int, Node]) -> Tensor:
    # The originals stay for any other reader; the compiler drops those without one.
    bases = {number: x.graph.add(node) for number, node in variants.items()}
    return x.at(x.graph.relocate(x.address, bases))


def _per_lane(x: Tensor, number: int, constant: Floats) -> Floats | None:
    """The constant as one value for each lane of a node, or None if it varies by row."""
    if constant.size == 1:
        return constant.reshape(1)
    node = x.graph.nodes[number]
    offset = x.address - x.graph.bases[number]
    held = (offset >= 0) & (offset < node.size)
    lane, wanted = offset[held] % node.width, np.broadcast_to(constant, x.shape)[held]
    values = np.zeros(node.width)
    values[lane] = wanted
    return values if np.array_equal(values[lane], wanted) else None


def _lane_by_lane(
    kind: Kind,
    taps: Tensor,
    weights: Floats | None = None,
    bias: Floats | None = None,
    **fields: Any,
) -> Tensor:
    """Nodes that combine the last axis of `taps`, with the channels as lanes where possible."""
    shape, count = taps.shape[:-1], taps.shape[-1]
    taps.graph.require_room(math.prod(shape), taps=taps.address.size)
    if math.prod(shape) == 0:
        return taps.at(np.zeros(shape, np.int32))
    axis = _lane_axis(taps)
    pieces = [] if axis is None else list(_lane_runs(np.moveaxis(taps.address, axis, -2)))
    if not 0 < len(pieces) <= MAX_RUNS:
        axis, pieces = None, [(slice(0, 1), np.ones(count, np.int32))]

    def lanes_last(array: Array) -> Array:
        """[..., taps] as [row axes..., lanes, taps]."""
        array = array.reshape((1,) * (taps.ndim - array.ndim) + array.shape)
        return array[..., None, :] if axis is None else np.moveaxis(array, axis, -2)

    address = lanes_last(taps.address)
    row_shape = address.shape[:-2]

    def by_row(constant: Floats, lanes: slice) -> Floats:
        """rows × taps × lanes, with length 1 along whatever the constant does not vary over."""
        constant = lanes_last(constant)
        constant = constant[..., lanes, :] if constant.shape[-2] > 1 else constant
        if math.prod(constant.shape[:-2]) > 1:
            constant = np.broadcast_to(constant, row_shape + constant.shape[-2:])
        return constant.reshape(-1, *constant.shape[-2:]).swapaxes(1, 2)

    results = []
    for lanes, runs in pieces:
        if weights is not None and bias is not None:
            fields |= {
                "weights": by_row(weights, lanes),
                "bias": by_row(bias[..., None], lanes)[:, 0],
            }
        table = np.ascontiguousarray(address[..., lanes.start, :]).reshape(-1, count)
        node = Node(kind, lanes.stop - lanes.start, table, runs, **fields)
        results.append(append(taps.graph, node))
    result = np.concatenate(results, axis=1).reshape(*row_shape, -1)
    return taps.at(result[..., 0] if axis is None else np.moveaxis(result, -1, axis))


def _lane_axis(taps: Tensor) -> int | None:
    """The axis that walks through the lanes of the nodes read, judged at the middle element."""
    shape = taps.shape[:-1]
    widths = np.array([node.width for node in taps.graph.nodes])
    votes = []
    for axis in range(len(shape)):
        middle = tuple(slice(None) if i == axis else n // 2 for i, n in enumerate(shape))
        line = taps.address[middle][:, :64]
        has_lanes = widths[taps.graph.owner(line[1:])] > 1
        votes.append(int(((np.diff(line, axis=0) == 1) & has_lanes).sum()))
    return int(np.argmax(votes)) if any(votes) else None


def _follows(address: Indices, step: int) -> Array:
    """For [..., lanes, taps]: does each lane lie `step` after the one before, in every row?"""
    lanes, taps = address.shape[-2:]
    if lanes < 2 or taps == 0:
        return np.ones((max(lanes - 1, 0), taps), bool)
    follows = np.ones(lanes * taps, bool)
    while address.ndim > 2 and len(address) == 1:
        address = address[0]
    for rows in row_chunks(address) if address.ndim > 2 else [slice(None)]:
        flat = address[rows].ravel()  # NumPy is slow along axes as short as these
        before, after = flat[:-taps], flat[taps:]
        is_apart = (after - before != step) & ((before != ZERO) | (after != ZERO))
        is_apart &= np.tile(follows, len(flat) // follows.size)[:-taps]  # only what is news
        follows[np.flatnonzero(is_apart) % follows.size] = False
    return follows.reshape(lanes, taps)[:-1]


def _lane_runs(address: Indices) -> Iterator[tuple[slice, Indices]]:
    """Split the lanes into stretches in which each tap is either consecutive or broadcast."""
    consecutive = _follows(address, step=1)
    regular = consecutive if consecutive.all() else consecutive | _follows(address, step=0)
    edges = [0]
    for lane in range(len(regular)):
        same_form = np.array_equal(consecutive[lane], consecutive[edges[-1]])
        if not (regular[lane].all() and same_form):
            edges.append(lane + 1)
    for start, stop in pairwise([*edges, address.shape[-2]]):
        form = consecutive[start] if stop - start > 1 else np.zeros(address.shape[-1], bool)
        yield slice(start, stop), np.where(form, stop - start, 1)
