"""A small trained network and two images for it. `train.py` made the network."""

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
