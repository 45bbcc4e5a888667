"""One small function for each ONNX operator, in a file for each family. Importing registers."""

from roitest.frontend.operators import (
    activations,
    arithmetic,
    attention,
    comparisons,
    convolution,
    layout,
    normalisation,
    reductions,
    resize,
    sequences,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "comparisons",
    "convolution",
    "layout",
    "normalisation",
    "reductions",
    "resize",
    "sequences",
]
