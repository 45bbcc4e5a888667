"""The stated limits on a job's size. Each is checked before the memory is allocated."""

import os

from roitest.errors import LimitError, OptionError

MAX_PIXELS = 2**27
"""Values in one image, channels included: 512³."""

MAX_GRAPH_NODES = 100_000
"""ONNX nodes, counting each turn of an unrolled loop."""

MAX_UNITS = 2**31 - 64
"""Values in all the layers together; addresses are 32-bit."""

MEMORY_VARIABLE = "ROITEST_MAX_MEMORY_GB"
DEFAULT_MEMORY_GB = 8.0

ENGINE_REMEDY = "Crop the image, or leave `method` out: the default method takes any model"


def require_memory(size_in_bytes: float, purpose: str, remedy: str = "Crop the image") -> None:
    """Refuse a job whose working memory would pass the limit."""
    try:
        limit = float(os.environ.get(MEMORY_VARIABLE, DEFAULT_MEMORY_GB))
    except ValueError:
        raise OptionError(f"{MEMORY_VARIABLE} must be a number of gigabytes.") from None
    if size_in_bytes > limit * 1e9:
        raise LimitError(
            f"{purpose} needs {size_in_bytes / 1e9:.3g} GB, over the limit of {limit:g} GB. "
            f"{remedy}. To raise the limit, set {MEMORY_VARIABLE}."
        )


def require_engine_memory(size_in_bytes: float) -> None:
    require_memory(size_in_bytes, "The network at this image size", ENGINE_REMEDY)


def require_values(count: int) -> None:
    """Refuse to build one tensor that would not fit."""
    require_memory(8 * count, f"A tensor of {count:,} values")


def require_pixels(count: int) -> None:
    if count > MAX_PIXELS:
        raise LimitError(f"The image has {count:,} values, over the limit of {MAX_PIXELS:,}.")
