"""The table of ONNX operators that can act on values that depend on the image."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
Family: TypeAlias = Literal["layout", "linear", "piecewise linear", "smooth"]
Check: TypeAlias = Callable[[Mapping[str, Any]], str | None]

ANY_INPUT = range(2**31)


@dataclass(frozen=True)
class Operator:
    """`lower` takes a node's inputs by position and its attributes by keyword."""

    lower: Callable[..., Any]
    family: Family
    """A layout operator computes nothing, and takes constants of any type too."""
    varying: Container[int]
    """The inputs that may depend on the image."""
    check: Check | None
    """Says what is wrong with a node's attributes, if anything."""
    outputs: int | None
    """How many of the node's outputs may be used; None for all."""

    @cached_property
    def keywords(self) -> frozenset[str]:
        """Attributes it knows. It may also ask for `opset` and `output_count`."""
        return frozenset(inspect.signature(self.lower).parameters)


OPERATORS: dict[str, Operator] = {}


def operator(
    names: str,
    family: Family,
    *,
    varying: Container[int] = (0,),
    check: Check | None = None,
    outputs: int | None = 1,
) -> Callable[[Lowering], Lowering]:
    def register(lower: Lowering) -> Lowering:
        for name in names.split():
            OPERATORS[name] = Operator(lower, family, varying, check, outputs)
        return lower

    return register


def inference_only(attributes: Mapping[str, Any]) -> str | None:
    if attributes.get("training_mode"):
        return "it is in training mode; call model.eval() before exporting"
    return None
