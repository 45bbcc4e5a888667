"""`lesion_tests`: one result for each connected part of the region."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats, Indices
from roitest.errors import OptionError
from roitest.inference.options import Options, require_choice, require_count
from roitest.inference.region import tester_for
from roitest.inference.result import Result, plain
from roitest.inference.selectors import Choice, rival_class
from roitest.inference.watch import Watch
from roitest.limits import require_memory
from roitest.stats.multiplicity import holm


@dataclass(frozen=True, eq=False, repr=False)
class LesionResults:
    lesions: tuple[Result, ...]
    """The largest first."""
    adjusted_pvalues: Floats
    labels: Indices
    """0 is no lesion, or one too small to test; i + 1 is `lesions[i]`."""
    correction: str

    def __post_init__(self) -> None:
        for array in (self.adjusted_pvalues, self.labels):
            array.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        sizes = [lesion.region_size for lesion in self.lesions]
        adjusted = ", ".join(f"{p:.4g}" for p in self.adjusted_pvalues)
        return f"LesionResults(sizes={sizes}, adjusted_pvalues=[{adjusted}])"

    def _repr_html_(self) -> str:
        from roitest.report.notebook import lesions_html

        return lesions_html(self)

    def to_dict(self, confidence_level: float | None = None) -> dict[str, Any]:
        """Plain values for strict JSON, as in `Result.to_dict`."""
        pairs = zip(self.lesions, self.adjusted_pvalues, strict=True)
        rows = [
            {"lesion": i + 1, "adjusted_pvalue": plain(adjusted), **each.to_dict(confidence_level)}
            for i, (each, adjusted) in enumerate(pairs)
        ]
        return {"correction": self.correction, "lesions": rows}


def lesion_tests(
    model: Any,
    image: ArrayLike,
    *,
    min_size: int = 1,
    correction: Literal["holm", "none"] = "holm",
    condition_on: Literal["region", "lesion"] = "region",
    **keywords: Any,
) -> LesionResults:
    """Test each lesion: a part of the region whose pixels touch, if only at a corner.

    Args:
        min_size: Lesions of fewer pixels are not tested, and do not count in the correction.
        correction: "holm" bounds the chance of any false finding in the image.
        condition_on: With "region", no lesion is part of another's background. "lesion" fixes
            only the lesion's own outline, which is more powerful; but then the other lesions
            are background, and no correction is valid, since their number is not fixed.
        keywords: As for `region_test`. `time_limit` is for all the lesions together.
    """
    options = Options(**keywords)
    require_count("min_size", min_size, least=1)
    require_choice("correction", correction, ("holm", "none"))
    require_choice("condition_on", condition_on, ("region", "lesion"))
    alone = condition_on == "lesion"
    if alone and correction != "none":
        raise OptionError(
            'condition_on="lesion" leaves the number of lesions free, so no correction across '
            'them is valid. Pass correction="none".'
        )
    if options.permutations:
        raise OptionError("The permutation test is for the whole region, not for single lesions.")
    results = []
    with Watch(options.time_limit, options.progress) as watch:
        tester = tester_for(model, image, options)
        region, available = tester.choice
        labels = _numbered(region, min_size)
        count = int(labels.max())
        require_memory(count * labels.size, f"Keeping {count:,} lesions (raise `min_size`)")
        # Other lesions are never the other class. One mask serves all the lesions, since a
        # contrast takes its pixels from outside the lesion.
        if not alone or rival_class(options) is not None:
            available = ~region if available is None else available & ~region
        for index in range(count):
            watch.begin_part(index, count)
            lesion = Choice(labels == index + 1, available)
            results.append(tester.test(lesion, watch, count if correction == "holm" else 1, alone))
    pvalues = np.array([result.pvalue for result in results])
    adjusted = holm(pvalues) if correction == "holm" else pvalues
    return LesionResults(tuple(results), adjusted, labels, correction)


def _numbered(region: Bools, min_size: int) -> Indices:
    from scipy import ndimage

    found, count = ndimage.label(region, np.ones((3,) * region.ndim))
    sizes = np.bincount(found.ravel(), minlength=count + 1)[1:]
    kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= min_size)]
    numbers = np.zeros(count + 1, np.int32)
    numbers[kept + 1] = np.arange(1, len(kept) + 1)
    return np.asarray(numbers[found])
