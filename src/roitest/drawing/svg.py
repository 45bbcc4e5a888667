"""One plane as an SVG element, with its regions outlined."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from roitest.arrays import Floats, Interval
from roitest.drawing.outlines import Point, Stretch, number_places, stretches_around, top_of
from roitest.drawing.planes import Plane
from roitest.drawing.views import pixels_by_label


def plane_svg(
    plane: Plane, window: Interval, step: int, is_lossless: bool, attributes: str = ""
) -> str:
    """Reduced `step` times. Label n's outline has `data-label="n"` and the current text colour.

    Lesions, whose labels are not Booleans, are numbered.
    """
    low, high = window
    shade = np.clip((_block_means(plane.grey, step) - low) / (high - low), 0, 1)
    (width, rows), backdrop = _signal(shade) if shade.ndim == 1 else _picture(shade, is_lossless)
    height = rows * plane.aspect
    font = max(width, height) / 17
    # Each label is reduced by itself, so that no small lesion hides behind a neighbour.
    outlines = {
        label: stretches_around([each // step for each in pixels], rows)
        for label, pixels in pixels_by_label(plane.labels).items()
    }
    paths = [_path(label, stretches) for label, stretches in outlines.items()]
    tops = [(x, y * plane.aspect) for x, y in map(top_of, outlines.values())]
    places = [] if plane.labels.dtype == bool else number_places(tops, font, width)
    numbers = list(map(_number, outlines, tops, places))
    return (
        f'<svg viewBox="0 0 {width} {height:.6g}" role="img" fill="none" stroke-linecap="square" '
        f'data-step="{step}" data-sides="{plane.sides}"{attributes}>'
        f"<title>{plane.caption}</title>"
        f'<g transform="scale(1 {plane.aspect:.6g})">{backdrop}'
        f'<g stroke="currentColor" stroke-width="1.6">{"".join(paths)}</g></g>'
        f'<g font-size="{font:.3g}" text-anchor="middle" fill="white" stroke="black" '
        f'stroke-width=".2em" stroke-linejoin="round" paint-order="stroke">'
        f"{''.join(numbers)}</g></svg>"
    )


def _number(label: int, top: Point, place: Point) -> str:
    line = (
        f'<line x1="{top[0]:.5g}" y1="{top[1]:.5g}" x2="{place[0]:.5g}" y2="{place[1]:.5g}" '
        'stroke="white" stroke-width="1" vector-effect="non-scaling-stroke"/>'
    )
    text = f'<text x="{place[0]:.5g}" y="{place[1]:.5g}" dy="-.3em">{label}</text>'
    return text if place == top else line + text


def _block_means(values: Floats, step: int) -> Floats:
    for axis, length in enumerate(values.shape if step > 1 else ()):
        starts = np.arange(0, length, step)
        counts = np.diff(starts, append=length).reshape(-1, *[1] * (values.ndim - axis - 1))
        values = np.add.reduceat(values, starts, axis) / counts
    return values


def _picture(shade: Floats, is_lossless: bool) -> tuple[tuple[int, int], str]:
    picture, encoded = Image.fromarray(np.round(255 * shade).astype(np.uint8)), io.BytesIO()
    kind = "png" if is_lossless else "jpeg"
    picture.save(encoded, kind, quality=80)
    return picture.size, (
        f'<image width="{picture.width}" height="{picture.height}" '
        'style="image-rendering:pixelated" '
        f'href="data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"/>'
    )


def _signal(shade: Floats) -> tuple[tuple[int, int], str]:
    height = math.ceil(len(shade) / 2)
    points = " ".join(f"{x + 0.5},{(1 - y) * height:.1f}" for x, y in enumerate(shade))
    line = f'<polyline points="{points}" stroke="gray" vector-effect="non-scaling-stroke"/>'
    return (len(shade), height), line


def _path(label: int, stretches: Sequence[Stretch]) -> str:
    moves = (f"M{x0} {y0}" + (f"H{x1}" if y0 == y1 else f"V{y1}") for x0, y0, x1, y1 in stretches)
    return f'<path data-label="{label}" d="{"".join(moves)}" vector-effect="non-scaling-stroke"/>'
