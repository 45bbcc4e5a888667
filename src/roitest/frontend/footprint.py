"""What a network would cost the engine at one image size, from its layers' shapes alone.

Nothing of the image's size is allocated, and neither the engine nor numba is imported.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roitest.arrays import Shape
from roitest.frontend.locality import has_global_layers
from roitest.frontend.network import Network
from roitest.frontend.registry import OPERATORS
from roitest.frontend.sketching import Layer, Outline, Sketch, sketch_network
from roitest.graph.nodes import BYTES_PER_VALUE
from roitest.graph.tables import LEAST_PACKED

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_MATRIX_PRODUCTS = ("MatMul", "Gemm", "Einsum")
_HEADS = ("Sigmoid", "Softmax", "LogSoftmax")
# These are usually folded into the layer before, and then need no memory of their own.
_FOLDED = ("Relu", "LeakyRelu", "Abs", "BatchNormalization", "Add", "Sub", "Mul", "Div")

ADDRESS_BYTES = 4
# A large convolution's table is packed to about so many rows for each line of pixels.
PACKED_LINE = 16
# Building a layer takes about this many arrays of addresses, each as large as all that it reads.
BUILDING_COPIES = 4
# Each weight is a float64 in the graph, again once folded, and twice in the program.
BYTES_PER_WEIGHT = 40
# The image, the line, the contrast, and the scores with their conditions and backlogs.
BYTES_PER_PIXEL = 60
# Terms take up to about this much for each value, until the workspace's room for them is full.
TERM_BYTES_PER_VALUE, MOST_TERM_BYTES = 32, 280_000_000


@dataclass(frozen=True)
class Footprint:
    bytes: int
    """An estimate of the engine's peak memory, its tables and their building included."""
    multiply_adds: int
    """For one forward pass. A layer without weights counts one for each value that it reads."""
    depth: int
    """The most layers with weights on any path."""
    is_piecewise_linear: bool
    """Apart from a last sigmoid or softmax."""
    has_global_layers: bool
    """Normalisation by the image's own statistics, global pooling, dense layers or attention."""


def footprint(
    network: Network,
    image_shape: Shape,
    tensors: Sequence[str] | None = None,
    with_scaling: bool = True,
) -> Footprint:
    """For channels × space images, and these tensors or else the network's outputs.

    Any network will do, even one that the engine refuses. See `sketch_network` for `with_scaling`.
    """
    outline = sketch_network(
        network, image_shape, network.outputs if tensors is None else tensors, with_scaling
    )
    return Footprint(
        _peak_bytes(outline, channels=image_shape[0]),
        sum(map(_multiply_adds, outline.layers)),
        _depth(outline),
        _is_piecewise_linear(outline),
        has_global_layers(outline, network.image.channel_axis),
    )


def _only_moves(layer: Layer) -> bool:
    if layer.kind in ("Resize", "Upsample"):
        return bool(layer.attributes.get("mode", "nearest") == "nearest")
    if layer.kind == "Where":
        return not isinstance(layer.inputs[0], Sketch)
    is_layout = layer.kind in OPERATORS and OPERATORS[layer.kind].family == "layout"
    return is_layout or layer.kind in ("Cast", "CastLike", "Dropout")


def _has_weights(layer: Layer) -> bool:
    is_dense = layer.kind in _MATRIX_PRODUCTS and len(layer.sources) == 1
    return is_dense or layer.kind in _CONVOLUTIONS


def _multiply_adds(layer: Layer) -> int:
    kind, inputs, size = layer.kind, layer.inputs, layer.output.size
    if _only_moves(layer):
        return 0
    if kind in _CONVOLUTIONS:
        return int((size if kind == "Conv" else inputs[0].size) * math.prod(inputs[1].shape[1:]))
    if kind in _MATRIX_PRODUCTS and len(inputs) > 1:
        if kind == "MatMul":
            return int(size * inputs[0].shape[-1])
        # For m × k times k × n, the three sizes multiply to (m · k · n)².
        return math.isqrt(size * inputs[0].size * inputs[1].size)
    if kind == "Attention":
        return int((inputs[0].size + size) * inputs[1].shape[-2])
    if "kernel_shape" in layer.attributes:
        return int(size * math.prod(layer.attributes["kernel_shape"]))
    return sum(max(source.size, size) for source in layer.sources)


def _depth(outline: Outline) -> int:
    depths = {outline.image: 0}
    for layer in outline.layers:
        before = max((depths[source] for source in layer.sources), default=0)
        depths[layer.output] = before + _has_weights(layer)
    return max(depths.values())


def _is_piecewise_linear(outline: Outline) -> bool:
    heads: set[Sketch] = set()
    for layer in outline.layers:
        follows_head = not heads.isdisjoint(layer.sources)
        if _only_moves(layer):
            heads |= {layer.output} if follows_head else set()
        elif follows_head or (layer.kind not in _HEADS and _is_curved(layer)):
            return False
        elif layer.kind in _HEADS:
            heads.add(layer.output)
    return True


def _is_curved(layer: Layer) -> bool:
    if layer.kind in ("Mul", "BatchNormalization", *_MATRIX_PRODUCTS):
        return len(layer.sources) > 1
    if layer.kind == "Div":
        return isinstance(layer.inputs[1], Sketch)
    operator = OPERATORS.get(layer.kind)
    return operator is None or operator.family not in ("linear", "piecewise linear")


class _Stored(NamedTuple):
    """How the engine keeps a tensor."""

    owners: frozenset[Sketch]
    """The tensors in whose memory its values lie."""
    lanes: int
    """How many of them share a row of a table."""


class _Needs(NamedTuple):
    """Of one layer."""

    lanes: int
    table: int
    """Addresses that are kept."""
    building: int
    """Addresses in the largest array that it takes to find them."""
    scratch: int = 0
    """Values between its input and its output."""


def _peak_bytes(outline: Outline, channels: int) -> int:
    """The graph's tables stay. Beside them come first their building, then the program."""
    image = outline.image
    stored = {image: _Stored(frozenset([image]), channels)}
    last_read = {image: 0}
    made: dict[int, tuple[Sketch, int]] = {}
    tables = building = weights = 0
    for step, layer in enumerate(outline.layers, 1):
        sources = [stored[source] for source in layer.sources]
        owners = frozenset[Sketch]().union(*(source.owners for source in sources))
        lanes = max((source.lanes for source in sources), default=1)
        last_read |= dict.fromkeys(owners, step)
        if _only_moves(layer) or (layer.kind in _FOLDED and len(sources) == 1):
            # What follows a reshape, such as a group's statistics, cuts across the channels.
            stored[layer.output] = _Stored(owners, 1 if layer.kind == "Reshape" else lanes)
            building = max(building, layer.output.size // BUILDING_COPIES)
            continue
        needs = _needs(layer, lanes, len(owners))
        stored[layer.output] = _Stored(frozenset([layer.output]), needs.lanes)
        made[step], last_read[layer.output] = (layer.output, needs.scratch), step
        tables, building = tables + needs.table, max(building, needs.building)
        weights += sum(value.size for value in layer.inputs if isinstance(value, np.ndarray))
    for output in outline.outputs:
        last_read |= dict.fromkeys(stored[output].owners, len(outline.layers))

    live, values = [image], image.size
    for step, (tensor, scratch) in made.items():
        live = [tensor, *(other for other in live if last_read[other] >= step)]
        values = max(values, scratch + sum(each.size for each in live))
    terms = min(TERM_BYTES_PER_VALUE * values, MOST_TERM_BYTES)
    while_building = ADDRESS_BYTES * (values + BUILDING_COPIES * building)
    while_running = ADDRESS_BYTES * tables + BYTES_PER_VALUE * values + terms
    fixed = ADDRESS_BYTES * tables + BYTES_PER_WEIGHT * weights + BYTES_PER_PIXEL * image.size
    return fixed + max(while_building, while_running)


def _needs(layer: Layer, lanes: int, pieces: int) -> _Needs:
    """`lanes` are those of its input, which lies in so many `pieces` of memory."""
    kind, shape, size = layer.kind, layer.output.shape, layer.output.size
    reads = _multiply_adds(layer)
    if kind in _CONVOLUTIONS:
        groups, channels = layer.attributes.get("group", 1), layer.inputs[0].shape[1]
        if groups == 1 or groups < channels:
            table = reads * groups**2 // max(channels * shape[1], 1) * pieces
            kept = min(table, LEAST_PACKED + table * PACKED_LINE // max(shape[-1], 1))
            return _Needs(shape[1] // groups, kept, max(table // groups, size))
    elif _has_weights(layer):
        width = max(shape[-1] if shape else 1, 1)
        return _Needs(width, size // width * pieces, max(size, layer.sources[0].size))
    if kind in (*_MATRIX_PRODUCTS, "Attention"):  # each product reads two addresses
        return _Needs(lanes, reads, 2 * reads)
    # A smooth layer is a few nodes, and a normalisation keeps its centred input.
    is_compound = _is_curved(layer) and kind not in ("Mul", "Sigmoid", "Tanh", "Erf", "Exp")
    nodes = 8 if is_compound else 1
    return _Needs(
        lanes,
        nodes * reads // max(lanes, 1),
        2 * reads if is_compound else reads,
        size * is_compound,
    )
