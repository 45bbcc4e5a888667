"""`--options FILE`: a command's options from a TOML file. Those that are typed win."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from roitest.errors import OptionError


def _take_defaults(context: typer.Context, path: Path | None) -> Path | None:
    """A key outside any table serves each command that has it; [test] and the like serve one."""
    if path is None:
        return None
    content, root = _read(path), context.find_root().command
    commands = {name: _options(command) for name, command in root.commands.items()}  # type: ignore[attr-defined]
    tables = {name: keys for name, keys in content.items() if isinstance(keys, dict)}
    shared = {key: value for key, value in content.items() if key not in tables}
    _require_known(tables, commands, f"{path} has a table for no command:")
    _require_known(shared, set().union(*commands.values()), f"{path} has an unknown option:")
    for name, keys in tables.items():
        _require_known(keys, commands[name], f"{path} has an unknown option under [{name}]:")
    own = commands[name := str(context.command.name)]
    context.default_map = {
        own[_spelled(key)].name: _as_typed(value, own[_spelled(key)], f"{path}: {key}")
        for key, value in (*shared.items(), *tables.get(name, {}).items())
        if _spelled(key) in own
    }
    return path


OptionsFile = Annotated[
    Path | None,
    typer.Option(
        "--options",
        metavar="FILE",
        is_eager=True,
        callback=_take_defaults,
        show_default=False,
        help="Read options from this TOML file, as in: threshold = 0.5",
    ),
]


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise OptionError(f"{path} is not in UTF-8, as TOML must be. Save it so.") from error
    except tomllib.TOMLDecodeError as error:
        raise OptionError(f"{path} is not valid TOML: {error}.") from error


def _options(command: Any) -> dict[str, Any]:
    flags = ((flag, option) for option in command.params for flag in option.opts)
    return {flag[2:]: each for flag, each in flags if flag[:2] == "--" and flag != "--options"}


def _spelled(key: str) -> str:
    return key.replace("_", "-")


def _require_known(keys: dict[str, Any], known: Any, problem: str) -> None:
    for key in keys:
        if _spelled(key) not in known:
            hints = (f" Did you mean {near}?" for near in difflib.get_close_matches(key, known, 1))
            raise OptionError(f"{problem} {key!r}.{''.join(hints)}")
        if "_" in key and _spelled(key) in keys:
            raise OptionError(f"Give only one of {key} and {_spelled(key)}.")


def _as_typed(value: Any, option: Any, where: str) -> Any:
    """As on the command line, so that the same checks apply."""
    items = value if isinstance(value, list) else [value]
    if option.is_flag:
        if not isinstance(value, bool):
            raise OptionError(f"{where} must be true or false, without quotes.")
        return value
    if not items or not all(type(item) in (str, int, float) for item in items):
        raise OptionError(f"{where} must be a number or text in quotes, or a list of those.")
    if not all(str(item).isprintable() for item in items):
        raise OptionError(f"{where} has a control character. Put text with \\ in 'single quotes'.")
    return list(map(str, items)) if option.multiple else ",".join(map(str, items))
