"""`region_test`: from a model and an image to a result."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats, Shape
from roitest.errors import ImageError, NoiseError, OptionError
from roitest.frontend.images import real_array, without_spare_axes
from roitest.frontend.model import Model, load_model
from roitest.hypotheses.contrasts import Background
from roitest.hypotheses.selections import Selection, default_selection
from roitest.hypotheses.stage import Stage
from roitest.inference.result import Result
from roitest.inference.truncation import Line, Truncation, over_conditioned, search_line
from roitest.inference.watch import Watch
from roitest.stats.noise import IndependentNoise, checked_sigma
from roitest.stats.pvalues import ALTERNATIVES, Alternative, Question, Tolerance

Method: TypeAlias = Literal["exact", "over"]
METHODS: tuple[str, ...] = get_args(Method)

# An end of the truncation set this near the statistic, relative to its size, is the statistic.
TIE = 1e-13
_TIE_NOTE = (
    "The image lies exactly on the edge of its selection, which continuous noise never does "
    "(are its values whole numbers, or flat?). The p-value is therefore given as 1."
)


def region_test(
    model: Any,
    image: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    select: Selection | None = None,
    contrast: Background | None = None,
    mask: ArrayLike | None = None,
    method: Method = "exact",
    alternative: Alternative = "two-sided",
    rtol: float = 1e-3,
    atol: float = 0.0,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Result:
    """Test the region that a network marks in an image, given that the network chose it.

    Args:
        model: From `load_model`, or anything that it takes.
        image: One image, with or without batch and channel axes of length one.
        sigma: The noise's standard deviation: a number, or a map of the image's shape.
        select: How scores become a region. Optional if the model ends in a sigmoid or softmax.
        contrast: What is compared; by default, the region's mean with the rest's.
        mask: The pixels that may take part.
        method: "exact" uses all of the truncation set; "over" only the linear piece around the
            image, which is valid but weak.
        alternative: "two-sided" goes by absolute value; "equal-tailed" doubles the smaller tail.
        rtol, atol: Stop once upper − lower bound on p ≤ atol + rtol · lower.
        time_limit: Seconds after which the search stops, with valid bounds.
        progress: Show a bar on long work. By default, only on a terminal.
    """
    _require_choice("method", method, METHODS)
    _require_choice("alternative", alternative, ALTERNATIVES)
    for name, value in (("rtol", rtol), ("atol", atol), ("time_limit", time_limit or 0.0)):
        if not (isinstance(value, Real) and value >= 0):
            raise OptionError(f"`{name}` must be a number from 0 up, not {value!r}.")
    if select is not None and not isinstance(select, Selection):
        raise OptionError(f"`select` must be a selection such as Threshold(0.0), not {select!r}.")
    watch = Watch(time_limit, progress)
    model = model if isinstance(model, Model) else load_model(model)
    pixels = model.input.fit(image)
    noise = _noise(sigma, model, pixels.shape)
    allowed = None if mask is None else _checked_mask(mask, pixels.shape[1:])

    stage = Stage(model, pixels, select.map.named_tensors if select else ())
    event = (select or default_selection(stage.network)).select(stage, allowed)
    labels: dict[str, Any] = {"region": event.region, "method": method, "alternative": alternative}
    weights = (contrast or Background()).weights(event.region, allowed, pixels.shape)
    if weights is None:
        return _no_region(labels)

    spread = noise.times(weights)
    error = math.sqrt(np.vdot(weights, spread))
    statistic = float(np.vdot(weights, pixels))
    line = Line(pixels, spread / error, statistic / error)
    question, tolerance = Question(line.statistic, alternative), Tolerance(rtol, atol)
    with watch:
        if method == "over":
            found = over_conditioned(event, line)
        else:
            found = search_line(event, line, question, tolerance, watch, connected=False)

    notes = []
    if stage.network.original is not None:
        notes.append(
            f"Linear pieces moved the model's output by up to {model.output_shift(pixels):.3g}."
        )
    log_lower, log_upper = question.log_pvalue_bounds(found.inside, found.undecided)
    is_complete = tolerance.is_met(log_lower, log_upper - 1e-11)  # give or take rounding
    if _is_on_edge(found, line.statistic):
        log_upper, is_complete = 0.0, True
        notes.append(_TIE_NOTE)
    return Result(
        status="ok" if is_complete else "incomplete",
        pvalue=math.exp(log_upper),
        log_pvalue=log_upper,
        pvalue_bounds=(math.exp(log_lower), math.exp(log_upper)),
        naive_pvalue=question.naive_pvalue(),
        statistic=statistic,
        standard_error=error,
        truncation=np.reshape(found.inside, (-1, 2)) * error,
        undecided=np.reshape(found.undecided, (-1, 2)) * error,
        passes=found.passes,
        notes=tuple(notes),
        **labels,
    )


def _require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise OptionError(
            f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}."
        )


def _noise(sigma: ArrayLike | None, model: Model, shape: Shape) -> IndependentNoise:
    if sigma is None:
        raise NoiseError("Give the noise's standard deviation as `sigma` (--sigma).")
    values: Floats = checked_sigma(sigma)
    if values.size == 1:
        return IndependentNoise(values.item() ** 2)
    if without_spare_axes(values, len(shape) - 1).shape == shape[1:]:
        return IndependentNoise(values.reshape(shape[1:]) ** 2)
    try:
        if (fitted := model.input.fit(values)).shape == shape:
            return IndependentNoise(fitted**2)
    except ImageError:
        pass
    raise NoiseError(f"The `sigma` map has shape {values.shape}, but the image has {shape[1:]}.")


def _checked_mask(mask: ArrayLike, space: Shape) -> Bools:
    values = without_spare_axes(real_array(mask, "The mask"), len(space))
    if values.shape != space:
        raise ImageError(f"The mask has shape {values.shape}, but the image has {space}.")
    allowed: Bools = values != 0
    if not allowed.any():
        raise ImageError("The mask leaves no pixel to test: it is zero everywhere.")
    if not (values[allowed] == values.max()).all():
        raise ImageError("The mask must be boolean, or hold only 0 and one other value.")
    return allowed


def _is_on_edge(found: Truncation, statistic: float) -> bool:
    margin = TIE * max(abs(statistic), 1.0)
    possible = found.inside + found.undecided
    return not all(
        any(low <= point <= high for low, high in possible)
        for point in (statistic - margin, statistic + margin)
    )


def _no_region(labels: dict[str, Any]) -> Result:
    nan = math.nan
    return Result(
        "no_region", nan, nan, (nan, nan), nan, nan, nan,
        truncation=np.empty((0, 2)), undecided=np.empty((0, 2)), passes=0, **labels,
    )  # fmt: skip
