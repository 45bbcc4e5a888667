"""A methods paragraph that says what a cohort run did."""

from __future__ import annotations

from numbers import Real
from typing import Any

from roitest.cohort.job import Job
from roitest.cohort.layout import LEVEL
from roitest.cohort.table import Cohort
from roitest.frontend import scaling
from roitest.hypotheses import contrasts, maps, selections
from roitest.hypotheses.activation_map import ClassActivationMap
from roitest.inference.options import Options

_SOURCE = "Duy, Iwazaki and Takeuchi, NeurIPS 2022"
_METHODS = {
    "exact": f"P-values were computed by selective inference ({_SOURCE}), conditioning on the "
    "selected region.",
    "connected": f"P-values were computed by selective inference ({_SOURCE}), conditioning on the "
    "selected region and on the connected piece of the truncation set that holds the statistic.",
    "over": f"P-values were computed by over-conditioned selective inference ({_SOURCE}), "
    "conditioning on the selected region and on the linear piece of the network.",
    "split": "Each image was split into two independent copies by adding and subtracting Gaussian "
    "noise (γ = {gamma:g}); the region was selected on one copy and tested on the other by a "
    "z-test.",
}
_ALTERNATIVES = {
    "two-sided": "two-sided, by absolute value",
    "equal-tailed": "two-sided, with equal tails",
    "greater": "one-sided, for a greater value",
    "less": "one-sided, for a smaller value",
}
_NOISE = {
    "Stationary": "a given stationary covariance",
    "Separable": "a given separable covariance",
    "IndependentNoise": "independent pixels of a given variance",
}


def methods_paragraph(job: Job, cohort: Cohort) -> str:
    options = Options(**{name: value for name, value in job.keywords.items() if name != "min_size"})
    settings, unit = cohort.record["settings"], "scan" if job.slices is None else "slice"
    select = options.select or selections.default_selection(job.model.network(()))
    sentences = [
        f"We analysed {_count(len(cohort.rows), unit)} with roitest {settings['roitest']}.",
        *_inputs(job, cohort),
        f"A trained neural network (SHA-256 as tested, {settings['model_sha256'][:12]}) selected "
        f"{_selection(select)}{', within a mask' if settings['mask'] else ''}.",
        *_lesions(job, unit),
        _hypothesis(options, settings, "lesion" if job.lesions else "region"),
        f"The noise was taken to be Gaussian, with {_noise(options.sigma, options.covariance)}.",
        *_reference_noise(options.contrast),
        _METHODS[options.method].format(gamma=options.gamma),
        f"Tests were {_ALTERNATIVES[options.alternative]}.",
        *_precision(options, job),
        *_family(cohort, unit, job.lesions),
    ]
    return " ".join(sentences)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _inputs(job: Job, cohort: Cohort) -> list[str]:
    loading, sentences = job.model.options, []
    if job.slices is not None:
        scans = _count(len({row["image"] for row in cohort.rows}), "scan")
        sentences.append(f"They were taken along array axis {job.slices} of {scans}.")
    if job.channel is not None:
        sentences.append(
            f"Of files with several channels, channel {job.channel} (from 0) was used."
        )
    if isinstance(loading.scaling, scaling.FixedScaling):
        sentences.append("Intensities were scaled by fixed constants before the network.")
    elif loading.scaling is not None:
        kind = "z-score" if isinstance(loading.scaling, scaling.ZScoreScaling) else "min-max"
        sentences.append(
            f"Each image was {kind} scaled before the network, as part of the selection."
        )
    if loading.output is not None:
        sentences.append(f"The network was cut at its tensor {loading.output}.")
    if loading.pieces is not None:
        sentences.append(
            f"Hidden sigmoid and tanh units were replaced by {loading.pieces} linear pieces."
        )
    return sentences


def _selection(select: selections.Selection) -> str:
    match select:
        case selections.Threshold(value, scores):
            return f"the pixels where {_scores(scores)} exceeded {value:g}"
        case selections.MinMaxThreshold(value, scores):
            return f"the pixels where {_scores(scores)}, scaled from 0 to 1, exceeded {value:g}"
        case selections.TopShare(value, scores):
            return f"the {100 * value:g}% of pixels where {_scores(scores)} was highest"
        case selections.TopK(value, scores):
            return f"the {value:g} pixels where {_scores(scores)} was highest"
        case selections.Argmax(label):
            winner = "a class other than 0" if label is None else f"class {label}"
            return f"the pixels where {winner} had the highest score"
    return f"a region by the rule {select!r}"


def _scores(scores: maps.ScoreMap) -> str:
    match scores:
        case maps.Output(name, channel):
            return f"{_channel_of(channel)}its output{f' {name}' if name else ''}"
        case maps.Attention(tensor, channel, interpolation):
            part = _channel_of(channel) or "the channel mean of "
            return f"{part}its tensor {tensor} (after {interpolation} interpolation)"
        case maps.ReconstructionError(kind):
            return f"its {kind} reconstruction error"
        case maps.Smoothed(source, weights):
            shape = "box" if len(set(weights)) == 1 else "Gaussian"
            return f"{_scores(source)}, smoothed by a {shape} filter {len(weights)} pixels wide,"
        case ClassActivationMap(label, _, rectified):
            chosen = "the predicted class" if label is None else f"class {label}"
            return f"its {'rectified ' if rectified else ''}class activation map of {chosen}"
    return f"the map {scores!r}"


def _channel_of(channel: int | None) -> str:
    return "" if channel is None else f"channel {channel} of "


def _lesions(job: Job, unit: str) -> list[str]:
    if not job.lesions:
        return []
    return [
        f"Each connected component of at least {_count(job.keywords['min_size'], 'pixel')} was "
        f"tested as a lesion, and a {unit}'s p-value was the least of its lesions' p-values after "
        "Holm's correction."
    ]


def _hypothesis(options: Options, settings: dict[str, Any], part: str) -> str:
    contrast = options.contrast
    if isinstance(contrast, contrasts.Reference):
        statistic = f"{_contrast(contrast.contrast, part, settings)}, less the same quantity in "
        statistic += "the aligned, independent reference scans (averaged if several)"
    else:
        statistic = _contrast(contrast, part, settings)
    template = ", after subtracting a known template" if settings["template"] else ""
    return (
        f"The statistic was {statistic}{template}. The null hypothesis was that its expectation is "
        f"{options.null_value:g}."
    )


def _contrast(contrast: Any, part: str, settings: dict[str, Any]) -> str:
    channel = getattr(contrast, "channel", None)
    mean = f"the mean intensity{'' if channel is None else f' (channel {channel})'} of the {part}"
    others = "the unselected pixels" + (" in the mask" if settings["mask"] else "")
    match contrast:
        case contrasts.Background():
            return f"{mean} minus that of {others}"
        case contrasts.Ring(width):
            return f"{mean} minus that of {others} within {width:g} pixels of it"
        case contrasts.OtherClass(label):
            return f"{mean} minus that of the pixels of class {label}"
        case contrasts.RegionMean():
            return mean
    return f"a custom weighted sum of intensities, with weights that depend only on the {part}"


def _noise(sigma: Any, covariance: Any) -> str:
    if covariance is not None:
        return _NOISE.get(type(covariance).__name__, "a given covariance")
    if isinstance(sigma, str):
        return (
            "independent pixels and a standard deviation estimated robustly from each image "
            "itself, which makes the p-values approximate"
        )
    if isinstance(sigma, Real):
        return f"independent pixels and a standard deviation of {float(sigma):g}"
    return "independent pixels and given standard deviations"


def _reference_noise(contrast: Any) -> list[str]:
    if not isinstance(contrast, contrasts.Reference):
        return []
    if contrast.sigma is None and contrast.covariance is None:
        return ["The references had the same noise."]
    return [f"That of the references had {_noise(contrast.sigma, contrast.covariance)}."]


def _precision(options: Options, job: Job) -> list[str]:
    sentences = []
    if options.method in ("exact", "connected"):
        absolute = f" plus an absolute {options.atol:g}" if options.atol else ""
        early = (
            ""
            if options.alpha is None
            else f", or once the decision at {options.alpha:g} was certain"
        )
        limit = "" if options.time_limit is None else f", or after {options.time_limit:g} s"
        sentences.append(
            "Each p-value is an upper bound from a search that stopped within a relative "
            f"{options.rtol:g}{absolute} of the exact value{early}{limit}."
        )
    if job.confidence_level is not None:
        sentences.append(
            f"Equal-tailed {100 * job.confidence_level:g}% confidence intervals and "
            "median-unbiased estimates came from inverting the same test, uncorrected."
        )
    if options.permutations:
        sentences.append(
            f"For comparison only, a test of {options.permutations} permutations was run."
        )
    return sentences


def _family(cohort: Cohort, unit: str, has_lesions: bool) -> list[str]:
    counts, found = cohort.counts, cohort.findings(LEVEL)
    tested = counts["ok"] + counts["incomplete"]
    sentences = [f"There was no region to test in {_count(counts['no_region'], unit)}."]
    sentences = sentences if counts["no_region"] else []
    if counts["failed"]:
        sentences.append(f"{_count(counts['failed'], unit)} could not be analysed.")
    if counts["incomplete"]:
        sentences.append(
            f"The search stopped short of its tolerance in {_count(counts['incomplete'], unit)}, "
            "where the p-value is conservative."
        )
    if tested:
        sentences.append(
            f"Of the {_count(tested, unit)} tested, {found['pvalue']:,} had p ≤ {LEVEL} without "
            f"correction across {unit}s, {found['bh_pvalue']:,} after Benjamini-Hochberg "
            f"correction and {found['holm_pvalue']:,} after Holm's, over those {tested:,} tests."
        )
    if has_lesions and tested:
        lesions = sum(row["pvalue"] is not None for row in cohort.lesion_rows())
        sentences.append(f"Lesions were corrected likewise, over all {lesions:,} of them.")
    return sentences
