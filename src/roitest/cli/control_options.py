"""The options that fitting controls and testing against them share."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import typer

from roitest.cli.model_options import imported

_option = partial(typer.Option, rich_help_panel="Patients and controls", show_default=False)


@dataclass(frozen=True)
class PatientOptions:
    patient: Annotated[
        str | None,
        _option(
            metavar="REGEX",
            help="The part of a scan's path that names its patient; by default the BIDS subject, "
            "BraTS patient or DICOM patient ID.",
        ),
    ] = None
    stratum: Annotated[
        str | None,
        _option(
            metavar="REGEX",
            help="The same for its scanner or site, or a column as in participants.tsv:site.",
        ),
    ] = None
    score: Annotated[
        str | None,
        _option(
            metavar="MODULE:FUNCTION",
            help="Your own strength of a finding, from the image, the region and the scores.",
        ),
    ] = None

    def function(self) -> Any:
        return None if self.score is None else imported(self.score)
