"""The ways in which a test can depart from the noise that it was given, and the words for each."""

from typing import NamedTuple


class Adjustment(NamedTuple):
    label: str
    """It ends the result's `noise`."""
    note: str
    account: str
    """Follows "In 3 scans," in the methods paragraph."""


ESTIMATED = Adjustment(
    "estimated",
    "Approximate: the noise level was estimated from this image, whose pixels look independent.",
    "the pixels looked independent, and their standard deviation was estimated robustly",
)
FITTED = Adjustment(
    "fitted to this image",
    "Approximate: the noise was fitted to this image, since its pixels are correlated or it "
    "contradicts the given noise. Smooth anatomy counts as noise then, which costs power: fit a "
    "model on other scans (`roitest noise`), or test against controls.",
    "a stationary covariance was fitted to the image itself, which makes the p-value approximate",
)
DITHERED = Adjustment(
    "dithered",
    "The image is rounded too coarsely for this test, so seeded Gaussian noise of up to one step "
    "was added first, and counted as noise.",
    "seeded Gaussian dither of 0.6 grey levels, or 1 if uneven, was added and counted as noise",
)
BLANK = Adjustment(
    "none in blank areas",
    "Perfectly flat areas, such as padding, have no noise, and were given no weight.",
    "perfectly flat areas were taken to have no noise, and were given no weight",
)
COPIED = Adjustment(
    "shared by copied channels",
    "Channels that are copies of one another were given one noise.",
    "channels that were copies of one another were given one noise",
)
REPEATED = Adjustment(
    "repeated references counted once",
    "A reference that was given several times counts once.",
    "a reference that was given several times was counted once",
)
GAIN = Adjustment(
    "references' gain matched",
    "Approximate: the references differ in gain, which was matched outside the region.",
    "the references' gain was matched to the image outside the region",
)
ALIGNED = Adjustment(
    "references' shift allowed for",
    "Approximate: the references are slightly out of line, or differ in sharpness. That was "
    "estimated outside the region and allowed for, which costs power: register them better.",
    "a slight shift or blur of the references was estimated outside the region, subtracted, and "
    "added to the standard error",
)
ALL = (ESTIMATED, FITTED, DITHERED, BLANK, COPIED, REPEATED, GAIN, ALIGNED)
APPROXIMATE = (ESTIMATED, FITTED, GAIN, ALIGNED)

TOO_SMOOTH = (
    "Neighbouring pixels or channels differ clearly less than the noise model says: it overstates "
    "the noise, or leaves out a correlation."
)
TOO_DIFFERENT = (
    "Outside the region, the image differs from its references by clearly more than the noise "
    "model says. They may be out of line, or the noise may be understated."
)
UNEVEN = "The image was rounded coarsely and then changed, so its noise is not Gaussian."
OTHER_GAIN = "The references differ from the image in gain."
OUT_OF_LINE = "The references are slightly out of line, or differ in sharpness."
ALL_BLANK = "The region lies wholly in a flat area, such as padding, so nothing of it is tested."
HAS_BLANK = "The image has perfectly flat areas, which have no noise: leave them out with a mask."
UNCHECKED = "{} This method takes the noise as given, so p may be too small. The default does not."
REFUSAL = (
    '{} "split" adds noise of its own, which must be the image\'s. Fit a model on other scans with '
    "`roitest noise`, or use the default method."
)
