"""Prints docs/operators.md from the table of operators: `python -m roitest.frontend.catalogue`."""

from typing import get_args

from roitest.frontend import operators as _registered  # noqa: F401
from roitest.frontend.protos import RANDOM, SHAPE_ONLY
from roitest.frontend.registry import ANY_INPUT, OPERATORS, Family

_MEANINGS = {
    "layout": "These only move values, and cost nothing. `Where` with a condition that depends "
    "on the image is a product.",
    "linear": "These are exact.",
    "piecewise linear": 'These are exact between switches, so `"over"` works through them.',
    "smooth": 'These are bounded, never approximated, and rule out `"over"`. A product or '
    "quotient with a constant is linear.",
}


def page() -> str:
    lines = [
        "# Operators",
        "",
        "These ONNX operators may act on values that depend on the image. Brackets "
        "list the inputs that may, if not just the first; the others must be constant.",
        "",
        "| kind | operators | |",
        "|---|---|---|",
    ]
    for family in get_args(Family):
        names = sorted(name for name, operator in OPERATORS.items() if operator.family == family)
        lines.append(f"| {family} | {', '.join(map(_entry, names))} | {_MEANINGS[family]} |")
    lines += [
        "",
        f"- {', '.join(sorted(SHAPE_ONLY))} read only a shape, and become constants.",
        "- If and Loop unroll, provided that no condition depends on the image.",
        f"- {', '.join(sorted(RANDOM))} get one fixed draw.",
        "- IsNaN is false where its input is proven to be a number. Where the input may be NaN, "
        "nothing that depends on it is proven.",
        "- On constants, any operator that onnxruntime knows will do.",
        "- Refused: training mode, a cast to whole numbers, MaxPool's indices, a scatter with a "
        "reduction, and Attention with a cache.",
        "",
        "`tests/test_onnx_nodes.py` runs ONNX's own cases for these through the engine. For one "
        "case of AveragePool, ONNX's expected output differs from onnxruntime's; roitest follows "
        "onnxruntime.",
        "",
        "Written by `python -m roitest.frontend.catalogue > docs/operators.md`.",
    ]
    return "\n".join(lines) + "\n"


def _entry(name: str) -> str:
    varying = OPERATORS[name].varying
    inputs = "any" if varying == ANY_INPUT else ", ".join(str(i) for i in range(8) if i in varying)
    return name if inputs == "0" else f"{name} ({inputs})"


if __name__ == "__main__":
    print(page(), end="")
