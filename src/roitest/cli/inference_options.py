"""The options that say what is tested, and how."""

import contextlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import roitest
from roitest.cli.control_options import PatientOptions
from roitest.cli.groups import at_most_one
from roitest.cli.model_options import imported, numbers

if TYPE_CHECKING:
    from roitest.inference.specification import Specification

_noise = partial(
    typer.Option, rich_help_panel="What nothing looks like: give one", show_default=False
)
_null = partial(
    typer.Option,
    rich_help_panel="Comparison: by default with the rest of the image",
    show_default=False,
)
_test = partial(typer.Option, rich_help_panel="Test")


@dataclass(frozen=True)
class InferenceOptions:
    sigma: Annotated[
        str | None,
        _noise(
            metavar="S",
            help="The standard deviation: a number, one for each channel (20,30), a file with a "
            'map, or "estimate" to take the noise from each image (approximate).',
        ),
    ] = None
    covariance: Annotated[
        Path | None,
        _noise(metavar="FILE", help="A model from `roitest noise`, or a dense or sparse matrix."),
    ] = None
    controls: Annotated[
        Path | None,
        _noise(metavar="FILE", help="Or rank the finding among those from `roitest controls`."),
    ] = None
    mask: Annotated[Path | None, _null(metavar="FILE", help="The pixels that may take part.")] = (
        None
    )
    ring: Annotated[
        float | None, _null(metavar="WIDTH", help="With the pixels this near the region.")
    ] = None
    versus: Annotated[
        int | None, _null(metavar="CLASS", help="With the pixels of this class; needs --argmax.")
    ] = None
    region_mean: Annotated[
        bool, _null("--region-mean", help="The region's mean with --template or --null-value.")
    ] = False
    contrast: Annotated[
        str | None,
        _null(metavar="MODULE:FUNCTION", help="Your own function from the region to weights."),
    ] = None
    reference: Annotated[
        list[Path] | None,
        _null(metavar="FILE", help="With the same region in this independent scan. Repeatable."),
    ] = None
    reference_sigma: Annotated[
        str | None, _null(metavar="S", help="The references' noise, if not the image's.")
    ] = None
    template: Annotated[
        Path | None, _null(metavar="FILE", help="The known mean of an image with nothing in it.")
    ] = None
    null_value: Annotated[float, _null(help="The difference under the null hypothesis.")] = 0.0
    compare_channel: Annotated[
        int | None, _null(metavar="N", help="Compare this channel, not the mean of all.")
    ] = None
    method: Annotated[
        str,
        _test(
            metavar="NAME",
            help='"hybrid" joins "connected", which conditions on the selection, and '
            '"simultaneous", which holds for all regions at once. "exact" is the paper\'s test. '
            '"split" tests the region of a noisier copy. "over" is valid but weak.',
        ),
    ] = "hybrid"
    search: Annotated[
        Literal["auto", "engine", "lattice"],
        _test(help="For hybrid and connected: by proven bounds, or by forward passes."),
    ] = "auto"
    alternative: Annotated[
        Literal["two-sided", "greater", "less", "equal-tailed"],
        _test(help="Which differences count as extreme."),
    ] = "two-sided"
    lesions: Annotated[
        bool, _test("--lesions", help="Test each connected part of the region (Holm's correction).")
    ] = False
    min_size: Annotated[
        int, _test(metavar="PIXELS", help="With --lesions, leave smaller parts untested.")
    ] = 1
    alone: Annotated[
        bool,
        _test("--alone", help="With --lesions, condition on each alone: more power, uncorrected."),
    ] = False
    confidence: Annotated[
        float | None,
        _test(metavar="LEVEL", help="Also give an interval for the effect, such as 0.95."),
    ] = None
    decide_at: Annotated[
        float | None, _test(metavar="ALPHA", help="Stop once p is certainly above or below this.")
    ] = None
    rtol: Annotated[float, _test(help="Relative tolerance of the p-value's bounds.")] = 1e-3
    atol: Annotated[float, _test(help="Absolute tolerance of the p-value's bounds.")] = 0.0
    time_limit: Annotated[
        float | None, _test(metavar="SECONDS", help="Stop each test then, with valid bounds.")
    ] = None
    gamma: Annotated[
        float | None, _test(help="For split: the added noise over the image's own; 0.5 by default.")
    ] = None
    split_seed: Annotated[
        int | None, _test(metavar="N", help="For split; by default it comes from the image.")
    ] = None
    permutations: Annotated[
        int, _test(metavar="N", help="Also run the permutation test, for comparison only.")
    ] = 0

    def specification(self, select: Any, patients: PatientOptions) -> "Specification":
        """Files stay paths in it, to be paired with each scan and put on its grid."""
        from roitest.inference.specification import LesionRule, Specification
        from roitest.requirements import require_share

        if not self.lesions and (self.alone or self.min_size != 1):
            raise roitest.OptionError("--min-size and --alone go with --lesions.")
        if self.confidence is not None:
            require_share("--confidence", self.confidence)
        rule = (
            LesionRule(self.min_size, "none", "lesion") if self.alone else LesionRule(self.min_size)
        )
        return Specification(
            sigma=self.sigma if self.sigma == "estimate" else number_or_path(self.sigma, "--sigma"),
            covariance=None if self.covariance is None else roitest.load_noise(self.covariance),
            controls=None if self.controls is None else roitest.load_controls(self.controls),
            score=patients.function(),
            patient=patients.patient,
            stratum=patients.stratum,
            select=select,
            contrast=self._contrast(),
            mask=self.mask,
            template=self.template,
            null_value=self.null_value,
            method=self.method,
            search=self.search,
            alternative=self.alternative,
            alpha=self.decide_at,
            rtol=self.rtol,
            atol=self.atol,
            time_limit=self.time_limit,
            gamma=self.gamma,
            rng=self.split_seed,
            permutations=self.permutations,
            lesions=rule if self.lesions else None,
        )

    def _contrast(self) -> Any:
        chosen, channel = self._chosen_contrast(), self.compare_channel
        if self.reference:
            sigma = number_or_array(self.reference_sigma, "--reference-sigma")
            return roitest.Reference(
                None, contrast=chosen or roitest.RegionMean(channel), sigma=sigma
            )
        if self.reference_sigma is not None:
            raise roitest.OptionError("--reference-sigma goes with --reference.")
        return chosen or (None if channel is None else roitest.Background(channel))

    def _chosen_contrast(self) -> Any:
        channel, chosen = self.compare_channel, dict[str, Any]()
        if self.ring is not None:
            chosen["--ring"] = roitest.Ring(self.ring, channel)
        if self.versus is not None:
            chosen["--versus"] = roitest.OtherClass(self.versus, channel)
        if self.region_mean:
            chosen["--region-mean"] = roitest.RegionMean(channel)
        if self.contrast is not None:
            if channel is not None:
                raise roitest.OptionError("Your own --contrast takes no --compare-channel.")
            chosen["--contrast"] = imported(self.contrast)
        at_most_one(chosen)
        return next(iter(chosen.values()), None)


def number_or_path(text: str | None, option: str) -> Any:
    """Several numbers are one for each channel."""
    if text is None:
        return None
    with contextlib.suppress(roitest.OptionError):
        values = numbers(text, option)
        return values[0] if len(values) == 1 else values
    if not ("{" in text or "*" in text or Path(text).exists()):
        raise roitest.OptionError(f"{option} {text} is neither a number nor a file.")
    return Path(text)


def number_or_array(text: str | None, option: str) -> Any:
    value = number_or_path(text, option)
    return roitest.read_scan(value).pixels if isinstance(value, Path) else value
