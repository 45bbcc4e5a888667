"""What every study is given, and what it returns."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

Item = TypeVar("Item")
Results: TypeAlias = dict[str, Any]
"""Plain values that JSON can hold."""

QUICK_SHARE = 0.02
QUICK_ITEMS = 40


class MissingInputError(Exception):
    """A study needs a file that is not part of the project."""


@dataclass(frozen=True)
class Settings:
    shared: Path | None
    cache: Path
    quick: bool

    def count(self, full: int) -> int:
        """How many trials to run."""
        return max(round(full * QUICK_SHARE), 2) if self.quick else full

    def some(self, items: list[Item]) -> list[Item]:
        """All of them, or in a quick run the first few."""
        return items[:QUICK_ITEMS] if self.quick else items

    def shared_file(self, name: str) -> Path:
        if self.shared is None or not (self.shared / name).is_file():
            raise MissingInputError(f"Give --shared, a folder that holds {name}.")
        return self.shared / name
