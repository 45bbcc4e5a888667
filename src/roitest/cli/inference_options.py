"""The options that say what is tested, and how."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import roitest

_option = partial(typer.Option, rich_help_panel="Test")


@dataclass(frozen=True)
class InferenceOptions:
    sigma: Annotated[
        str | None,
        _option(
            metavar="S", help="The noise's standard deviation: a number, or a file with a map."
        ),
    ] = None
    mask: Annotated[Path | None, _option(metavar="FILE", help="The pixels that may take part.")] = (
        None
    )
    reference: Annotated[
        list[Path] | None,
        _option(metavar="FILE", help="Compare the region with itself in this independent scan."),
    ] = None
    lesions: Annotated[
        bool, _option("--lesions", help="Test each connected part of the region.")
    ] = False
    min_size: Annotated[
        int, _option(metavar="PIXELS", help="With --lesions, leave smaller parts untested.")
    ] = 1
    confidence: Annotated[
        float | None,
        _option(metavar="LEVEL", help="Also give an interval for the effect, such as 0.95."),
    ] = None
    method: Annotated[
        Literal["exact", "over"], _option(help='"over" keeps one linear piece: valid, but weak.')
    ] = "exact"
    alternative: Annotated[
        Literal["two-sided", "greater", "less", "equal-tailed"],
        _option(help="Which differences count as extreme."),
    ] = "two-sided"
    rtol: Annotated[float, _option(help="Relative tolerance of the p-value's bounds.")] = 1e-3
    atol: Annotated[float, _option(help="Absolute tolerance of the p-value's bounds.")] = 0.0
    time_limit: Annotated[
        float | None, _option(metavar="SECONDS", help="Stop each test then, with valid bounds.")
    ] = None

    def keywords(self, mask: Any = None, references: Any = None) -> dict[str, Any]:
        """For `region_test`. `mask` and `references` are the arrays that go with one image."""
        from roitest.io.files import read_array

        if mask is None and self.mask is not None:
            mask = read_array(self.mask)
        return {
            "sigma": self._sigma(),
            "mask": mask,
            "method": self.method,
            "alternative": self.alternative,
            "rtol": self.rtol,
            "atol": self.atol,
            "time_limit": self.time_limit,
        }

    def _sigma(self) -> Any:
        from roitest.io.files import read_array

        if self.sigma is None:
            return None
        try:
            return float(self.sigma)
        except ValueError:
            if not Path(self.sigma).exists():
                raise roitest.NoiseError(
                    f"--sigma {self.sigma} is neither a number nor a file."
                ) from None
            return read_array(Path(self.sigma))
