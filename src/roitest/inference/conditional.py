"""The methods that condition on the selection: "exact", "connected" and "over"."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats
from roitest.engine.prover import Conditions
from roitest.errors import OptionError
from roitest.hypotheses.stage import Event
from roitest.inference.effect import Effect, Recipe
from roitest.inference.hypothesis import Hypothesis
from roitest.inference.options import Options
from roitest.inference.result import Result
from roitest.inference.selectors import Choice, ModelSelector, as_model
from roitest.inference.tester import Tester, question_of
from roitest.inference.ties import tie_note
from roitest.inference.truncation import Line, over_conditioned, search_line
from roitest.inference.watch import Watch
from roitest.stats.pvalues import Tolerance

_EARLY_NOTE = "The search stopped once the decision at {:g} was certain: p is an upper bound."


class ConditionalTester(Tester):
    selector: ModelSelector

    def __init__(self, model: Any, image: ArrayLike, options: Options) -> None:
        super().__init__(ModelSelector(as_model(model, needs_proof=True), image, options), options)
        self._given_model = model
        self._event = self.selector.event()
        self.choice = self.selector.choice_of(self._event)

    def _test(
        self, choice: Choice, weights: Floats, watch: Watch, family: int, alone: bool
    ) -> Result:
        options, measured = self.options, self.hypothesis.measure(weights)
        question, tolerance = question_of(measured, options), options.tolerance(family)
        line = Line(self.selector.frame.pixels, measured.direction, question.statistic)
        narrow = partial(_lesion_alone, choice.region) if alone else None
        event = self._event if narrow is None else narrow(self._event)
        if options.method == "over":
            found = over_conditioned(event, line)
        else:
            connected = options.method == "connected"
            found = search_line(event, line, question, tolerance, watch, connected)

        log_lower, log_upper = question.log_pvalue_bounds(found.inside, found.undecided)
        rounded = log_lower, log_upper - 1e-11
        is_complete, effect = tolerance.is_met(*rounded), None
        notes: tuple[str, ...] = ()
        if (tie := tie_note(event, line, found)) is not None:
            log_upper, is_complete, notes = 0.0, True, (tie,)
        else:
            effect = Effect(line.statistic, found, self._recipe(choice, line, narrow))
            is_early = options.alpha and not Tolerance(options.rtol, options.atol).is_met(*rounded)
            if is_complete and is_early:
                notes = (_EARLY_NOTE.format(options.alpha),)
        return self._result(
            choice,
            measured,
            found,
            (log_lower, log_upper),
            "ok" if is_complete else "incomplete",
            notes,
            naive_pvalue=question.naive_pvalue(),
            _effect=effect,
        )

    def _recipe(self, choice: Choice, line: Line, narrow: Any) -> Recipe | None:
        selector, options = self.selector, self.options
        if options.method == "over":
            return None
        is_whole = choice is self.choice
        return Recipe(
            self._given_model,
            None if self._given_model is selector.model else selector.network.digest,
            selector.select,
            selector.tensors,
            selector.mask,
            line.image,
            line.direction if is_whole else partial(_direction, self.hypothesis, choice),
            narrow,
            options.method == "connected",
            options.time_limit,
            options.progress,
        )


def _direction(hypothesis: Hypothesis, choice: Choice) -> Floats:
    weights = hypothesis.weights(choice)
    if weights is None:
        raise OptionError("The contrast no longer gives the weights that were tested.")
    return hypothesis.measure(weights).direction


def _lesion_alone(lesion: Bools, event: Event) -> Event:
    """Require only that the lesion's pixels stay selected and those that touch it do not."""
    if not event.is_pixelwise:
        raise OptionError(
            "A lesion of the top pixels depends on all the others, so it cannot be conditioned "
            "on alone. Select with a threshold."
        )
    observed, required = event.conditions
    required = np.ones(len(observed), bool) if required is None else required.copy()
    required[: lesion.size] &= touching(lesion).ravel()
    return replace(event, conditions=Conditions(observed, required))


def touching(lesion: Bools) -> Bools:
    from scipy import ndimage

    return np.asarray(ndimage.maximum_filter(lesion, size=3, mode="constant"))
