"""A methods paragraph that says what a cohort run did."""

from __future__ import annotations

from collections import Counter
from numbers import Real
from typing import Any

from roitest.cohort.rows import Job
from roitest.cohort.table import Cohort
from roitest.inference import adjustments
from roitest.inference.specification import Specification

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
    analysis, spec, settings = job.analysis, job.analysis.spec, cohort.record["settings"]
    unit, part = (
        "scan" if job.reader.slices is None else "slice",
        "lesion" if spec.lesions else "region",
    )
    sentences = [
        f"We analysed {_count(len(cohort.rows), unit)} with roitest {settings['roitest']}.",
        *_inputs(job, cohort),
        *analysis.source.preparation(),
        f"{analysis.source.describe()} (SHA-256 as tested, {settings['model_sha256'][:12]}) "
        f"selected {analysis.describe_selection()}{', within a mask' if settings['mask'] else ''}.",
        *_lesions(spec, unit, analysis.method.is_conditional(analysis.source)),
        *(_contrast_and_noise(spec, settings, part) if spec.controls is None else ()),
        *_adjustments(cohort, unit),
        *analysis.method.describe(spec, analysis.source),
        *_extras(spec, job.confidence_level),
        *_seed(spec, cohort),
        *_outcomes(cohort, unit),
    ]
    return " ".join(sentences)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _inputs(job: Job, cohort: Cohort) -> list[str]:
    axis, channel, sentences = job.reader.slices, job.reader.channel, []
    if axis is not None:
        scans = _count(len({row["image"] for row in cohort.rows}), "scan")
        sentences.append(f"They were taken along array axis {axis} of {scans}.")
    if channel is not None:
        sentences.append(f"Of files with several channels, channel {channel} (from 0) was used.")
    return sentences


def _lesions(spec: Specification, unit: str, is_conditional: bool) -> list[str]:
    if spec.lesions is None:
        return []
    holm = " after Holm's correction" if is_conditional else ", which hold for all of them at once"
    return [
        f"Each connected component of at least {_count(spec.lesions.min_size, 'pixel')} was "
        f"tested as a lesion, and a {unit}'s p-value was the least of its lesions' p-values{holm}."
    ]


def _contrast_and_noise(spec: Specification, settings: dict[str, Any], part: str) -> list[str]:
    others = "the unselected pixels" + (" in the mask" if settings["mask"] else "")
    template = ", after subtracting a known template" if settings["template"] else ""
    return [
        f"The statistic was {spec.comparison.describe(part, others)}{template}.",
        f"The null hypothesis was that its expectation is {spec.null_value:g}.",
        f"Tests were {_ALTERNATIVES[spec.alternative]}.",
        f"The noise was taken to be Gaussian, with {_noise(spec.sigma, spec.covariance)}.",
        *_reference_noise(spec),
    ]


def _noise(sigma: Any, covariance: Any) -> str:
    if covariance is not None:
        return _NOISE.get(type(covariance).__name__, "a given covariance")
    if isinstance(sigma, str):
        return "a covariance estimated from each image itself, which makes the p-values approximate"
    if isinstance(sigma, Real):
        return f"independent pixels and a standard deviation of {float(sigma):g}"
    return "independent pixels and given standard deviations"


def _reference_noise(spec: Specification) -> list[str]:
    if (reference := spec.comparison.references()) is None:
        return []
    if reference.sigma is None and reference.covariance is None:
        return ["The references had the same noise."]
    return [f"That of the references had {_noise(reference.sigma, reference.covariance)}."]


def _adjustments(cohort: Cohort, unit: str) -> list[str]:
    counts = Counter(note for row in cohort.rows for note in row.get("notes", ()))
    made = (each for each in adjustments.ALL if counts[each.note])
    return [f"In {_count(counts[each.note], unit)}, {each.account}." for each in made]


def _extras(spec: Specification, confidence_level: float | None) -> list[str]:
    sentences = []
    if confidence_level is not None:
        sentences.append(
            f"The {100 * confidence_level:g}% confidence intervals and the estimates came from "
            "inverting the same test, uncorrected."
        )
    if spec.permutations:
        sentences.append(
            f"For comparison only, a test of {spec.permutations} permutations was run."
        )
    return sentences


def _seed(spec: Specification, cohort: Cohort) -> list[str]:
    if spec.controls is not None:
        return ["Nothing was drawn at random."]
    if spec.rng is not None:
        return [f"Random draws for an image came from seed {spec.rng} and the image's checksum."]
    if any(row.get("seed") is not None for row in cohort.rows):
        return ["Each image's checksum was the seed of its random draws; the table lists them."]
    return ["No seed was set: any random draws for an image came from its checksum."]


def _outcomes(cohort: Cohort, unit: str) -> list[str]:
    """The page adds the findings, since its reader chooses the level and the correction."""
    sentences = {
        "no_region": "There was no region to test in {}.",
        "failed": "{} could not be analysed.",
        "incomplete": "The search stopped short of its tolerance in {}, where the p-value is "
        "conservative.",
    }
    counts = cohort.counts
    return [
        text.format(_count(counts[key], unit)) for key, text in sentences.items() if counts[key]
    ]
