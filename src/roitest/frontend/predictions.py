"""A saved prediction as a source. It needs no model, and cannot be run on other images."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roitest.errors import OptionError
from roitest.frontend.functions import ArrayRunner
from roitest.frontend.images import real_array
from roitest.frontend.sources import Needs, Runner, Source
from roitest.stats.fingerprints import code_digest


class Prediction(Source):
    """A region or its scores, made by anything: another program, or a person who edited it.

    Args:
        values: A boolean region; or whole-number labels, 0 being none; or scores, with or without
            an axis of classes, for `select`. For many scans, a list with one for each, or a place
            such as a folder of files that are named as the scans are.

    Examples:
        >>> from roitest import demo
        >>> drawn = demo.disc((14, 18), 5)
        >>> image = demo.noise_image() + 3 * drawn
        >>> roitest.region_test(roitest.Prediction(drawn), image, sigma=1.0).pvalue < 1e-6
        True
    """

    can_rerun = False

    def __init__(self, values: Any) -> None:
        self.values = values

    @property
    def place(self) -> str | os.PathLike[str] | None:
        return self.values if isinstance(self.values, str | os.PathLike) else None

    def __repr__(self) -> str:
        return f"Prediction({self.place or '…'})"

    def of_scan(self, prediction: ArrayLike | None) -> Source:
        return self if prediction is None else Prediction(prediction)

    def runner(self, image: ArrayLike, needs: Needs) -> Runner:
        if self.place is not None:
            raise OptionError("The prediction of one image is an array. Read it with `read_scan`.")
        return ArrayRunner(lambda _: self.values, real_array(image), needs, "The prediction")

    def identity(self) -> dict[str, Any]:
        """Files count with their scans."""
        values = None if self.place is not None else np.asarray(self.values)
        return {"prediction": "saved", "sha256": code_digest(values)}

    def describe(self) -> str:
        return "Saved predictions"
