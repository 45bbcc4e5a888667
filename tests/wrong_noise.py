"""Null images whose noise is not quite what the test is told, each with its model and keywords."""

import io

import numpy as np
from networks import Net, blob_detector
from PIL import Image
from scipy import ndimage

import roitest
from roitest import Threshold

SIDE = 32
ROWS, COLUMNS = np.indices((SIDE, SIDE))
HEAD = np.hypot(ROWS - 15.5, COLUMNS - 15.5) < 13


def convolution(kernel):
    net = Net()
    kernel = np.asarray(kernel, float)
    kernel = kernel.reshape(1, -1, *kernel.shape[-2:])
    return roitest.load_model(net.model(net.op("Conv", "image", kernel, pads=[1] * 4)))


ITSELF = np.pad([[1.0]], 1)
PIXELWISE, LEAKY = convolution(ITSELF), convolution(0.01 + 0.99 * ITSELF)
BOX = convolution(np.full((3, 3), 1 / 9))
BLOBS = roitest.load_model(blob_detector("Sigmoid"))
BLOBS_AT_100 = roitest.load_model(blob_detector("Sigmoid"), scaling=roitest.FixedScaling(100, 10))


def colour_model():
    net = Net((1, 3, "h", "w"))
    kernel = np.full((1, 3, 3, 3), 1 / 27)
    return roitest.load_model(net.model(net.op("Conv", "image", kernel, pads=[1] * 4)))


COLOUR = colour_model()


def white(rng):
    return rng.standard_normal((SIDE, SIDE))


def blurred(rng, width):
    """Of unit variance."""
    point = ndimage.gaussian_filter(np.pad([[1.0]], 20), width)
    field = ndimage.gaussian_filter(rng.standard_normal((2 * SIDE, 2 * SIDE)), width, mode="wrap")
    return field[:SIDE, :SIDE] / np.linalg.norm(point)


def jpeg(image, quality):
    Image.fromarray(image.round().astype(np.uint8)).save(
        file := io.BytesIO(), "jpeg", quality=quality
    )
    return np.asarray(Image.open(file))


def anatomy(rng):
    """Tissues with sharp borders and a bright rim."""
    tissue = np.digitize(blurred(rng, 2.5), [-0.5, 0.6])
    rim = np.abs(np.hypot(ROWS - 15.5, COLUMNS - 15.5) - 13) < 1
    return ndimage.gaussian_filter(60.0 + 35 * tissue + 60 * rim, 0.7)


def rounded(model, sigma, select):
    return lambda rng: (model, (sigma * white(rng)).round(), {"sigma": sigma, "select": select})


def rounded_and(change, sigma=1):
    def trial(rng):
        image = change(50 + (sigma * white(rng)).round(), rng) - 50
        return PIXELWISE, image, {"sigma": sigma, "select": Threshold(2 * sigma + 0.5)}

    return trial


def stripped(keep):
    return lambda rng: (BLOBS_AT_100, (100 + 10 * white(rng)) * keep, {"sigma": 10})


def copied(change=lambda image: image):
    def trial(rng):
        image = change(np.stack([white(rng)] * 3, axis=-1))
        return COLOUR, image, {"sigma": 1, "select": Threshold(0.7)}

    return trial


def one_coloured_pixel(image):
    image[3, 3, 0] += 1
    return image


def against_reference(change, contrast=None, copies=1):
    def trial(rng):
        mean = anatomy(rng)
        scans = [change(mean) + 4 * white(rng)] * copies
        keywords = {"sigma": 4, "select": Threshold(135.0)}
        return (
            BOX,
            mean + 4 * white(rng),
            keywords | {"contrast": roitest.Reference(scans, contrast=contrast)},
        )

    return trial


def bright_pixels(image):
    return image > 15.5


ANOMALY = Threshold(2.5, roitest.ReconstructionError())
TRIALS = {
    "rounded, sigma 0.7, pixelwise": rounded(PIXELWISE, 0.7, Threshold(0.5)),
    "rounded, sigma 1, pixelwise": rounded(PIXELWISE, 1.0, Threshold(1.5)),
    "rounded, sigma 1, nearly pixelwise": rounded(LEAKY, 1.0, Threshold(1.5)),
    "rounded, sigma 3, nearly pixelwise": rounded(LEAKY, 3.0, Threshold(4.5)),
    "rounded, sigma 4.5, nearly pixelwise": rounded(LEAKY, 4.5, Threshold(7.5)),
    "rounded, sigma 10, box filter": rounded(BOX, 10.0, Threshold(6.05)),
    "rounded, sigma 10, a function": rounded(bright_pixels, 10.0, None),
    "rounded, sigma 1, anomaly map": rounded(BOX, 1.0, ANOMALY),
    "rounded, then scaled": lambda rng: (
        PIXELWISE,
        ((100 + 5 * white(rng)).round() / 255).astype(np.float32),
        {"sigma": 5 / 255, "select": Threshold(108.5 / 255)},
    ),
    "rounded, then stretched": rounded_and(lambda x, rng: (2.55 * x).round() / 2.55),
    "rounded finely, then stretched": rounded_and(lambda x, rng: (2.55 * x).round() / 2.55, 6),
    "rounded, then flat-fielded": rounded_and(lambda x, rng: x * np.linspace(0.999, 1.001, SIDE)),
    "rounded, then in half precision": rounded_and(
        lambda x, rng: 255 * (x / 255).astype("f2").astype(float)
    ),
    "rounded, then dithered uniformly": rounded_and(
        lambda x, rng: x + rng.uniform(-0.5, 0.5, x.shape)
    ),
    "estimated, JPEG": lambda rng: (
        BLOBS_AT_100,
        jpeg(100 + 14 * white(rng), 30),
        {"sigma": "estimate"},
    ),
    "estimated, blurred": lambda rng: (BLOBS, blurred(rng, 1.0), {"sigma": "estimate"}),
    "estimated, much blurred": lambda rng: (BLOBS, blurred(rng, 2.5), {"sigma": "estimate"}),
    "correlated by 0.27": lambda rng: (BLOBS, blurred(rng, 0.5), {"sigma": 1}),
    "correlated by 0.77": lambda rng: (BLOBS, blurred(rng, 1.0), {"sigma": 1}),
    "correlated by 0.96": lambda rng: (BLOBS, blurred(rng, 2.5), {"sigma": 1}),
    "sigma overstated": lambda rng: (BLOBS, white(rng), {"sigma": 1.5}),
    "skull-stripped": stripped(HEAD),
    "padded thinly": stripped(np.pad(np.ones((SIDE - 4, SIDE - 4)), 2)),
    "grey in three channels": copied(),
    "grey but for a pixel": copied(one_coloured_pixel),
    "grey, tinted": copied(lambda image: image + np.array([0.1, 0.0, -0.1])),
    "grey for a colour model": copied(lambda image: image[..., 0]),
    "one reference four times": against_reference(lambda mean: mean, copies=4),
    "a reference with more gain": against_reference(lambda mean: 1.05 * mean),
    "a reference a little out of line": against_reference(
        lambda mean: ndimage.shift(mean, (0.15, 0.1), order=1, mode="nearest")
    ),
    "a reference with more gain, and a ring": against_reference(
        lambda mean: 1.05 * mean, roitest.Ring(3)
    ),
    "a reference out of line": against_reference(
        lambda mean: ndimage.shift(mean, (0.5, 0), order=1, mode="nearest")
    ),
}


def outcomes(trial, method, count, seed=0):
    """The results that have a region, and the number of refusals."""
    rng, results, refusals = np.random.default_rng(seed), [], 0
    while len(results) + refusals < count:
        model, image, keywords = trial(rng)
        try:
            result = roitest.region_test(model, image, method=method, alpha=0.05, **keywords)
        except roitest.NoiseError:
            refusals += 1
        else:
            results += [result] * (result.status != "no_region")
    return results, refusals
