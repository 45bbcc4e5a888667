"""A source, a specification and its method: all that it takes to test any number of scans."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from roitest.errors import OptionError
from roitest.hypotheses.selections import implied_selection
from roitest.inference.baselines import permuted
from roitest.inference.lesions import LesionResults
from roitest.inference.methods import METHODS
from roitest.inference.methods.base import Method
from roitest.inference.result import Result
from roitest.inference.selector import as_source
from roitest.inference.specification import Record, Specification
from roitest.inference.subject import Subject
from roitest.requirements import require_choice

_OWN_OPTIONS = list(dict.fromkeys(name for each in METHODS.values() for name in each.options))
"""Those that only some methods read."""


def _misplaced(option: str, spec: Specification) -> OptionError:
    named = f"`{option}` (--{option.replace('_', '-')})"
    if spec.controls is not None:
        return OptionError(
            f"A test against controls takes no {'`method`' if option == 'controls' else named}: "
            "it ranks the region's score, with no model of the noise."
        )
    if option in METHODS["controls"].options:
        return OptionError(f"{named} goes with `controls` (--controls).")
    names = " or ".join(name for name, each in METHODS.items() if option in each.options)
    return OptionError(f"{named} goes with the method {names}.")


def method_of(spec: Specification) -> Method:
    require_choice("method", spec.method, METHODS)
    method = METHODS[spec.method]
    for option in _OWN_OPTIONS:
        if option not in method.options and spec.changed(option):
            raise _misplaced(option, spec)
    return method


class Analysis:
    def __init__(self, model: Any, spec: Specification) -> None:
        self.spec, self.method = spec, method_of(spec)
        self._given, self.source = model, as_source(model, self.method.needs_proof)
        if self.method.needs_reruns and not self.source.can_rerun:
            raise OptionError(
                f'method="{spec.method}" runs the model on other images, which a saved prediction '
                "cannot do. Use the default method, or give the model or function itself."
            )
        self.method.check(spec, self.source)

    def describe_selection(self) -> str:
        """For the methods paragraph."""
        select = self.spec.select or implied_selection(self.source.ending())
        return select.describe()

    def subject(self, record: Record) -> Subject:
        return Subject(self._given, self.source, record, self.spec)

    def test(self, record: Record) -> Result | LesionResults:
        subject = self.subject(record)
        with subject.watch:
            results = self.method.run(subject)
        if self.spec.lesions is not None:
            correction = self.spec.lesions.correction
            return LesionResults.of(results, subject.frame.pixels, correction, subject.notes)
        if self.spec.permutations:
            return replace(results[0], permutation_pvalue=permuted(subject).pvalue)
        return results[0]
