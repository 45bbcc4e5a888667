"""`roitest test`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import roitest
from roitest.cli.groups import with_option_groups
from roitest.cli.inference_options import InferenceOptions
from roitest.cli.model_options import ModelOptions
from roitest.cli.printing import print_result
from roitest.cli.selection_options import SelectionOptions


@with_option_groups
def run_tests(
    model: Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)],
    images: Annotated[list[Path], typer.Argument(help="Image files.", show_default=False)],
    inference: InferenceOptions,
    selection: SelectionOptions,
    loading: ModelOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Test the region that a model marks in each image."""
    from roitest.io.files import read_array

    keywords = inference.keywords() | {"select": selection.selection()}
    network = roitest.load_model(model, **loading.keywords())
    for path in images:
        result = roitest.region_test(network, read_array(path), **keywords)
        if as_json:
            typer.echo(json.dumps({"image": str(path), **result.to_dict()}))
        else:
            print_result(str(path), result)
