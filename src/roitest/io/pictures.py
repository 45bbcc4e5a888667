"""PNG and JPEG files. Pillow's plugins are called directly, so that our pixel limit applies."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, ImageOps
from PIL.Image import DecompressionBombError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from roitest.arrays import Array
from roitest.errors import ImageError, LimitError
from roitest.io.stored import Stored
from roitest.limits import MAX_PIXELS


def open_png(path: Path) -> Stored:
    with PngImageFile(path) as picture:
        if picture.n_frames > 1:
            raise ImageError("It is an animation. Save a stack as TIFF or NIfTI.")
        channels = 1 if picture.mode in ("1", "L", "LA", "I", "I;16") else 3

    def decode() -> Array:
        # Pillow would cut 16-bit colour to 8 bits. This also looks up a palette's colours.
        pixels: Array = imagecodecs.png_decode(path.read_bytes())
        has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
        return pixels[..., :-1] if has_alpha else pixels

    return Stored((picture.height, picture.width), channels, decode)


def open_jpeg(path: Path) -> Stored:
    try:
        with JpegImageFile(path) as picture:
            is_turned = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    except DecompressionBombError:  # Pillow's own limit, which lies above ours
        raise LimitError(f"The image is over the limit of {MAX_PIXELS:,} values.") from None
    is_grey = picture.mode == "L"

    def decode() -> Array:
        with JpegImageFile(path) as picture:
            return np.asarray(ImageOps.exif_transpose(picture).convert("L" if is_grey else "RGB"))

    return Stored(picture.size if is_turned else picture.size[::-1], 1 if is_grey else 3, decode)
