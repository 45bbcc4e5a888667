"""`roitest demo`."""

import typer

import roitest
from roitest.cli.printing import print_result


def run_demo() -> None:
    """Test a small built-in network on pure noise and on a lesion."""
    from roitest import demo
    from roitest.engine.warmup import ensure_compiled

    ensure_compiled(lambda message: typer.echo(message, err=True))
    model = demo.load_network()
    typer.echo("A small network marks bright discs in noise. Are the regions that it marks real?\n")
    for title, image in (
        ("Pure noise", demo.noise_image()),
        ("A real lesion", demo.lesion_image()),
    ):
        result = roitest.region_test(model, image, sigma=1.0)
        print_result(title, result)
        naive, selective = (
            "real" if p < 0.05 else "noise" for p in (result.naive_pvalue, result.pvalue)
        )
        typer.echo(
            f"  At the 5% level the naive test says {naive}, the selective test {selective}.\n"
        )
    typer.echo("Next: roitest test MODEL.onnx IMAGE --sigma S --threshold T")
