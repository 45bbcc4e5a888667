"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from roitest.arrays import Array
from roitest.frontend.operators.comparisons import where
from roitest.frontend.operators.layout import integers
from roitest.frontend.registry import operator
from roitest.graph import resampling
from roitest.graph.algebra import as_tensor
from roitest.graph.tensor import Tensor
from roitest.limits import require_values

_ROUNDING: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _coordinates(
    rule: str, length: int, count: int, scale: float, crop: Array, dtype: type
) -> Array:
    """Where each of `count` outputs lies among `length` inputs."""
    index: Array = np.arange(count, dtype=dtype)
    if rule == "asymmetric":
        return index / scale
    if rule == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    if rule == "align_corners":
        return np.asarray(index * (length - 1) / max(count - 1, 1))
    if rule == "tf_crop_and_resize":
        start, end = crop.astype(dtype)
        if count == 1:
            return np.asarray(index + 0.5 * (start + end) * (length - 1))
        return np.asarray(start * (length - 1) + index * (end - start) * (length - 1) / (count - 1))
    centres = (index + 0.5) / scale - 0.5
    if rule == "half_pixel_symmetric":
        offset = length / 2 * (1 - dtype(count) / (dtype(scale) * length))
        return np.asarray(offset + (np.arange(count) + 0.5) / scale - 0.5, dtype)
    if rule == "pytorch_half_pixel":
        return centres if count > 1 else index
    if rule == "half_pixel":
        return centres
    raise NotImplementedError(f"its coordinate rule {rule!r} is unknown")


def _targets(
    lengths: list[int], scales: Array | None, sizes: Array | None, policy: str
) -> tuple[list[int], list[float]]:
    """The output's length and the scale along each axis, rounded in float32 as runtimes do."""
    old = np.array(lengths, np.float32)
    if sizes is None or not sizes.size:
        factors = np.asarray(scales, np.float32)
        return integers(old * factors), factors.tolist()
    factors = sizes.astype(np.float32) / old
    if policy == "stretch":
        return integers(sizes), factors.tolist()
    factor = factors.min() if policy == "not_larger" else factors.max()
    return integers(np.floor(old * factor + 0.5)), [float(factor)] * len(lengths)


@operator("Resize", "linear")
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int = 11,
) -> Tensor:
    if opset < 11:
        return upsample(x, roi, mode=mode)  # the second input was the scales then
    rule, cropping = (
        coordinate_transformation_mode,
        coordinate_transformation_mode.startswith("tf_crop"),
    )
    axes = [axis % x.ndim for axis in (range(x.ndim) if axes is None else axes)]
    counts, factors = _targets(
        [x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy
    )
    crops = (
        np.reshape(roi, (2, -1)).T
        if cropping and roi is not None
        else np.tile([0, 1], (len(axes), 1))
    )
    require_values(x.address.size * math.prod(counts) // math.prod(x.shape[axis] for axis in axes))
    outside = np.zeros((1,) * x.ndim, bool)
    for axis, count, scale, crop in zip(axes, counts, factors, crops, strict=True):
        length = x.shape[axis]
        if count == length and scale == 1 and crop.tolist() == [0, 1]:
            continue
        # Which neighbour is nearest can hang on the last bit, so that is decided in float32.
        at = _coordinates(
            rule, length, count, scale, crop, np.float32 if mode == "nearest" else np.float64
        )
        if mode == "nearest":
            rounding = (
                ("floor" if scale >= 1 else "ceil") if nearest_mode == "by_scale" else nearest_mode
            )
            x = resampling.nearest(x, axis, _ROUNDING[rounding](at))
        else:
            kernel, reach = (
                (resampling.cubic(cubic_coeff_a), 2)
                if mode == "cubic"
                else (resampling.triangle, 1)
            )
            widening = 1 / scale if antialias and scale < 1 else 1.0
            x = resampling.interpolate(x, axis, at, kernel, reach, widening, bool(exclude_outside))
        beyond = cropping & ((at < 0) | (at > length - 1))
        outside = outside | beyond.reshape(-1, *(1,) * (x.ndim - 1 - axis))
    return as_tensor(where(outside, np.array(extrapolation_value), x)) if outside.any() else x


@operator("Upsample", "linear")
def upsample(x: Tensor, scales: Array | Sequence[float] | None, *, mode: str = "nearest") -> Tensor:
    return resize(
        x,
        scales=np.asarray(scales),
        mode="nearest" if mode == "nearest" else "linear",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="by_scale",
    )
