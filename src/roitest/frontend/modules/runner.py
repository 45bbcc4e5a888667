"""Plain forward passes in the user's own module, on its own device."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from roitest.arrays import Array, Floats, Shape
from roitest.errors import ImageError, OptionError
from roitest.frontend.layered import LayeredRunner, Tail, probe_image
from roitest.frontend.modules.passes import forward, hooked, steady, unfused_attention
from roitest.frontend.modules.snapshot import (
    Snapshot,
    first_tensor,
    layer_of,
    layer_tensor,
    silent_layer,
)
from roitest.frontend.modules.steps import places_on_tape
from roitest.frontend.modules.tape import IMAGE, Tape, Watcher
from roitest.frontend.network import scaling_network
from roitest.frontend.places import Places
from roitest.frontend.structure import Structure, only_moves

# An accelerator takes about as long for this many pixels as for one small image.
BATCH_PIXELS, MOST_IMAGES = 2**18, 16


class _Gradient(NamedTuple):
    tensor: str
    logits: str
    label: int | None


def batch_size_for(snapshot: Snapshot, space: Shape) -> int:
    if not snapshot.is_on_accelerator:
        return 1
    return max(min(BATCH_PIXELS // math.prod(space), MOST_IMAGES), 1)


class ModuleRunner(LayeredRunner):
    """For images of one shape. One pass on a probe image shows how the module is wired."""

    def __init__(self, snapshot: Snapshot, image_shape: Shape) -> None:
        super().__init__()
        self._snapshot, self._image_shape = snapshot, image_shape
        self.image, self.scaled_input = snapshot.image, IMAGE
        scaling = snapshot.options.scaling
        self._scaler = None if scaling is None else scaling_network(scaling, self.image)
        self._fixed = snapshot.fixed_inputs(snapshot.device, snapshot.dtype)
        self._gradients: dict[str, _Gradient] = {}

    @cached_property
    def structure(self) -> Structure:  # type: ignore[override]
        return Structure(self._tape.graph(), set(self._tape.shapes))

    @cached_property
    def outputs(self) -> list[str]:  # type: ignore[override]
        chosen = self._snapshot.options.output
        names = self._returned if chosen is None else [self.tensor_named(chosen)]
        return [name for name in names if self._tape.aliases[name]] or names

    @cached_property
    def batch_size(self) -> int:  # type: ignore[override]
        size = batch_size_for(self._snapshot, self._image_shape[1:])
        return 1 if size == 1 or self._tape.is_random else size

    def tensor_named(self, name: str) -> str:
        tensor = self._snapshot.tensor_named(name, self._returned)
        if tensor not in self._tape.aliases:
            raise silent_layer(name)
        return tensor

    def run(self, image: Floats, names: Sequence[str]) -> list[Array]:
        return self.run_many([image], names)[0]

    def run_many(self, images: Sequence[Floats], names: Sequence[str]) -> list[list[Array]]:
        can_batch = self.remembered(("batches", *names), lambda: self._can_batch(names))
        size = self.batch_size if can_batch else 1
        starts = range(0, len(images), size)
        return [each for i in starts for each in self._run(images[i : i + size], names, size)]

    def gradient(self, tensor: str, logits: str, label: int | None) -> str | None:
        """Only a layer's result can be differentiated for."""
        if layer_of(tensor) is None:
            return None
        name = f"gradient of {logits} {label} in {tensor}"
        self._gradients[name] = _Gradient(tensor, logits, label)
        return name

    def nearest_layer(self, tensor: str) -> str:
        layers = {
            made: name for name, made in reversed(self._tape.aliases.items()) if layer_of(name)
        }
        moves = takewhile(only_moves, self.structure.lineage(tensor))
        earlier = (tensor, *(node.input[0] for node in moves))
        return next((layers[name] for name in earlier if name in layers), tensor)

    def places(self, name: str, space: Shape) -> Places:
        return places_on_tape(self._tape, self.image, self._tape.aliases.get(name) or name)

    def tail(self, start: str, end: str, space: Shape) -> Tail:
        tape, device = self._tape, self._snapshot.device
        end = tape.aliases.get(end) or end
        calls = tape.calls_for(end, given=start)

        def run(values: Floats) -> Array:
            known = {start: torch.tensor(values).to(tape.dtypes[start]).to(device)}
            for call in calls:
                known.update(zip(call.outputs, call.repeat(known, torch.detach), strict=True))
            return _array(known[end])

        return Tail(tape.shapes[start], tape.dtypes[start].itemsize < 4, run)

    @property
    def _returned(self) -> list[str]:
        return [name for name in self._tape.aliases if layer_of(name) is None]

    @cached_property
    def _tape(self) -> Tape:
        """Made on first use, since a test that goes to the engine may need no pass at all."""
        snapshot = self._snapshot
        with steady(snapshot), unfused_attention():
            batch = self._on_device(self.image.as_batch(probe_image(self._image_shape)))
            tape = Tape(batch)

            def see(layer: str, result: Any) -> None:
                if (tensor := first_tensor(result)) is not None:
                    tape.aliases[layer_tensor(layer)] = tape.name_of(tensor)

            with hooked(snapshot.layers, see), tape:
                outputs = forward(snapshot, batch, self._fixed)
        tape.aliases |= {name: tape.name_of(tensor) for name, tensor in outputs.items()}
        return tape

    def _can_batch(self, names: Sequence[str]) -> bool:
        """Only if neither its mates nor its place in the batch change an image's results."""
        size = self.batch_size
        if size == 1 or not self._gradients.keys().isdisjoint(names):
            return False
        probes = [probe_image(self._image_shape, seed) * (seed + 1) for seed in range(size)]
        try:
            among_others = self._run(probes, names, size)[-1]
            among_copies = self._run(probes[-1:], names, size)[0]
        except (ImageError, ValueError):  # it takes only one image, or mixes them up
            return False
        alone = self._run(probes[-1:], names, 1)[0]
        return all(
            np.array_equal(mixed, copied)
            and mixed.shape == single.shape
            and np.allclose(mixed, single, rtol=0, atol=0.03 * np.abs(single).max(initial=0))
            for mixed, copied, single in zip(among_others, among_copies, alone, strict=True)
        )

    def _run(self, images: Sequence[Floats], names: Sequence[str], size: int) -> list[list[Array]]:
        """A batch is always filled up, since kernels for another size would round otherwise."""
        scaled = [self._scaled(image) for image in images]
        batch = np.concatenate(scaled + scaled[-1:] * (size - len(images)))
        tensors = self._tensors(batch, [name for name in names if name != IMAGE])
        arrays = [batch if name == IMAGE else _array(tensors[name]) for name in names]
        if size == 1:
            return [arrays]
        parts = [np.split(np.atleast_1d(array), size) for array in arrays]
        return [[part[index] for part in parts] for index in range(len(images))]

    def _scaled(self, image: Floats) -> Array:
        if self._scaler is None:
            return self.image.as_batch(image)
        return self._scaler.run(image, self._scaler.outputs)[0]

    def _on_device(self, batch: Array) -> Any:
        # Rounded before it is sent, since Apple's GPUs have no float64.
        tensor = torch.from_numpy(np.ascontiguousarray(batch)).to(self._snapshot.dtype, copy=True)
        return tensor.to(self._snapshot.device)

    def _tensors(self, batch: Array, names: Sequence[str]) -> dict[str, Any]:
        gradients = {name: self._gradients[name] for name in names if name in self._gradients}
        roots = {gradient.tensor for gradient in gradients.values()}
        wanted = {*names, *roots, *(each.logits for each in gradients.values())} - gradients.keys()
        unnamed = {name: self._tape.addresses.get(name) for name in wanted - {*self._tape.aliases}}
        watcher = Watcher({name: address for name, address in unnamed.items() if address})
        values, originals = watcher.values, watcher.originals

        def see(layer: str, result: Any) -> Any:
            name, tensor = layer_tensor(layer), first_tensor(result)
            watcher.is_paused = True
            values[name] = tensor.clone()  # an in-place activation may overwrite it
            originals[name] = values[name]
            if name in roots:
                root = originals[name] = tensor.detach().requires_grad_()
                result = tree_map_only(
                    torch.Tensor, lambda each: root.clone() if each is tensor else each, result
                )
            watcher.is_paused = False
            return result

        with steady(self._snapshot, with_gradients=bool(gradients)):
            on_device = self._on_device(batch)
            with contextlib.ExitStack() as watching:
                layers = [layer for name in wanted if (layer := layer_of(name))]
                watching.enter_context(hooked({x: self._snapshot.layers[x] for x in layers}, see))
                if unnamed:
                    watching.enter_context(unfused_attention())
                    watching.enter_context(watcher)
                outputs = forward(self._snapshot, on_device, self._fixed)
            values |= outputs
            if missing := wanted - values.keys():
                raise ImageError(
                    f"The module does not compute {min(missing)!r} for every image. Use a map of "
                    "a layer that it always runs."
                )
            for name, (tensor, logits, label) in gradients.items():
                values[name] = _derivatives((originals | outputs)[logits], label, originals[tensor])
        return values


def _derivatives(logits: Any, label: int | None, tensor: Any) -> Any:
    flat = logits.reshape(-1)
    by_class = torch.cat([-flat, flat]) if len(flat) == 1 else flat
    # The map itself refuses a class that does not exist.
    chosen = by_class[by_class.argmax() if label is None else int(label) % len(by_class)]
    found = torch.autograd.grad(chosen, tensor, allow_unused=True)[0] if flat.grad_fn else None
    if found is None:
        raise OptionError(
            "No gradient leads from the logits back to that layer. Name one that they are "
            "computed from, outside any `no_grad` or `detach`."
        )
    return found


def _array(tensor: Any) -> Array:
    tensor = tensor.detach().as_subclass(torch.Tensor).cpu()
    is_half = tensor.is_floating_point() and tensor.dtype.itemsize < 4  # NumPy has no bfloat16
    # A copy, since a module may return the same buffer each time.
    return np.array((tensor.float() if is_half else tensor).numpy())
