"""The simultaneous bound: its parts against plain twins, the whole against hostile selectors."""

import functools
import itertools
import math
import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from scipy import ndimage, optimize, sparse
from scipy.sparse.linalg import LinearOperator

from roitest.caching import RecentItems
from roitest.errors import LimitError, NoiseError
from roitest.outlines import fields, pieces, store, tables
from roitest.outlines.bound import OutlineBound, log_pvalue, margin
from roitest.outlines.solver import Solver
from roitest.outlines.tails import DRAWS
from roitest.outlines.windows import smallest_window, window_sizes
from roitest.stats.fields import Separable, Stationary
from roitest.stats.matrices import Covariance
from roitest.stats.noise import IndependentNoise, NoiseModel
from roitest.stats.patches import Patch

ONE = np.ones(1)
WHITE = IndependentNoise(1.0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(store.CACHE_VARIABLE, str(tmp_path))
    forget()
    return tmp_path / "outlines"


@pytest.fixture
def builds(monkeypatch):
    built = []
    monkeypatch.setattr(store, "build_table", lambda f: built.append(f) or tables.build_table(f))
    return built


def forget():
    """As if in a new process."""
    store._KEPT, store._PASSING = RecentItems(64), RecentItems(4)


class Striped(NoiseModel):
    """A user's model: white noise, and an offset for each row."""

    def __init__(self, level=1.0):
        self.level = level

    def times(self, weights):
        return self.level**2 * (weights + weights.sum(-1, keepdims=True))

    def draw(self, rng, shape):
        return self.level * (rng.standard_normal(shape) + rng.standard_normal((*shape[:-1], 1)))


def decaying(length, rate=0.6):
    return rate ** np.abs(np.subtract.outer(np.arange(length), np.arange(length)))


def models(shape):
    """Every kind of noise, for two channels and two axes."""
    rng, space = np.random.default_rng(0), shape[1:]
    scale, kernel = rng.uniform(0.5, 2, space), Stationary.smoothed(2, (0.8, 1.4)).kernel
    factors, mixed, copies = [3 * decaying(n) for n in space], [[1, 0.7], [0.7, 4]], np.ones((2, 2))
    banded = sparse.diags([0.4, 1, 0.4], [-1, 0, 1], shape=(scale.size, scale.size))
    return {
        "number": IndependentNoise(9.0),
        "by channel": IndependentNoise(np.array([1.0, 25.0]).reshape(2, 1, 1)),
        "map": IndependentNoise(np.where(scale > 0.7, scale, 0)),
        "map by channel": IndependentNoise(rng.uniform(0.5, 9, shape)),
        "kernel": Stationary(kernel),
        "kernel, scaled and mixed": Stationary(kernel, scale=scale, channels=mixed),
        "kernel, copied": Stationary(kernel, scale=3, channels=copies),
        "point kernel": Stationary([[4.0]], scale=scale, channels=mixed),
        "separable": Separable(factors, scale=scale, channels=mixed),
        "dense": Covariance(1e-60 * decaying(math.prod(shape))),
        "sparse": Covariance(banded),
        "operator": Covariance(LinearOperator(banded.shape, banded.dot, dtype=float)),
        "user's": Striped(1e50),
    }


SHAPE = (2, 9, 12)
MODELS = models(SHAPE)
CHANNELS = [np.array([0.25, 0.75]), None]
SUMS = [
    *([(name, 1.0)] for name in MODELS),
    [("number", 1.0), ("map by channel", 0.5)],
    [("kernel", 1.0), ("number", 0.2), ("kernel, copied", 0.5)],
    [("kernel, scaled and mixed", 1.0), ("kernel, scaled and mixed", 0.25)],
    [("kernel, scaled and mixed", 1.0), ("number", 2.0)],
    [("kernel", 1.0), ("by channel", 1.0)],
    [("sparse", 3.0), ("map", 1.0)],
]


def matrix_of(model, shape):
    return np.array([model.times(unit.reshape(shape)).ravel() for unit in np.eye(math.prod(shape))])


def whole(values, channels=ONE):
    return Patch(tuple(slice(0, n) for n in values.shape[1:]), values, channels)


@functools.cache
def differences(grid):
    """D, as a sparse matrix."""
    numbers, rows = np.arange(math.prod(grid)).reshape(grid), sparse.eye(math.prod(grid)).tocsr()
    return sparse.vstack(
        [
            rows[np.delete(numbers, -1, axis).ravel()] - rows[np.delete(numbers, 0, axis).ravel()]
            for axis in range(len(grid))
        ]
    )


def allowance(noises, shape=(1, 12, 12), keep=True):
    bound = OutlineBound(noises, ONE, shape, keep)
    box = tuple(slice(2, 7) for _ in shape[1:])
    return bound.allowance(bound.measure(Patch(box, np.ones([1] + [5] * len(box)), ONE)))


# The tail


@pytest.mark.parametrize("excess", [1e-9, 1.5, 1.8, 3, 7, 40, 300, 1000])
def test_the_tail_agrees_with_mpmath(excess):
    def log_density(z):  # of the largest draw being z, and Z₀ far enough above it
        below, above = mpmath.ncdf(z), mpmath.ncdf(-z - excess)
        return mpmath.log(DRAWS * below ** (DRAWS - 1) * mpmath.npdf(z) * above)

    middle = -excess / (DRAWS + 1)
    peak, points = log_density(middle), middle + np.linspace(-4, 8, 7)
    area = mpmath.quad(lambda z: mpmath.exp(log_density(z) - peak), points, method="gauss-legendre")
    expected = max(peak + mpmath.log(area), mpmath.log(mpmath.ncdf(0.55 - 2.2 * excess)))
    assert log_pvalue(excess) == pytest.approx(float(expected), abs=1e-7)


def test_the_margin_inverts_the_tail():
    for tail in (0.5, 0.04, 5e-4, 1e-300):
        assert log_pvalue(margin(tail)) == pytest.approx(math.log(tail))
    assert margin(0.8) == margin(1) == 0
    assert log_pvalue(0) == log_pvalue(-3) == log_pvalue(math.nan) == 0
    assert log_pvalue(math.inf) == -math.inf
    far = [log_pvalue(10.0**power) for power in range(0, 300, 7)]
    assert far == sorted(far, reverse=True)


# Patches and fields


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("name", MODELS)
def test_a_patch_has_the_variance_that_the_matrix_gives(name, channels):
    model, rng = MODELS[name], np.random.default_rng(1)
    matrix = matrix_of(model, SHAPE)
    for rows, columns in [((2, 5), (7, 12)), ((4, 5), (0, 1)), ((0, 9), (0, 12))]:
        box, weights = (slice(*rows), slice(*columns)), np.zeros(SHAPE)
        values = rng.standard_normal(weights[: 2 if channels is None else 1, *box].shape)
        weights[:, *box] = values if channels is None else channels[:, None, None] * values
        patch = Patch(box, values, channels)
        assert np.array_equal(patch.dense(SHAPE), weights)
        expected = weights.ravel() @ matrix @ weights.ravel()
        assert model.variance_of(patch, SHAPE) == pytest.approx(expected, rel=1e-9, abs=0)


class UnitImpulses:
    """In place of a generator: each run gives 1 at the next position, to show a linear map."""

    def __init__(self):
        self.position, self.used = 0, 0

    def standard_normal(self, shape):
        start, self.used = self.used, self.used + math.prod(shape)
        return (np.arange(start, self.used) == self.position).reshape(shape).astype(float)


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize(
    "parts", [s for s in SUMS if s[0][0] not in ("sparse", "operator")], ids=str
)
def test_a_field_times_its_scale_has_the_noises_covariance(parts, channels):
    shape = (2, 3, 4)
    small = models(shape)
    noises = [(small[name], factor) for name, factor in parts]
    field, impulses, columns = fields.field_of(noises, channels, shape), UnitImpulses(), []
    for draw in field.draws(impulses):
        columns.append((draw * field.scale((slice(0, 3), slice(0, 4)))).ravel())
        if impulses.position + 1 == impulses.used:
            break
        impulses.position, impulses.used = impulses.position + 1, 0
    mix = np.kron(np.eye(2) if channels is None else channels, np.eye(12))
    truth = mix @ sum(factor * matrix_of(model, shape) for model, factor in noises) @ mix.T
    spare = np.linalg.eigvalsh(np.transpose(columns) @ columns - truth) / truth.max()
    assert spare.min() > -1e-12
    assert spare.max() < 1e-4


# The solver


@pytest.mark.parametrize("grid", [(2,), (30,), (5, 7), (3, 4, 5), (2, 3, 2, 4)])
def test_the_solver_reaches_a_generic_solvers_distance(grid):
    noise, solver = np.random.default_rng(2).standard_normal((1, *grid)), Solver(1, grid)
    solver.start(noise)
    solver.relax(0.25, 300)
    transposed = differences(grid).T.toarray()
    best = optimize.lsq_linear(transposed, noise.ravel(), (-0.25, 0.25)).fun
    assert np.linalg.norm(residual_of(solver, noise)) == pytest.approx(np.linalg.norm(best), 1e-4)


def residual_of(solver, noise):
    flux = solver.flux.astype(float).reshape(-1, *noise.shape)
    for axis, flows in enumerate(flux, 1):
        assert not flows.take(-1, axis).any(), "nothing may flow out of the grid"
    return noise - sum(np.diff(flows, axis=axis, prepend=0) for axis, flows in enumerate(flux, 1))


@pytest.mark.parametrize("shape", [(1, 150), (2, 21, 53), (1, 18, 5, 27), (1, 3, 17, 2, 19)])
def test_totals_bound_the_largest_pixels_of_every_window_closely(shape):
    noise, solver = np.random.default_rng(3).standard_normal(shape), Solver(shape[0], shape[1:])
    solver.start(noise)
    solver.relax(0.125, 5)
    assert np.abs(solver.flux).max() == 0.125
    residual, counts = residual_of(solver, noise), np.array([1, 3, 10, 100, noise.size])
    totals = solver.totals(counts.astype(float))
    assert len(totals) == 1 + smallest_window([0] * len(shape[1:]), np.subtract(shape[1:], 1))
    for found, (tile, span) in zip(totals, window_sizes(), strict=False):
        exact = np.zeros(len(counts))
        for corner in itertools.product(*(range(0, n, tile) for n in shape[1:])):
            window = residual[:, *(slice(start, start + tile * span) for start in corner)]
            for signed in (window, -window):
                ranked = np.sort(signed.clip(0), axis=None)[::-1]
                exact = np.maximum(exact, [ranked[:count].sum() for count in counts])
        assert (found >= exact * (1 - 1e-12)).all()
        assert (found <= exact * 1.25).all()


@pytest.mark.parametrize("corner", [(0, 0, 0), (3, 0, 15), (5, 0, 13), (6, 0, 36)])
def test_an_outline_counts_every_face_but_the_grids_own(corner):
    grid, values = (9, 1, 40), np.random.default_rng(4).standard_normal((2, 3, 1, 4))
    box = tuple(slice(start, start + n) for start, n in zip(corner, values.shape[1:], strict=True))
    dense = Patch(box, values, None).dense((2, *grid)).reshape(2, -1)
    for piece, sign in zip(pieces.measure(values, corner, grid), (1, -1), strict=True):
        sizes = (sign * dense).clip(0)
        outline = np.abs(differences(grid) @ sizes.T).sum()
        assert piece[:4] == pytest.approx((sign * sizes.sum(), outline, sizes.sum(), sizes.max()))


# The bound


def denoised(image, toll, steps=40):
    """Total-variation denoising, by accelerated projected gradients on the flux."""
    slopes = differences(image.shape).tocsr()
    back, flux = slopes.T.tocsr(), np.zeros(slopes.shape[0])
    ahead = flux
    for step in range(steps):
        moved = (ahead + slopes @ (image.ravel() - back @ ahead) / (4 * image.ndim)).clip(
            -toll, toll
        )
        ahead, flux = moved + step / (step + 3) * (moved - flux), moved
    return image - (back @ flux).reshape(image.shape)


def hostile_weights(image, tolls):
    """Regions chosen from the noise itself, alone and against their background."""
    smooth = ndimage.gaussian_filter(image, 1.5)
    regions = [image > 0, image > 1.5 * image.std(), smooth > smooth.std(), image == image.max()]
    yield np.ones(image.shape)
    for toll in tolls:
        # Its level sets have the largest sums that their outlines and sizes allow.
        flat = denoised(image, toll)
        yield flat
        regions += [flat > share * flat.max() for share in (0.05, 0.3, 0.7)]
    for region in regions:
        yield region * 1.0
        yield region - region.mean()
        yield 1.0 - region


@pytest.mark.parametrize(
    ("noise", "space"),
    [
        (WHITE, (1, 1)),
        (WHITE, (90,)),
        (WHITE, (40, 1, 19)),
        (WHITE, (7, 18, 6)),
        (WHITE, (4, 5, 3, 6)),
        (Stationary.smoothed(1, (0.5, 2)), (35, 20)),
    ],
)
def test_no_weights_beat_the_allowance_in_a_ranked_draw(noise, space, monkeypatch):
    """A table made from that draw alone is as tight as the solver can make it."""
    monkeypatch.setattr(tables, "_envelope", lambda entries, rank: entries[0])
    monkeypatch.setattr(OutlineBound, "least_allowance", lambda *_: 0.0)
    bound = OutlineBound([(noise, 1.0)], ONE, (1, *space))
    _, image = itertools.islice(bound._field.draws(np.random.default_rng(tables.SEED)), 2)
    shares = [
        abs(np.vdot(weights, image)) / bound.allowance(bound.measure(whole(weights[None])))
        for sign in (1, -1)
        for weights in hostile_weights(sign * image[0], bound._table.tolls)
        if weights.any()
    ]
    assert 0.95 < max(shares) <= 1


@pytest.mark.parametrize("side", [7, 150])
def test_only_one_number_comes_from_the_ranked_draws(side, monkeypatch):
    envelope, calls = tables._envelope, []
    monkeypatch.setattr(tables, "_envelope", lambda *each: calls.append(each) or envelope(*each))
    allowance([(WHITE, 1.0)], (1, side, side))
    ((entries, rank),) = calls
    ranked, table = entries[rank * tables.PILOTS :], envelope(entries, rank)
    # A new draw lies within the table as often as it would lie below the highest of DRAWS.
    assert (1 + (ranked > table + 1e-12).any(axis=1).sum()) * (DRAWS + 1) == len(ranked) + 1
    ranked *= 1.5
    assert np.ptp(envelope(entries, rank) - table) == pytest.approx(0)


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("parts", SUMS, ids=str)
def test_hostile_selectors_find_nothing_in_noise(parts, channels):
    noises, rng = [(MODELS[name], factor) for name, factor in parts], np.random.default_rng(6)
    bound, false, naive = OutlineBound(noises, channels, SHAPE), 0, 0
    for _ in range(8):
        image = sum(math.sqrt(factor) * model.draw(rng, SHAPE) for model, factor in noises)
        seen = image[1] if channels is None else np.tensordot(channels, image, 1)
        excesses, scores = [], []
        for weights in hostile_weights(seen, [0.5 * seen.std()]):
            values = np.stack([0 * weights, weights]) if channels is None else weights[None]
            patch = whole(values, channels)
            if error := math.sqrt(sum(f * model.variance_of(patch, SHAPE) for model, f in noises)):
                scores.append(abs(np.vdot(patch.dense(SHAPE), image)) / error)
                excesses.append(scores[-1] - bound.allowance(bound.measure(patch)) / error)
        false += log_pvalue(max(excesses)) < math.log(0.05)
        naive += max(scores) > 1.96
    assert naive == 8
    assert false <= 1


@pytest.mark.parametrize(
    ("noise", "side", "rank", "radius", "most"),
    [
        (WHITE, 64, 2, 10, 10),
        (Stationary.smoothed(3, 1.5), 64, 2, 10, 9),
        (Stationary.smoothed(3, 3), 64, 2, 0, 9),
        (WHITE, 24, 3, 5, 15.5),
    ],
)
def test_a_round_region_needs_few_standard_errors(noise, side, rank, radius, most):
    shape = (1, *[side] * rank)
    ball = np.square(np.indices(shape[1:]) - side // 2).sum(axis=0) <= radius**2
    bound, patch = OutlineBound([(noise, 1.0)], ONE, shape), whole(ball[None] / ball.sum())
    measure, error = bound.measure(patch), math.sqrt(noise.variance_of(patch, shape))
    assert 0 < bound.least_allowance(measure) < bound.allowance(measure)
    assert 5 < bound.allowance(measure) / error + margin(0.0005) < most


def test_a_background_costs_little():
    region = np.square(np.indices((32, 32)) - 16).sum(axis=0) <= 25
    bound = OutlineBound([(WHITE, 1.0)], ONE, (1, 32, 32))
    alone = region / region.sum()
    against = alone - ~region / np.count_nonzero(~region)
    costs = [bound.allowance(bound.measure(whole(each[None]))) for each in (alone, against)]
    assert costs[1] < 1.05 * costs[0]


def test_a_padded_grid_charges_for_the_images_far_edges():
    bound = OutlineBound([(WHITE, 1.0)], ONE, (1, 300, 256))
    assert bound._field.grid == (320, 256)
    (piece,) = bound.measure(whole(np.ones((1, 300, 256))))
    assert piece.outline == 256


def test_parts_add_and_no_weights_cost_nothing():
    bound, values = OutlineBound([(WHITE, 1.0)], ONE, (1, 12, 12)), np.ones((1, 12, 12))
    values[:, 3:6, 4:9] = -2
    parts = [bound.measure(whole(part)) for part in (values.clip(0), values.clip(None, 0))]
    assert bound.allowance(*parts) == bound.allowance(bound.measure(whole(values)))
    assert bound.allowance(bound.measure(whole(0 * values))) == 0
    with pytest.raises(ValueError, match="weighs the channels differently"):
        bound.measure(whole(values, 2 * ONE))


def test_channels_that_cancel_have_no_allowance():
    difference = np.array([1.0, -1.0])
    bound = OutlineBound([(MODELS["kernel, copied"], 1.0)], difference, SHAPE)
    assert bound.allowance(bound.measure(whole(np.ones((1, 9, 12)), difference))) == 0


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng, shape: 0.5 * Striped().draw(rng, shape), "covariance of its `times`"),
        (lambda rng, shape: 2**0.5 * rng.standard_normal(shape), "covariance of its `times`"),
        (lambda rng, shape: rng.standard_normal(shape[1:]), "in the shape"),
    ],
)
def test_draws_that_contradict_their_model_are_refused(draw, message):
    model = Striped()
    model.draw = draw
    with pytest.raises(NoiseError, match=message):
        allowance([(model, 1.0)])


def test_a_table_past_the_memory_limit_is_refused():
    with pytest.raises(LimitError, match="table"):
        allowance([(WHITE, 1.0)], (1, 1024, 1024, 1024))


# The cache


def test_levels_and_maps_share_a_table(builds):
    unit, ramp = allowance([(WHITE, 1.0)]), np.linspace(1, 2, 144).reshape(12, 12)
    assert allowance([(IndependentNoise(4.0), 2.0), (WHITE, 1.0)]) == pytest.approx(3 * unit)
    assert unit < allowance([(IndependentNoise(ramp), 1.0)])
    assert len(builds) == 1
    smooth = Stationary.smoothed(1, 1)
    unit = allowance([(smooth, 1.0)])
    assert allowance([(Stationary.smoothed(0.37, 1), 4.0)]) == pytest.approx(0.74 * unit)
    assert unit < allowance([(Stationary(smooth.kernel, scale=ramp), 1.0)])
    assert len(builds) == 2
    allowance([(smooth, 1.0), (WHITE, 0.01)])
    allowance([(Stationary.smoothed(1, 1.001), 1.0)])
    assert len(builds) == 4


def test_a_users_model_is_known_by_what_it_does(builds):
    model = Striped()
    unit = allowance([(model, 1.0)])
    assert allowance([(Striped(), 1.0)]) == unit
    assert len(builds) == 1
    model.level = 3.0
    assert allowance([(model, 1.0)]) == pytest.approx(3 * unit, rel=1e-4)


def test_a_stored_table_is_the_same_and_needs_no_numba(cache, builds):
    passing = allowance([(WHITE, 1.0)], keep=False)
    assert not cache.exists()
    assert allowance([(WHITE, 1.0)]) == passing
    forget()
    assert allowance([(WHITE, 1.0)]) == passing
    assert len(builds) == 2
    assert run_worker().communicate()[0].split() == [repr(passing), "False"]


WORKER = """
import sys, numpy as np
from roitest.outlines.bound import OutlineBound
from roitest.stats.noise import IndependentNoise
from roitest.stats.patches import Patch
bound = OutlineBound([(IndependentNoise(1.0), 1.0)], np.ones(1), (1, 12, 12))
patch = Patch((slice(2, 7),) * 2, np.ones((1, 5, 5)), np.ones(1))
print(bound.allowance(bound.measure(patch)), "numba" in sys.modules)
"""


def run_worker():
    return subprocess.Popen([sys.executable, "-c", WORKER], stdout=subprocess.PIPE, text=True)


def test_one_worker_builds_while_the_others_wait():
    outputs = [worker.communicate()[0].split() for worker in [run_worker() for _ in range(3)]]
    assert len({value for value, _ in outputs}) == 1
    assert sorted(has_built for _, has_built in outputs) == ["False", "False", "True"]


def test_a_damaged_or_foreign_table_is_built_again(cache, builds):
    allowance([(WHITE, 1.0)], (1, 11, 12))
    (other,) = cache.glob("*.table")
    expected = allowance([(WHITE, 1.0)])
    (path,) = set(cache.glob("*.table")) - {other}
    good = path.read_bytes()
    for content in (b"", good[:-9], good[:-9] + bytes(9), other.read_bytes()):
        path.write_bytes(content)
        forget()
        assert allowance([(WHITE, 1.0)]) == expected
        assert path.read_bytes() == good
    assert len(builds) == 6


def test_a_cache_that_cannot_be_written_is_no_error(cache, monkeypatch):
    expected = allowance([(WHITE, 1.0)])
    for path in list(cache.iterdir()):
        path.unlink()
        path.mkdir()
    forget()
    assert allowance([(WHITE, 1.0)]) == expected
    (cache / "file").touch()
    monkeypatch.setenv(store.CACHE_VARIABLE, str(cache / "file"))
    forget()
    assert allowance([(WHITE, 1.0)]) == expected


def test_the_oldest_tables_make_room(cache, monkeypatch):
    monkeypatch.setattr(store, "MOST_FILES", 2)
    allowance([(WHITE, 1.0)], (1, 8, 8))
    (oldest,) = cache.glob("*.table")
    os.utime(oldest, (0, 0))
    for side in (9, 10):
        allowance([(WHITE, 1.0)], (1, side, side))
    assert len(list(cache.glob("*.table"))) == 2
    assert not oldest.exists()
