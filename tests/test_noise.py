"""Noise models against dense matrices; their fitting; their files."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from networks import Net, blob_detector, noise, runtime
from oracles import assert_matches_grid
from scipy import ndimage, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from simulation import exponential, toeplitz

import roitest
from roitest.stats.lanczos import root_times
from roitest.stats.robust import robust_sigma

SPACE = (4, 6)
SKEWED = np.array([[0.0, 0.1, 0.2], [0.15, 1.0, 0.15], [0.2, 0.1, 0.0]])
# Valid on SPACE, though on no periodic grid.
FAR_REACHING = np.outer(exponential(7, 30)[3], exponential(11, 30)[5]) + np.pad(
    [[0.05]], [(3, 3), (5, 5)]
)
FACTORS = exponential(4, 1.0) * np.outer([1, 2, 1, 3], [1, 2, 1, 3]), exponential(6, 2.0)
SCALE, CHANNELS = np.linspace(1, 2, 24).reshape(SPACE), np.array([[1.0, 0.6], [0.6, 2.0]])
BANDED, SCALED = toeplitz(SKEWED, SPACE), np.outer(SCALE, SCALE)
MIXED = np.kron(CHANNELS, BANDED * SCALED)
FORMS = {
    "dense": (roitest.Covariance(MIXED), MIXED),
    "dense for each channel": (roitest.Covariance(BANDED), np.kron(np.eye(2), BANDED)),
    "sparse": (roitest.Covariance(sparse.coo_matrix(MIXED)), MIXED),
    "operator": (roitest.Covariance(aslinearoperator(MIXED)), MIXED),
    "stationary": (roitest.Stationary(SKEWED, scale=SCALE, channels=CHANNELS), MIXED),
    "far reaching": (
        roitest.Stationary(FAR_REACHING),
        np.kron(np.eye(2), toeplitz(FAR_REACHING, SPACE)),
    ),
    "independent": (roitest.Stationary([[4.0]]), 4 * np.eye(48)),
    "separable": (
        roitest.Separable(FACTORS, scale=SCALE, channels=CHANNELS),
        np.kron(CHANNELS, np.kron(*FACTORS) * SCALED),
    ),
}


class Given:
    """Stands for a generator, and hands out one vector of a fixed orthonormal basis."""

    def __init__(self, index):
        self.index = index

    def standard_normal(self, shape):
        self.size = int(np.prod(shape))
        return np.eye(self.size)[self.index].reshape(shape)


@pytest.mark.parametrize("name", FORMS)
def test_products_and_draws_have_the_matrix(name):
    model, matrix = FORMS[name]
    shape = (2, *SPACE)
    model = pickle.loads(pickle.dumps(model)).for_image(shape)
    assert repr(model) == repr(FORMS[name][0])
    columns = [model.times(unit.reshape(shape)).ravel() for unit in np.eye(48)]
    assert np.allclose(columns, matrix, atol=1e-12)
    model.draw(probe := Given(0), shape)
    root = np.array([model.draw(Given(i), shape).ravel() for i in range(probe.size)])
    assert np.allclose(root.T @ root, matrix, atol=1e-5)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_matrix_follows_the_users_order_of_channels(axis):
    net = Net((1, 2, *SPACE))
    proto = net.model(net.conv(net.op("Relu", net.conv("image", 2, 3)), 3, 1))
    image, scores = noise(0, (2, *SPACE)), runtime(proto)
    order = np.moveaxis(np.arange(48).reshape(image.shape), 0, axis).ravel()
    level = float(np.median(scores(image)))
    result = roitest.region_test(
        proto,
        np.moveaxis(image, 0, axis),
        covariance=MIXED[np.ix_(order, order)],
        select=roitest.Threshold(level),
        method="exact",
    )
    region = result.region
    eta = np.tile((region / region.sum() - ~region / (~region).sum()).ravel(), 2) / 2
    assert result.standard_error**2 == pytest.approx(eta @ MIXED @ eta)
    b = (MIXED @ eta / (eta @ MIXED @ eta)).reshape(image.shape)
    a = image - b * result.statistic
    assert_matches_grid(result, a, b, lambda x: np.array_equal(scores(x)[0, 0] > level, region))


def test_a_matrix_that_was_changed_in_place_is_read_again():
    matrix, options = np.eye(64), {"method": "split", "gamma": 1e-6}
    errors = []
    for _ in range(2):
        result = roitest.region_test(lambda x: x > 0, noise(0), covariance=matrix, **options)
        errors.append(result.standard_error)
        matrix *= 4
    assert errors[1] == pytest.approx(2 * errors[0])


def test_structured_forms_need_memory_in_proportion_to_the_image():
    image, side = noise(0, (128, 128)), sparse.diags([0.2, 1, 0.2], [-1, 0, 1], (128, 128))
    matrix = sparse.kron(side, side, format="csr")
    forms = [matrix, LinearOperator(matrix.shape, matrix.dot), roitest.Stationary(SKEWED)]
    for covariance in [*forms, roitest.Separable([side.toarray()] * 2)]:
        tracemalloc.start()
        result = roitest.region_test(lambda x: x > 1, image, covariance=covariance, method="split")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert result.status == "ok"
        assert peak < 100 * image.nbytes


def test_a_draw_from_a_nearly_singular_operator_is_the_square_root():
    variances = np.exp(-(np.linspace(0, 6, 3000) ** 2)) + 1e-12
    white = noise(0, 3000)
    drawn = root_times(lambda vector: variances * vector, white)
    assert np.linalg.norm(drawn - np.sqrt(variances) * white) < 1e-3 * np.linalg.norm(drawn)


def test_a_draw_that_does_not_settle_is_refused(monkeypatch):
    monkeypatch.setattr("roitest.stats.lanczos.ROOT_STEPS", (10, 20))
    model = roitest.Covariance(sparse.diags(np.geomspace(1e-6, 1, 500)))
    with pytest.raises(roitest.NoiseError, match="diagonal"):
        model.draw(np.random.default_rng(0), (1, 500))


def one_bad_direction(value):
    direction = noise(1).ravel() / np.linalg.norm(noise(1))
    return np.eye(64) + (value - 1) * np.outer(direction, direction)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array, aslinearoperator])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (one_bad_direction(-1e-3), "not positive definite"),
        (np.diag(np.arange(64.0)), "not positive definite"),
        (np.ones((64, 64)), "not positive definite"),
        (np.zeros((64, 64)), "not positive definite"),
        (np.eye(64) + 0.1 * np.eye(64, k=1), "not symmetric"),
        (np.eye(64) * np.nan, "finite"),
        (np.eye(64) * 1j, "real"),
        (np.eye(8), "8 × 8"),
        (np.ones((64, 3)), "square"),
    ],
)
def test_bad_matrices(form, matrix, message):
    with pytest.raises(roitest.NoiseError, match=message):
        roitest.region_test(blob_detector("Sigmoid"), np.zeros((8, 8)), covariance=form(matrix))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: roitest.Stationary(np.ones((3, 3))), "not positive definite"),
        (lambda: roitest.Stationary([[0.7, 1, 0.7]]), "not positive definite"),
        (lambda: roitest.Stationary([[0.1, 1, 0.2]]), "not symmetric"),
        (lambda: roitest.Stationary(np.eye(2)), "odd"),
        (lambda: roitest.Stationary([0.1, 1, 0.1]), "1 axes"),
        (lambda: roitest.Stationary(SKEWED, scale=SCALE), "scale has shape"),
        (lambda: roitest.Stationary(SKEWED, channels=CHANNELS), "2 channels"),
        (lambda: roitest.Stationary(SKEWED, channels=[[1, 2], [2, 1]]), "not positive definite"),
        (lambda: roitest.Separable(FACTORS), "sizes"),
        (lambda: roitest.Separable([np.eye(8), -np.eye(8)]), "Factor 1 is not positive"),
        (lambda: 2.0, "sigma"),
        (lambda: "noise.npz", "numbers"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(roitest.NoiseError, match=message):
        roitest.region_test(blob_detector("Sigmoid"), noise(0), covariance=build())


def test_sigma_and_covariance_exclude_each_other():
    with pytest.raises(roitest.NoiseError, match="exactly one"):
        roitest.region_test(blob_detector("Sigmoid"), noise(0), sigma=1, covariance=np.eye(64))


def blurred(seed, count, width, side=48):
    """Noise of standard deviation 3."""
    samples = ndimage.gaussian_filter(noise(seed, (count, side, side)), (0, *width), mode="wrap")
    return 3 * samples / samples.std()


def disc_variance(model, side=48):
    disc = np.hypot(*np.mgrid[:side, :side] - side / 2) < 6
    eta = (disc / disc.sum() - ~disc / (~disc).sum())[None]
    return np.vdot(eta, model.times(eta))


ANATOMY = 50 * ndimage.gaussian_filter(noise(9, (48, 48)), 2)


@pytest.mark.parametrize("width", [(0.3, 0.3), (1.0, 1.0), (0.6, 2.0)])
@pytest.mark.parametrize("source", ["clear", "aligned", "repeats"])
def test_a_fit_gives_a_regions_variance(width, source):
    scans = blurred(0, 60, width) + 20 * noise(1, (60, 1, 1)) + (source != "clear") * ANATOMY
    options = {
        "aligned": {"aligned": True},
        "repeats": {"repeats": blurred(2, 60, width) + ANATOMY},
    }
    fitted = roitest.fit_noise(scans, **options.get(source, {}))
    assert fitted.variance == pytest.approx(9, rel=0.05)
    assert disc_variance(fitted) == pytest.approx(
        disc_variance(roitest.Stationary.smoothed(3, width)), rel=0.1
    )


def single_images(width, count, side=32):
    """Of variance 9, cut from larger fields so that they do not wrap around."""
    return blurred(3, count, (width, width), 2 * side)[:, :side, :side]


@pytest.mark.parametrize("width", [0.5, 1.0, 2.0, 3.0])
def test_fits_of_single_small_images_are_not_biased_low(width):
    fits = [roitest.fit_noise([image]) for image in single_images(width, 100)]
    assert min(fitted.kernel.size for fitted in fits) > 1
    assert np.mean([disc_variance(fitted, 32) for fitted in fits]) == pytest.approx(
        disc_variance(roitest.Stationary.smoothed(3, width), 32), rel=0.12
    )


def test_a_correlation_across_the_whole_image_is_not_taken_for_none():
    mask = np.hypot(*np.mgrid[:64, :64] - 32) < 28
    for image in single_images(12.0, 5, 64):
        kernel = roitest.fit_noise([image], mask=mask).kernel
        rows, columns = np.array(kernel.shape) // 2
        assert kernel[rows, columns + 1] > 0.9 * kernel[rows, columns]


def test_a_weak_but_wide_correlation_is_found():
    images = noise(0, (50, 32, 32)) + 0.12 * single_images(2.0, 50)
    assert np.mean([roitest.fit_noise([image]).kernel.size > 1 for image in images]) > 0.9


def test_white_noise_stays_independent_and_short_correlations_short():
    for shape, axis in (((32, 32), None), ((12, 12, 12), None), ((3, 32, 32), 0)):
        fits = [roitest.fit_noise([x], channel_axis=axis) for x in noise(0, (100, *shape))]
        assert sum(fitted.kernel.size > 1 for fitted in fits) <= 1
    copies = [np.stack([image] * 3) for image in noise(1, (50, 32, 32))]
    assert all(roitest.fit_noise([x], channel_axis=0).kernel.size == 1 for x in copies)
    white = noise(2, (50, 64, 65))
    shapes = [roitest.fit_noise([x]).kernel.shape for x in white[..., 1:] + white[..., :-1]]
    assert np.median(shapes, axis=0)[1] == 13  # a width of 2, the least for a correlation


def test_a_fit_ignores_blank_and_masked_pixels():
    scans, mask = 3 * noise(0, (8, 48, 48)), np.ones((48, 48), bool)
    scans[:, :20], scans[:, 40:], mask[40:] = 0, 99 * scans[:, 40:], False
    for masks in (mask, [mask] * 8, np.stack([mask] * 8)):
        assert roitest.fit_noise(scans, mask=masks).kernel == pytest.approx(9, rel=0.05)


def test_a_fit_with_a_map_and_channels():
    sigma = np.linspace(1, 3, 32) * np.ones((32, 1))
    scans = (noise(0, (100, 32, 32, 2)) @ np.linalg.cholesky(CHANNELS).T) * sigma[..., None]
    fitted = roitest.fit_noise(scans, sigma_map=True, channel_axis=-1)
    pixel = np.zeros((2, 32, 32))
    for column in (3, 16, 28):
        pixel[:], pixel[1, 9, column] = 0, 1
        expected = CHANNELS[1] * sigma[9, column] ** 2
        assert fitted.times(pixel)[:, 9, column] == pytest.approx(expected, rel=0.2)
    with pytest.raises(roitest.ImageError, match="channel_axis"):
        roitest.fit_noise(scans)


@pytest.mark.parametrize(
    ("scans", "options", "message"),
    [
        ([], {}, "Too few scans"),
        ([np.zeros((32, 32))], {}, "too few"),
        ([ANATOMY, ANATOMY], {"aligned": True}, "no noise"),
        ([ANATOMY, ANATOMY[:40]], {"aligned": True}, "Scan 2 has shape"),
        ([ANATOMY], {"repeats": [ANATOMY]}, "itself"),
        ([ANATOMY], {"repeats": []}, "0 repeats"),
        ([ANATOMY * np.nan], {}, "Scan 1 must be"),
        ([ANATOMY], {"max_lag": -1}, "max_lag"),
        (ANATOMY[0], {}, "list"),
    ],
)
def test_bad_fits(scans, options, message):
    with pytest.raises(roitest.RoitestError, match=message):
        roitest.fit_noise(scans, **options)


def test_an_estimate_from_the_image_is_robust_and_labelled():
    image = 3 * noise(0, (64, 64))
    image[20:40, 20:40] += 500
    assert robust_sigma(image[None] + np.linspace(0, 300, 64), None) == pytest.approx(3, rel=0.05)
    options = {"method": "split", "gamma": 1e-6}
    known, estimated = (
        roitest.region_test(lambda x: x > 400, image, sigma=sigma, **options)
        for sigma in (3, "estimate")
    )
    assert estimated.standard_error == pytest.approx(known.standard_error, rel=0.05)
    assert (known.approximate, estimated.approximate) == (False, True)
    assert "Approximate" in estimated.notes[0]
    image[:, 40:] = 0
    padded = roitest.region_test(lambda x: x > 400, image, sigma="estimate", **options)
    assert padded.standard_error == pytest.approx(3e6 * (1 / 400 + 1 / 2160) ** 0.5, rel=0.05)
    with pytest.raises(roitest.NoiseError, match="flat"):
        robust_sigma(image[None], None)


@pytest.mark.parametrize("name", ["stationary", "separable"])
def test_a_saved_model_comes_back_and_is_not_overwritten(tmp_path, name):
    model, path = FORMS[name][0], tmp_path / "scanner.noise"
    roitest.save_noise(model, path)
    with pytest.raises(roitest.OptionError, match="exists"):
        roitest.save_noise(FORMS["independent"][0], path)
    assert repr(roitest.load_noise(path)) == repr(model)
    roitest.save_noise(FORMS["independent"][0], path, overwrite=True)
    assert roitest.load_noise(path).variance == 4
    assert list(tmp_path.iterdir()) == [path]


def test_a_stored_model_of_version_1():
    model = roitest.load_noise(Path(__file__).parent / "data" / "noise-version-1.npz")
    assert repr(model) == repr(FORMS["stationary"][0])


def test_matrices_load_and_other_files_are_refused(tmp_path):
    np.save(tmp_path / "dense.npy", BANDED)
    sparse.save_npz(tmp_path / "sparse.npz", sparse.dia_array(BANDED))
    for name in ("dense.npy", "sparse.npz"):
        product = roitest.load_noise(tmp_path / name).times(np.ones((1, *SPACE)))
        assert product.ravel() == pytest.approx(BANDED.sum(axis=1))
    np.savez(tmp_path / "later.npz", roitest_noise_version=2, kernel=SKEWED)
    np.savez(tmp_path / "objects.npz", roitest_noise_version=1, kernel=np.array([{}]))
    np.savez(tmp_path / "other.npz", image=BANDED)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "later.npz").read_bytes()[:-30])
    (tmp_path / "pickled.npy").write_bytes(pickle.dumps(BANDED))
    for name in ("later.npz", "objects.npz", "other.npz", "cut.npz", "pickled.npy", "missing"):
        with pytest.raises(roitest.NoiseError, match=name):
            roitest.load_noise(tmp_path / name)
