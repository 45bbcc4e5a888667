"""`roitest inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from roitest.cli.rows import printable


def run_inspect(
    model: Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """List a model's inputs, outputs, possible maps, and anything unsupported."""
    from roitest.frontend.inspection import inspect_model

    found = inspect_model(model)
    sections = {"inputs": found.inputs, "outputs": found.outputs, "maps": found.maps}
    if as_json:
        listed = {
            key: [tensor._asdict() for tensor in tensors] for key, tensors in sections.items()
        }
        typer.echo(json.dumps({"opset": found.opset, **listed, "unsupported": found.unsupported}))
        return
    typer.echo(f"{model} (opset {found.opset})")
    titles = ("Inputs", "Outputs", "Maps, for --attention NAME or --output NAME")
    for title, tensors in zip(titles, sections.values(), strict=True):
        _print_section(title, [_describe(*tensor) for tensor in tensors])
    _print_section("Unsupported", found.unsupported)
    if found.unsupported:
        typer.echo("\nCut the model before these nodes with --output NAME, or use --method split.")


def _describe(name: str, shape: Any, made_by: str) -> str:
    sizes = "?" if shape is None else " × ".join(str(length or "any") for length in shape)
    return f"{sizes:<24} {made_by:<14} {name}"


def _print_section(title: str, lines: list[str]) -> None:
    typer.secho(f"\n{title}", bold=True)
    for line in lines or ["none"]:
        typer.echo(f"  {printable(line)}")
