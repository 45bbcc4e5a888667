"""One result for each connected part of the region."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.inference.result import Result, plain
from roitest.requirements import require_share
from roitest.stats.multiplicity import holm_in_parts, parts_of


@dataclass(frozen=True, eq=False, repr=False)
class LesionResults:
    lesions: tuple[Result, ...]
    """The largest first."""
    adjusted_pvalues: Floats
    labels: Indices
    """0 is no lesion, or one too small to test; i + 1 is `lesions[i]`."""
    correction: str
    image: Floats
    """The channels × space pixels that were tested."""
    notes: tuple[str, ...] = ()
    """About the image, whether or not it has lesions."""

    @classmethod
    def of(
        cls, results: Sequence[Result], image: Floats, correction: str, notes: Sequence[str]
    ) -> LesionResults:
        labels = np.zeros(image.shape[1:], np.int32)
        for number, result in enumerate(results, start=1):
            labels[result.extent.box][result.extent.inside] = number
        adjusted = np.array([result.pvalue for result in results])
        if correction == "holm":
            adjusted = holm_in_parts([parts_of(vars(each)) for each in results], scans=None)
        return cls(tuple(results), adjusted, labels, correction, image, tuple(notes))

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

    def plot(self, *, title: str | None = None, alpha: float = 0.05, figure: Any = None) -> Any:
        """A matplotlib figure: the scan with its lesions numbered, beside their verdicts.

        The keywords are those of `Result.plot`. Verdicts go by `adjusted_pvalues`.
        """
        from roitest.drawing.figures import plot_lesions

        require_share("alpha", alpha)
        holm = self._holm()
        return plot_lesions(self.image, self.labels, self.lesions, holm, title, alpha, figure)

    def _repr_html_(self) -> str:
        from roitest.drawing.notebook import lesions_html

        return lesions_html(self.lesions, self._holm(), self.labels)

    def _holm(self) -> list[float] | None:
        return self.adjusted_pvalues.tolist() if self.correction == "holm" else None

    def to_dict(self, confidence_level: float | None = None) -> dict[str, Any]:
        """Plain values for strict JSON, as in `Result.to_dict`."""
        pairs = zip(self.lesions, self.adjusted_pvalues, strict=True)
        rows = [
            {"lesion": i + 1, "adjusted_pvalue": plain(adjusted), **each.to_dict(confidence_level)}
            for i, (each, adjusted) in enumerate(pairs)
        ]
        return {"correction": self.correction, "lesions": rows, "notes": list(self.notes)}
