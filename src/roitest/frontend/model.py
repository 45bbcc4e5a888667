"""`load_model` and the `Model` it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike

from roitest.arrays import Floats, Shape
from roitest.caching import RecentItems
from roitest.errors import ImageError, LimitError, ModelError
from roitest.frontend.images import ChannelAxis, ImageInput
from roitest.frontend.network import LoadOptions, Network
from roitest.frontend.pytorch import is_module
from roitest.frontend.reading import read_onnx
from roitest.frontend.scaling import Scaling
from roitest.frontend.sketching import sketch_network
from roitest.frontend.sources import Ending, Needs, Runner, Source
from roitest.limits import require_memory
from roitest.stats.descriptions import file_digest

if TYPE_CHECKING:  # the engine and PyTorch take long to import, and many tests need neither
    from roitest.frontend.modules.snapshot import Snapshot
    from roitest.frontend.trace import Trace

Item = TypeVar("Item")

# Graphs and compiled plans: enough for a few image sizes and selections at once.
KEPT_ITEMS = 12


class Model(Source):
    """A network that can be tested. It holds nothing of any image, so threads may share it."""

    input: ImageInput

    def __init__(self, source: Any, options: LoadOptions) -> None:
        self.options = options
        self._path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
        self._built = RecentItems(KEPT_ITEMS)
        self._source: Network | Snapshot
        if is_module(source):
            from roitest.frontend.modules import snapshot

            self._source = snapshot.Snapshot(source, options)
            self.is_local = self._source.is_on_accelerator and options.pieces is None
        elif isinstance(source, str | os.PathLike | onnx.ModelProto):
            self._source = Network(read_onnx(source), options)
            self._source.session([])  # refuses what onnxruntime cannot load
        else:
            raise ModelError(
                "A model is a path to an ONNX file, an onnx.ModelProto or a torch.nn.Module, "
                f"not {type(source).__name__}. A test also takes a function, or a `Prediction`."
            )
        self.input = self._source.image

    def __repr__(self) -> str:
        return f"<roitest.Model with input {self.input.describe()}>"

    def __call__(self, image: ArrayLike, tensor: str | None = None) -> Floats:
        """The forward pass as float64: the first output, or any named tensor, in its own shape."""
        pixels = self.input.fit(image)
        runner = self.runner(image, Needs((tensor,) if tensor else ()))
        name = runner.tensor_named(tensor) if tensor else runner.outputs[0]
        if isinstance(runner, Network) and not runner.support.problems:
            try:
                return self.engine_pass(image, tensor)
            except (ModelError, ImageError):
                pass  # onnxruntime may run what the engine cannot, or else will say why not
            except LimitError:
                layers = sketch_network(runner, pixels.shape, [name]).layers
                require_memory(16 * max(layer.output.size for layer in layers), "A forward pass")
        return np.asarray(runner.run(pixels, [name])[0], np.float64)

    def engine_pass(self, image: ArrayLike, tensor: str | None = None) -> Floats:
        """As calling the model, but always by the engine, in float64 throughout."""
        from roitest.engine.evaluator import Evaluator
        from roitest.engine.program import Program
        from roitest.frontend.trace import flatten

        pixels = self.input.fit(image)
        network = self.network(pixels.shape, [tensor] if tensor else [])
        name = network.tensor_named(tensor) if tensor else network.outputs[0]
        result = self.trace(network, pixels, (name,)).tensors[name]
        program = self.cached((network, pixels.shape, "forward", name), lambda: Program(result))
        with Evaluator(program, flatten(pixels)) as evaluator:
            return evaluator.values().reshape(result.shape)

    def output_shift(self, image: ArrayLike) -> float:
        """The most that `pieces` moves any output value for this image; 0 without `pieces`."""
        pixels = self.input.fit(image)
        network = None if self.options.pieces is None else self.network(pixels.shape)
        if network is None or network.original is None:
            return 0.0
        changed, original = (
            each.run(pixels, network.outputs) for each in (network, network.original)
        )
        return max(float(np.abs(a - b).max()) for a, b in zip(changed, original, strict=True))

    def runner(self, image: ArrayLike, needs: Needs) -> Runner:
        if isinstance(source := self._source, Network):
            return source
        shape = self.input.fit(image).shape
        if self.options.pieces is not None:
            return self.network(shape, needs.tensors)
        from roitest.frontend.modules.runner import ModuleRunner

        return self.cached((shape, "native"), lambda: ModuleRunner(source, shape))

    def identity(self) -> dict[str, Any]:
        found = {"input": self.input.describe(), "options": vars(self.options)}
        if self._path is not None and self._path.is_file():
            found |= {"file": self._path.name, "file_sha256": file_digest(self._path)}
        if not isinstance(self._source, Network):
            found |= {"module": type(self._source.module).__name__}
        return found | {"sha256": self.digest()}

    def digest(self) -> str:
        return self._source.digest

    def describe(self) -> str:
        return "A trained neural network"

    def ending(self) -> Ending | None:
        return self._source.ending() if isinstance(self._source, Network) else "region"

    def preparation(self) -> list[str]:
        scaling, output, pieces = self.options.scaling, self.options.output, self.options.pieces
        sentences = (
            scaling and scaling.describe(),
            output and f"The network was cut at its tensor {output}.",
            pieces and f"Hidden sigmoid and tanh units were replaced by {pieces} linear pieces.",
        )
        return [sentence for sentence in sentences if sentence]

    def notes(self, pixels: Floats) -> list[str]:
        if self.options.pieces is None:
            return []
        return [f"Linear pieces moved the model's output by up to {self.output_shift(pixels):.3g}."]

    def require_supported(self) -> None:
        """Refuse what the engine cannot bound. A module of free size is checked when exported."""
        sizes = (self.input.channels, *self.input.space)
        if isinstance(self._source, Network) or all(sizes):
            self.network(tuple(size or 0 for size in sizes)).require_supported()

    def network(self, image_shape: Shape, tensors: Sequence[str] = ()) -> Network:
        """The ONNX network for channels × space images, which has the named tensors."""
        source = self._source
        if isinstance(source, Network):
            return source
        from roitest.frontend.modules.export import ExportedNetwork

        shape, named = source.image.batch_shape(image_shape), {*tensors, self.options.output}
        layers = tuple(layer for layer in source.layers if layer in named)
        return self.cached((shape, layers), lambda: ExportedNetwork(source, shape, layers))

    def trace(self, network: Network, image: Floats, names: tuple[str, ...]) -> Trace:
        def build() -> Trace:
            from roitest.frontend.trace import trace_network

            network.require_supported()
            return trace_network(network, image, names)

        return self.cached((network, image.shape, names), build)

    def cached(self, key: Hashable, build: Callable[[], Item]) -> Item:
        """Keep something that was derived from this model for the next images."""
        return self._built.get(key, build)


def load_model(
    source: Any,
    *,
    output: str | None = None,
    fixed_inputs: Mapping[str, ArrayLike] | None = None,
    scaling: Scaling | None = None,
    channel_axis: ChannelAxis | None = None,
    pieces: int | None = None,
    seed: int = 0,
    input_shape: Sequence[int | None] | None = None,
    strict: bool = False,
) -> Model:
    """Load a network, to use it for many images or with options.

    Args:
        source: A path to an ONNX file, an `onnx.ModelProto` or a `torch.nn.Module`, of
            which a copy is kept on its own device.
        output: Cut the model at this output or inner tensor, and ignore what follows.
        fixed_inputs: Values for every input but the image.
        scaling: What you do to an image before the model sees it. Then pass raw images, with
            their noise in raw units.
        channel_axis: Where the input has its channels, if the graph does not show it.
        pieces: Replace hidden sigmoid and tanh units by this many linear pieces, as the paper
            does. The test is then about the changed model; see `Model.output_shift`.
        seed: Fixes the one draw that a model with random nodes gets.
        input_shape: The input's shape, batch axis first, with None or 0 for free sizes. It lets
            a convolutional model of fixed size take a crop, and is needed for a module whose
            first convolution does not take the image.
        strict: Refuse at once a model that the engine cannot bound, with a list of every such
            node. Otherwise only the methods "exact" and "over" refuse it.

    Returns:
        A `Model`, to pass to any test. Calling it gives the forward pass.

    Examples:
        >>> from roitest import demo
        >>> model = roitest.load_model(demo.NETWORK, scaling=roitest.FixedScaling(mean=100, std=20))
        >>> model(100 + 20 * demo.lesion_image()).shape
        (1, 1, 32, 32)
    """
    options = LoadOptions(
        fixed_inputs or {}, output, channel_axis, scaling, pieces, seed, input_shape
    )
    model = Model(source, options)
    if strict:
        model.require_supported()
    return model
