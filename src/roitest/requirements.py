"""Checks of the numbers and words that users pass."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from roitest.errors import OptionError

# The first of each is the quick check.
_NUMBERS, _WHOLE_NUMBERS = (float, Real), (int, Integral)


def is_number(value: object) -> bool:
    return isinstance(value, _NUMBERS)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(
            f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}."
        )


def require_share(name: str, value: Any) -> None:
    if not (is_number(value) and 0 < value < 1):
        raise OptionError(f"`{name}` must lie between 0 and 1, not {value!r}.")


def require_count(name: str, value: Any, least: int) -> None:
    if not (isinstance(value, _WHOLE_NUMBERS) and int(value) >= least):
        raise OptionError(f"`{name}` must be a whole number from {least} up, not {value!r}.")
