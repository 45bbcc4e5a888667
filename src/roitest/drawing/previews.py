"""Small SVG pictures of a scan with its regions outlined, for web pages."""

import base64
import io
import math

import numpy as np
from PIL import Image

from roitest.arrays import Array, Floats
from roitest.drawing.views import outline, runs, view_of, window

LONGEST_SIDE = 192
"""In pixels. It bounds what each scan adds to a report."""


def preview(image: Floats, labels: Array) -> str:
    """An SVG element. The outline of label n has `data-label="n"` and the current text colour."""
    grey, labels, caption = view_of(image, labels)
    low, high = window(grey)
    step = math.ceil(max(grey.shape) / LONGEST_SIDE)
    shade = np.clip((_blocks(grey, step).mean(axis=-1) - low) / (high - low), 0, 1)
    labels = _blocks(labels, step).max(axis=-1)
    (width, height), backdrop = _signal(shade) if shade.ndim == 1 else _picture(shade)
    paths = "".join(
        f'<path data-label="{int(label)}" d="{_path(labels == label, height)}" '
        'vector-effect="non-scaling-stroke"/>'
        for label in np.unique(labels[labels > 0])
    )
    return (
        f'<svg viewBox="0 0 {width} {height}" role="img" fill="none" stroke-linecap="square">'
        f"<title>{caption or 'The scan and its region'}</title>{backdrop}"
        f'<g stroke="currentColor" stroke-width="1.6">{paths}</g></svg>'
    )


def _blocks(values: Array, step: int) -> Array:
    """Each block of `step` values a side, along a new last axis."""
    if step == 1:
        return values[..., None]
    padded = np.pad(values, [(0, -length % step) for length in values.shape], mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (step,) * values.ndim)
    blocks = windows[(slice(None, None, step),) * values.ndim]
    return blocks.reshape(*blocks.shape[: values.ndim], -1)


def _picture(shade: Floats) -> tuple[tuple[int, int], str]:
    picture, encoded = Image.fromarray(np.round(255 * shade).astype(np.uint8)), io.BytesIO()
    # JPEG's blocks would show in a picture that is enlarged many times.
    kind = "png" if max(shade.shape) <= 64 else "jpeg"
    picture.save(encoded, kind, quality=80)
    return picture.size, (
        f'<image width="{picture.width}" height="{picture.height}" '
        'style="image-rendering:pixelated" '
        f'href="data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"/>'
    )


def _signal(shade: Floats) -> tuple[tuple[int, int], str]:
    height = max(len(shade) // 2, 1)
    points = " ".join(f"{x + 0.5},{(1 - y) * height:.1f}" for x, y in enumerate(shade))
    line = f'<polyline points="{points}" stroke="gray" vector-effect="non-scaling-stroke"/>'
    return (len(shade), height), line


def _path(region: Array, height: int) -> str:
    if region.ndim == 1:
        return "".join(f"M{a} 0V{height}H{b}V0z" for _, a, b in runs(region[None]))
    return "".join(
        f"M{x0} {y0}" + (f"H{x1}" if y0 == y1 else f"V{y1}") for x0, y0, x1, y1 in outline(region)
    )
