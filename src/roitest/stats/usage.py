"""What a function's code names, imports and changes, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator
from typing import NamedTuple

_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}


class Usage(NamedTuple):
    """The functions that are defined inside it count too."""

    names: tuple[str, ...]
    """Of globals and attributes, in order."""
    globals_read: tuple[str, ...]
    imports: tuple[str, ...]
    variables_set: set[str]
    """Global and enclosed ones."""
    attributes_set: set[str]
    filled: set[str]
    """The names of containers that it changes, as in `cache[key] = x` or `self.log.append(x)`."""


@functools.lru_cache(maxsize=1024)
def usage_of(code: types.CodeType) -> Usage:
    codes = list(_with_nested(code))
    steps = [step for each in codes for step in dis.get_instructions(each)]

    def arguments(*operations: str) -> list[str]:
        return [step.argval for step in steps if step.opname in operations]

    # A container starts where the expression that changes it starts. Its index and value do not.
    changes = {_start(s) for s in steps if s.opname == "STORE_SUBSCR" or str(s.argval) in _MUTATORS}
    return Usage(
        names=tuple(dict.fromkeys(name for each in codes for name in each.co_names)),
        globals_read=tuple(dict.fromkeys(arguments("LOAD_GLOBAL", "LOAD_NAME"))),
        imports=tuple(filter(None, arguments("IMPORT_NAME"))),
        variables_set=set(arguments("STORE_GLOBAL", "STORE_DEREF")),
        attributes_set=set(arguments("STORE_ATTR")),
        filled={s.argval for s in steps if _start(s) in changes and isinstance(s.argval, str)},
    )


def _start(step: dis.Instruction) -> tuple[int | None, int | None] | None:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)
