"""Some of a network's tensors as a graph, for one image size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from roitest.arrays import Array, Floats, Shape
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.errors import ImageError, ModelError, ModelMismatchError, OptionError
from roitest.frontend.footprint import footprint
from roitest.frontend.lowering import MisfitError, lower
from roitest.frontend.network import Network
from roitest.graph.nodes import Graph
from roitest.graph.tensor import Tensor, new_input
from roitest.limits import require_engine_memory

# onnxruntime rounds in the model's own type. This is relative to a tensor's largest value.
TOLERANCE = {2: 3e-2, 4: 1e-3, 8: 1e-6}
# For fewer values than this, checking each layer as it is built refuses a job quickly enough.
LARGE_IMAGE = 2**16


@dataclass(frozen=True, eq=False)
class Trace:
    network: Network
    space: Shape
    """The image's spatial shape."""
    tensors: dict[str, Tensor]

    def fork(self) -> Trace:
        """A copy on whose graph a selection can be built."""
        graph = next(iter(self.tensors.values())).graph.fork()
        return replace(
            self, tensors={name: Tensor(graph, t.address) for name, t in self.tensors.items()}
        )


def flatten(image: Floats) -> Floats:
    """A channels × space array in the order of a traced graph's input."""
    return (image if len(image) == 1 else image.reshape(len(image), -1).T).ravel()


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].at(np.concatenate([tensor.address.ravel() for tensor in tensors]))


def symbolic_image(network: Network, shape: Shape) -> Tensor:
    graph = Graph()
    graph.require_room(math.prod(shape), taps=0)
    image = new_input(graph, shape, channel_axis=0)
    return image.at(network.image.as_batch(image.address))


def trace_network(network: Network, image: Floats, names: Sequence[str]) -> Trace:
    """Lower the named tensors, and refuse unless they agree with onnxruntime's."""
    is_large = image.size >= LARGE_IMAGE
    if is_large:
        require_engine_memory(footprint(network, image.shape, names).bytes)
    if np.ptp(image) == 0:  # a flat image would hide most mistakes
        image = image + np.random.default_rng(0).random(image.shape) * max(abs(image.flat[0]), 1)
    # This way round, the graph reuses onnxruntime's memory. The other names a misfit's cause.
    expected = _run_once(network, image, names) if is_large else None
    try:
        values = lower(
            network.proto, {network.image.name: symbolic_image(network, image.shape)}, names
        )
    except MisfitError as error:
        if None not in network.image.shape[1:]:
            raise ModelError(f"The model is broken at {error}.") from error
        raise ImageError(
            f"An image of shape {image.shape[1:]} does not fit the model at {error}. "
            "Many networks need sizes divisible by a power of two; crop or pad the image."
        ) from error
    tensors = {}
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, Tensor):
            raise OptionError(f"The tensor {name!r} does not depend on the image.")
        tensors[name] = value
    _verify(network, tensors, image, expected or _run_once(network, image, names))
    return Trace(network, image.shape[1:], tensors)


def _run_once(network: Network, image: Floats, names: Sequence[str]) -> list[Array]:
    # Copies, since onnxruntime's own arrays keep all of its working memory alive.
    results = [values.copy() for values in network.run(image, names)]
    network.close_sessions()
    return results


def _verify(
    network: Network, tensors: dict[str, Tensor], image: Floats, expected: list[Array]
) -> None:
    with Evaluator(Program(joined(list(tensors.values()))), flatten(image)) as evaluator:
        remaining = evaluator.values()
    for (name, tensor), theirs in zip(tensors.items(), expected, strict=True):
        ours, remaining = np.split(remaining, [tensor.address.size])
        if tensor.shape != theirs.shape:
            raise _mismatch(name, f"its shape is {tensor.shape}, against {theirs.shape}")
        if not np.isfinite(theirs).all():
            raise ImageError(f"The model's {name!r} is NaN or infinite for this image.")
        if np.isnan(ours).any():
            raise ImageError(
                f"A value on the way to {name!r} is NaN for this image, and nothing can be proven "
                "through it. Leave `method` out: the default method takes any model."
            )
        error = float(np.abs(ours - theirs.ravel()).max(initial=0))
        # The floor is for a tensor that is nearly zero throughout, such as a sigmoid's.
        scale = max(float(np.abs(theirs).max(initial=0)), 1e-2)
        if not error <= TOLERANCE[min(network.precision.itemsize, theirs.itemsize)] * scale:
            raise _mismatch(name, f"it differs by up to {error:.3g}, on values up to {scale:.3g}")


def _mismatch(name: str, difference: str) -> ModelMismatchError:
    return ModelMismatchError(
        f"Our forward pass disagrees with onnxruntime's at {name!r}: {difference}. No p-value is "
        "given. The model may lose too many digits in its own precision; if not, please report it."
    )
