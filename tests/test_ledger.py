"""Whatever a search proposes, the ledger's answer agrees with a walk over every breakpoint."""

import math

import numpy as np
import pytest
from networks import Net, noise, random_network, runtime
from oracles import background_line, walk_breakpoints

import roitest
from roitest.engine.evaluator import Evaluator
from roitest.engine.frontier import Frontier
from roitest.engine.ledger import Ledger
from roitest.engine.program import Program
from roitest.engine.prover import Conditions, Prover
from roitest.engine.search import Search
from roitest.frontend.trace import trace_network
from roitest.graph.peeling import excess_over
from roitest.stats.pvalues import Question, Tolerance

REACH = 4.0


def prover_for(proto, image, direction, threshold, origin=0.0, required=None):
    network = roitest.load_model(proto).network(image[None].shape)
    (scores,) = trace_network(network, image[None], network.outputs).tensors.values()
    evaluator = Evaluator(Program(excess_over(scores, threshold)), image.ravel())
    evaluator.line[1] = direction.ravel()
    return Prover(evaluator, Conditions(evaluator.values(), required), origin)


def random_case(seed, connected):
    """A prover, and the true set within `REACH` of the image."""
    proto, image = random_network(seed), noise(seed, (4, 6))
    scores = runtime(proto)(image)[0, 0]
    levels = np.unique(scores.round(3))
    threshold = float(levels[-2] + levels[-1]) / 2
    region = scores > threshold
    a, b = background_line(image, region)
    t = float(np.vdot(image - a, b) / np.vdot(b, b))
    truth = walk_breakpoints(proto, a, b, region, threshold, t - REACH, t + REACH)
    truth = [(low, high) for low, high in truth if not connected or low <= t <= high]
    return prover_for(proto, image, b, threshold, t), truth


def overlap(first, second):
    return sum(max(min(b, d) - max(a, c), 0) for a, b in first for c, d in second)


def assert_true_to(truth, inside, undecided, origin):
    window = [(origin - REACH, origin + REACH)]
    assert overlap(inside, truth) == pytest.approx(overlap(inside, window), abs=1e-7)
    assert overlap(inside + undecided, truth) == pytest.approx(overlap(truth, window), abs=1e-7)


@pytest.mark.parametrize("connected", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_random_strides_and_witnesses(seed, connected):
    prover, truth = random_case(seed, connected)
    ledger, rng, origin = Ledger(prover, connected), np.random.default_rng(seed), prover.origin
    window, conditions = [(origin - REACH, origin + REACH)], prover.everything.members
    from_backlogs, prover.is_tiny = 0, False
    for turn in range(600):
        # Anywhere at all, or from an end of what is undecided.
        ends = [
            end for part in ledger.sets().undecided for end in part if abs(end - origin) < REACH
        ]
        start = rng.choice([origin + rng.uniform(-REACH, REACH), *ends])
        low, high = start + np.sort(rng.uniform(-1, 1, 2)) * 10 ** rng.uniform(-2, 0.5)
        if rng.random() < 0.4:
            witnesses = rng.choice(conditions, rng.integers(1, len(conditions)), replace=False)
            ledger.refute(prover.group(witnesses), low, high)
        else:
            from_backlogs += len(ledger.prove(low, high).group.members) < len(conditions)
        if turn % 20 == 0:
            assert_true_to(truth, *ledger.sets()[::2], origin)
    assert_true_to(truth, *ledger.sets()[::2], origin)
    parts = sorted(part for parts in ledger.sets() for part in parts)
    assert [-math.inf, *(high for _, high in parts)] == [*(low for low, _ in parts), math.inf]
    assert from_backlogs > 0
    assert overlap(ledger.sets().inside, truth) > 0.5 * overlap(truth, window)


@pytest.mark.parametrize("connected", [False, True])
def test_gaps_that_a_search_drops_stay_undecided(connected, monkeypatch):
    rng, advance = np.random.default_rng(0), Frontier.advance

    def careless(frontier, gap):
        progress = advance(frontier, gap)
        progress.gaps = [gap for gap in progress.gaps if rng.random() < 0.7]
        for kept in progress.gaps:
            kept.stride *= 10 ** rng.uniform(-1, 1)
            kept.follows_outside = rng.random() < 0.3
        return progress

    monkeypatch.setattr(Frontier, "advance", careless)
    lost = 0.0
    for seed in range(6):
        prover, truth = random_case(seed, connected)
        search = Search(prover, connected)
        search.refine(Question(prover.origin), Tolerance(1e-9))
        assert_true_to(truth, search.inside, search.undecided, prover.origin)
        lost += overlap(search.undecided, truth)
    assert lost > 0.1


def identity_prover(**options):
    """Pixels 2 + z, −1 + z and −3 − z: only the first is positive for z in (−2, 1)."""
    net = Net((1, 3))
    image, direction = np.array([2.0, -1.0, -3.0]), np.array([1.0, 1.0, -1.0])
    return prover_for(net.model(net.op("Identity", "image")), image, direction, 0.0, **options)


def test_witnesses_prove_nothing_inside():
    prover = identity_prover()
    ledger = Ledger(prover, connected=False)
    ledger.refute(prover.single(0), -4.0, 4.0)
    assert ledger.sets()[:2] == ([], [(-4, -2)])
    ledger.prove(-4.0, 4.0)
    assert ledger.sets()[::2] == ([(-2, 1)], [(-math.inf, -4), (4, math.inf)])


def test_a_condition_that_is_not_required_is_no_witness():
    prover = identity_prover(required=np.array([True, False, True]))
    with pytest.raises(ValueError, match="required"):
        prover.single(1)


@pytest.mark.parametrize("connected", [False, True])
def test_a_restored_ledger_holds_the_same(connected):
    prover = identity_prover()
    first, second = Ledger(prover, connected), Ledger(prover, connected)
    first.prove(-1.0, 2.0)
    second.restore(first.sets().inside, first.sets().undecided)
    assert second.sets()[:2] == ([(-1, 1)], [(1, math.inf if connected else 2)])


def test_a_search_says_when_it_gives_up():
    net, image = Net((1, 2)), np.array([4.0, 1.0])
    proto = net.model(net.op("Sqrt", "image"))
    # The second pixel turns NaN at z = 1, and the first is still marked until z = −7/4.
    search = Search(prover_for(proto, image, np.array([1.0, -1.0]), 1.5), connected=True)
    search.refine(Question(0.0, "greater"), Tolerance())
    assert search.gave_up
    assert search.undecided[-1] == pytest.approx((1, math.inf))

    search = Search(identity_prover(), connected=True)
    search.refine(Question(0.0, "greater"), Tolerance())
    assert not search.gave_up
