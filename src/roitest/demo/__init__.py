"""A small trained network and some images for it. `train.py` made the network."""

from pathlib import Path

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.frontend.model import Model, load_model

NETWORK = Path(__file__).with_name("network.onnx")
SIDE = 32


def load_network() -> Model:
    return load_model(NETWORK)


def disc(centre: tuple[float, float], radius: float) -> Bools:
    rows, columns = np.indices((SIDE, SIDE))
    return np.asarray(np.hypot(rows - centre[0], columns - centre[1]) <= radius)


# The seeds were picked to show each outcome. RandomState's stream is the same in every NumPy.
def noise_image(seed: int = 152) -> Floats:
    """Unit noise, in which the network marks a region all the same."""
    return np.random.RandomState(seed).standard_normal((SIDE, SIDE))


def lesion_image(seed: int = 7) -> Floats:
    """A disc of height 2 in unit noise."""
    return noise_image(seed) + 2.0 * disc((14, 18), 3.5)


def anatomy_image(patient: int, visit: int = 0) -> Floats:
    """A clear scan: a bright vessel, in its own place in each patient, in unit noise."""
    place, slope, brightness = np.random.RandomState(patient).uniform((1, -0.1, 1), (6, 0.1, 2.5))
    rows, columns = np.indices((SIDE, SIDE))
    vessel = np.abs(columns - place - slope * rows) <= 1.5
    noise = np.random.RandomState([patient, visit]).standard_normal((SIDE, SIDE))
    return np.asarray(brightness * vessel + noise)


def patient_image() -> Floats:
    """Patient 100 at a later visit, with a lesion of height 4."""
    return anatomy_image(100, visit=2) + 4.0 * disc((14, 18), 6)
