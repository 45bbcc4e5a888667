"""Lets several commands share a group of options, written once as a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

from roitest.cli.options_file import OptionsFile
from roitest.errors import OptionError


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclass.

    Typer is also shown --options, which reads any of them from a file.
    """
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)
    }
    flat = [
        field.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for p in parameters
        for field in (
            inspect.signature(p.annotation).parameters.values() if p.name in groups else [p]
        )
    ]
    flat.append(
        inspect.Parameter(
            "options", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=OptionsFile
        )
    )

    @functools.wraps(command)
    def run(**values: Any) -> None:
        del values["options"]
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        command(**values)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run


def at_most_one(given: Collection[str]) -> None:
    """Refuse options that exclude one another."""
    if len(given) > 1:
        raise OptionError(f"Give only one of {' and '.join(given)}.")
