"""Runs the engine on a seeded line of images, and checks its bands against plain NumPy."""

import numpy as np
from networks import noise
from plain_numpy import forward

import roitest
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.frontend.trace import trace_network

WIDTHS = (1e-4, 1e-3, 0.01, 0.05, 0.2, 3.0)
TAUS = np.linspace(-1, 1, 21)


def evaluator_for(proto, seed, shape=(8, 8)):
    model, image = roitest.load_model(proto), noise(seed, shape)[None]
    network = model.network(image.shape)
    (output,) = trace_network(network, image, network.outputs).tensors.values()
    evaluator = Evaluator(Program(output), image.ravel())
    evaluator.line[1] = noise(seed + 100, shape).ravel()
    return evaluator


def assert_encloses(proto, seed=0, half_widths=WIDTHS, least_known=1.0, oracle=None):
    evaluator = evaluator_for(proto, seed)
    for half_width in half_widths:
        centre, slope, radius = evaluator.bands(0.3, half_width)
        known = np.isfinite(centre + slope + radius)
        assert known.mean() >= least_known
        offsets = (0.3 + half_width * TAUS).reshape(-1, 1, 1, 1)
        images = noise(seed) + offsets * noise(seed + 100)
        truth = forward(oracle or proto, images).reshape(len(TAUS), -1)
        slack = 1e-11 * (1 + np.abs(truth) + np.abs(centre))
        assert (np.abs(truth - centre - slope * TAUS[:, None]) <= radius + slack)[:, known].all()
