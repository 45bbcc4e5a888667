"""The engine or the lattice? The choice rests on the model and the image's size alone."""

from __future__ import annotations

from roitest.errors import LimitError, ModelError
from roitest.frontend.footprint import footprint
from roitest.frontend.model import Model
from roitest.frontend.network import Network
from roitest.inference.noise_in_use import NoiseInUse
from roitest.inference.routes import Route
from roitest.inference.subject import Subject
from roitest.inference.walking import LatticeRoute

# Past these, the engine's bounds or its set-up cost more than the lattice's forward passes.
MOST_DEPTH = 12
MOST_BYTES = 500_000_000


def connected_route(subject: Subject, noise: NoiseInUse) -> Route:
    search = subject.spec.search
    # Whether pixels are rounded is a matter of how they are stored, not of their noise.
    if search == "lattice" or (
        search == "auto" and not (noise.steps is None and _suits_engine(subject))
    ):
        return LatticeRoute(subject, noise)
    from roitest.inference.proofs import EngineRoute

    try:
        return EngineRoute(subject, connected=True)
    except (ModelError, LimitError):  # a refusal that shows only once the graph is built
        if search == "engine":
            raise
        return LatticeRoute(subject, noise)


def _suits_engine(subject: Subject) -> bool:
    selector, shape = subject.selector, subject.frame.pixels.shape
    model, network = selector.source, selector.runner
    if not (isinstance(model, Model) and isinstance(network, Network)) or network.support.problems:
        return False
    if not selector.select.suits_engine(subject.mask):
        return False

    def judge() -> bool:
        # A scaling by the image's own statistics comes before any layer, and costs little.
        cost = footprint(network, shape, with_scaling=False)
        is_plain = cost.is_piecewise_linear and not cost.has_global_layers
        return is_plain and cost.depth <= MOST_DEPTH and cost.bytes <= MOST_BYTES

    return network.remembered(("suits the engine", shape), judge)
