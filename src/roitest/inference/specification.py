"""What is to be tested, and how: one specification for all scans, and a record for each."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats
from roitest.controls.files import load_controls
from roitest.controls.table import Controls
from roitest.errors import OptionError
from roitest.grids import Grid
from roitest.hypotheses.contrasts import Background, Contrast, as_contrast
from roitest.hypotheses.selections import Selection
from roitest.inference.gaps import filled, within, without_dust
from roitest.requirements import is_number, require_choice, require_count, require_share
from roitest.stats.pvalues import ALTERNATIVES, Alternative, Tolerance

Search: TypeAlias = Literal["auto", "engine", "lattice"]
ScoreFunction: TypeAlias = Callable[[Floats, Bools, Floats], float]
"""Of an image, a region and the score map."""

_SEARCHES, _BACKGROUND = get_args(Search), Background()


class Record(NamedTuple):
    """One scan, with all that is its own. What it lacks comes from the specification."""

    image: ArrayLike
    mask: ArrayLike | None = None
    sigma: ArrayLike | None = None
    template: ArrayLike | None = None
    references: ArrayLike | None = None
    prediction: ArrayLike | None = None
    patient: Hashable = None
    stratum: Hashable = None
    grid: Grid | None = None


@dataclass(frozen=True)
class LesionRule:
    """See `lesion_tests`."""

    min_size: int = 1
    correction: Literal["holm", "none"] = "holm"
    condition_on: Literal["region", "lesion"] = "region"

    def __post_init__(self) -> None:
        require_count("min_size", self.min_size, least=1)
        require_choice("correction", self.correction, ("holm", "none"))
        require_choice("condition_on", self.condition_on, ("region", "lesion"))
        if self.condition_on == "lesion" and self.correction != "none":
            raise OptionError(
                'condition_on="lesion" leaves the number of lesions free, so no correction across '
                'them is valid. Pass correction="none".'
            )


class Keywords(TypedDict, total=False):
    """The keywords of `region_test`, for the functions that take them too."""

    sigma: Any
    covariance: Any
    controls: Controls | None
    score: ScoreFunction | None
    patient: Hashable
    stratum: Hashable
    select: Selection | None
    contrast: Any
    mask: Any
    template: Any
    null_value: float
    method: str
    search: Search
    alternative: Alternative
    alpha: float | None
    rtol: float
    atol: float
    time_limit: float | None
    progress: bool | None
    gamma: float | None
    rng: int | np.random.Generator | None
    permutations: int


@dataclass(frozen=True, eq=False)
class Specification:
    """See `region_test`. What can be checked without the image is checked here."""

    sigma: Any = None
    covariance: Any = None
    controls: Controls | None = None
    score: ScoreFunction | None = None
    patient: Hashable = None
    stratum: Hashable = None
    select: Selection | None = None
    contrast: Any = None
    mask: Any = None
    template: Any = None
    null_value: float = 0.0
    method: str = "hybrid"
    search: Search = "auto"
    alternative: Alternative = "two-sided"
    alpha: float | None = None
    rtol: float = 1e-3
    atol: float = 0.0
    time_limit: float | None = None
    progress: bool | None = None
    gamma: float | None = None
    rng: int | np.random.Generator | None = None
    permutations: int = 0
    lesions: LesionRule | None = None
    """None tests the whole region."""

    def __post_init__(self) -> None:
        require_choice("search", self.search, _SEARCHES)
        require_choice("alternative", self.alternative, ALTERNATIVES)
        for name in ("rtol", "atol", "time_limit"):
            value = getattr(self, name)
            if not (is_number(value) and value >= 0) and (name, value) != ("time_limit", None):
                raise OptionError(f"`{name}` must be a number from 0 up, not {value!r}.")
        if not (is_number(self.null_value) and math.isfinite(self.null_value)):
            raise OptionError(f"`null_value` must be a finite number, not {self.null_value!r}.")
        if self.gamma is not None and not (is_number(self.gamma) and 1e-6 <= self.gamma <= 1e6):
            raise OptionError(f"`gamma` must be a positive number, not {self.gamma!r}.")
        if self.alpha is not None:
            require_share("alpha", self.alpha)
        require_count("permutations", self.permutations, least=0)
        if self.permutations and self.lesions is not None:
            raise OptionError("The permutation test is for the whole region, not for lesions.")
        if self.rng is not None and not isinstance(self.rng, np.random.Generator):
            require_count("rng", self.rng, least=0)
        if self.select is not None and not isinstance(self.select, Selection):
            raise OptionError(
                f"`select` must be a selection such as Threshold(0.0), not {self.select!r}."
            )
        if self.score is not None and not callable(self.score):
            raise OptionError("`score` must be a function of an image, a region and the scores.")
        if self.controls is not None:
            self._take_controls(self.controls)
        _ = self.comparison

    def _take_controls(self, given: object) -> None:
        """They change the default method."""
        controls = load_controls(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(controls, Controls):
            raise OptionError("`controls` must come from `fit_controls` or `load_controls`.")
        object.__setattr__(self, "controls", controls)
        if self.method == Specification.method:
            object.__setattr__(self, "method", "controls")

    def changed(self, option: str) -> bool:
        """Is it other than its default?"""
        value, default = getattr(self, option), getattr(Specification, option)
        return value is not None if default is None else bool(value != default)

    @property
    def comparison(self) -> Contrast:
        """`contrast`, whether it was left out or given as a function."""
        return _BACKGROUND if self.contrast is None else as_contrast(self.contrast)

    def tolerance(self, family: int = 1, share: float = 1.0) -> Tolerance:
        """For one of `family` tests, judged by Holm's method at this share of the level."""
        levels = None if self.alpha is None else (share * self.alpha / family, share * self.alpha)
        return Tolerance(self.rtol, self.atol, levels)

    def completed(self, record: Record) -> Record:
        reference = self.comparison.references()
        images = None if reference is None else reference.images
        # A scan's own mask, such as one that leaves out its padding, narrows the shared one.
        mask = without_dust(self.mask)
        for own in (record.mask, getattr(record.image, "measured", None)):
            mask = mask if own is None else within(mask, own)
        return Record(
            filled(record.image, mask),
            mask,
            self.sigma if record.sigma is None else record.sigma,
            self.template if record.template is None else record.template,
            images if record.references is None else record.references,
            record.prediction,
            self.patient if record.patient is None else record.patient,
            self.stratum if record.stratum is None else record.stratum,
            record.grid,
        )
