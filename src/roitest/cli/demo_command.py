"""`roitest demo`."""

from typing import Any

import typer

import roitest
from roitest.cli.printing import print_table


def run_demo() -> None:
    """Ask the three questions of a small built-in network's regions."""
    from roitest import demo

    model = demo.load_network()
    typer.echo("A small network marks bright discs. Are the regions that it marks real?")

    def ask(question: str, option: str, cases: dict[str, Any], **keywords: Any) -> None:
        """`cases` holds an image for each title. An ordinary test is shown beside ours."""
        typer.secho(f"\n{question}  roitest test MODEL SCAN {option}", bold=True)
        table = [["image", "pixels", "ordinary p", "our p", "verdict at 5%"]]
        for title, image in cases.items():
            result = roitest.region_test(model, image, **keywords)
            ordinary = roitest.naive_test(model, image, sigma=1.0).pvalue
            verdict = "real" if result.pvalue <= 0.05 else "no evidence"
            numbers = (f"{p:.2g}" if p else "< 1e-300" for p in (ordinary, result.pvalue))
            table.append([title, str(result.region_size), *numbers, verdict])
        print_table(table)

    cases = {"pure noise": demo.noise_image(), "a lesion in noise": demo.lesion_image()}
    ask("Is it noise?", "--sigma S", cases, sigma=1.0)
    controls = roitest.fit_controls(model, map(demo.anatomy_image, range(99)))
    cases = {"a normal vessel": demo.anatomy_image(100), "a lesion by it": demo.patient_image()}
    ask("Is it more than clear scans show?", "--controls FILE", cases, controls=controls)
    earlier = roitest.Reference(demo.anatomy_image(100, visit=1))
    cases = {"the vessel again": demo.anatomy_image(100), "a new lesion": demo.patient_image()}
    ask("Did it change?", "--sigma S --reference EARLIER", cases, sigma=1.0, contrast=earlier)
    typer.echo("\nThe ordinary test is a z-test of the region against the rest of the image.")
