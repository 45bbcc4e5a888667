"""Each kind of bad input gets its own error, and none is mistaken for an empty region."""

import math

import numpy as np
import onnx
import pytest
from networks import Net, blob_detector, noise, small_unet

import roitest
from roitest import demo
from roitest.frontend.registry import OPERATORS

ZERO = roitest.Threshold(0.0)


@pytest.fixture(scope="module")
def model():
    return roitest.load_model(small_unet())


def spoiled(value):
    image = noise(0)
    image[2, 3] = value
    return image


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (spoiled(np.nan), r"1 NaN value.*\(2, 3\)"),
        (spoiled(-np.inf), "1 infinite value"),
        (np.zeros((3, 1, 8, 8)), "batch of 3"),
        (np.zeros((5, 8, 8)), "batch of 5"),
        (np.zeros((8, 8, 3)), "3 channels"),
        (np.zeros((1, 3, 8, 8)), "3 channels"),
        (np.zeros(8), r"shape \(8,\)"),
        (noise(0, (7, 9)), "(?s)Concat.*divisible"),
        (np.zeros((0, 8)), "empty"),
        (noise(0) * 1j, "real numbers"),
        ("scan.npy", "real numbers"),
        ([[1, 2], [3]], "rectangular"),
        (np.ma.masked_greater(noise(0), 0), "masked array"),
    ],
)
@pytest.mark.parametrize("method", ["hybrid", "exact"])
def test_bad_images(model, image, message, method):
    with pytest.raises(roitest.ImageError, match=message):
        roitest.region_test(model, image, sigma=1, select=ZERO, method=method)


@pytest.mark.parametrize(
    "sigma", [0, -1.0, math.nan, math.inf, "1", None, spoiled(0) ** 2, np.ones((4, 4)), True]
)
def test_bad_sigma(model, sigma):
    with pytest.raises(roitest.NoiseError, match="sigma"):
        roitest.region_test(model, noise(0), sigma=sigma, select=ZERO)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "method"),
        ({"alternative": "both"}, "alternative"),
        ({"rtol": -1}, "rtol"),
        ({"atol": math.nan}, "atol"),
        ({"time_limit": -2}, "time_limit"),
        ({"select": 0.5}, "Threshold"),
        ({"select": None}, "does not end in a sigmoid"),
        ({"mask": np.ones((4, 4))}, "mask has shape"),
        ({"mask": np.zeros((8, 8))}, "no pixel"),
        ({"mask": noise(0)}, "boolean"),
    ],
)
def test_bad_options(model, options, message):
    with pytest.raises(roitest.RoitestError, match=message):
        roitest.region_test(model, noise(0), **{"sigma": 1, "select": ZERO} | options)


@pytest.mark.parametrize(("threshold", "size"), [(1e9, 0), (-1e9, 64)])
def test_an_empty_or_full_region_is_a_status(model, threshold, size):
    result = roitest.region_test(model, noise(0), sigma=1, select=roitest.Threshold(threshold))
    assert (result.status, result.region_size) == ("no_region", size)
    assert math.isnan(result.pvalue)
    assert math.isnan(result.naive_pvalue)


def test_spare_axes_and_types_change_nothing():
    model, image = roitest.load_model(blob_detector("Sigmoid")), noise(3).astype(np.float32)
    forms = [
        image,
        image[None],
        image[None, None],
        image[..., None],
        np.asfortranarray(image),
        image.tolist(),
    ]
    results = [roitest.region_test(model, form, sigma=1) for form in forms]
    assert len({result.pvalue for result in results}) == 1
    assert results[0].status == "ok"


@pytest.mark.parametrize("keep", [0, 0.01, 0.5, 0.99])
def test_a_cut_off_model(tmp_path, keep):
    data, path = small_unet().SerializeToString(), tmp_path / "model.onnx"
    path.write_bytes(data[: int(keep * len(data))])
    with pytest.raises(roitest.ModelError, match=r"model\.onnx.*cut off"):
        roitest.load_model(path)


def test_a_missing_or_foreign_model(tmp_path):
    with pytest.raises(roitest.ModelError, match="No such file"):
        roitest.load_model(tmp_path / "none.onnx")
    with pytest.raises(roitest.ModelError, match="not int"):
        roitest.load_model(3)


def test_one_message_lists_every_unsupported_node():
    net = Net()
    x = net.op("Sin", net.op("Floor", "image", out="steps"), out="wave")
    x = net.op("Conv", x, x, out="dynamic")
    proto = net.model(net.op("Add", x, net.op("Cos", 1.0)))
    with pytest.raises(roitest.UnsupportedModelError) as error:
        roitest.load_model(proto, strict=True)
    assert all(
        word in str(error.value)
        for word in ("3 node", "Floor 'steps'", "Sin 'wave'", "Conv 'dynamic'")
    )


def test_a_wrong_lowering_is_caught_by_onnxruntime(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Relu", OPERATORS["Abs"])
    for image in (noise(0), np.zeros((8, 8))):
        with pytest.raises(roitest.ModelMismatchError):
            roitest.region_test(small_unet(), image, sigma=1, select=ZERO, method="exact")
    default = roitest.region_test(small_unet(), noise(0), sigma=1, select=roitest.Threshold(0.5))
    assert default.search == "lattice"


def test_external_weights_come_only_from_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    path = folder / "net.onnx"
    onnx.save(
        small_unet(), path, save_as_external_data=True, location="weights", size_threshold=100
    )
    assert np.array_equal(
        roitest.load_model(path)(noise(0)), roitest.load_model(small_unet())(noise(0))
    )
    (folder / "weights").rename(tmp_path / "weights")
    with pytest.raises(roitest.ModelError, match="weights"):
        roitest.load_model(path)
    for location in ("../weights", str(tmp_path / "weights"), "link"):
        proto = onnx.load(path, load_external_data=False)
        for tensor in proto.graph.initializer:
            for entry in tensor.external_data:
                entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(proto.SerializeToString())
        if location == "link":
            (folder / "link").symlink_to(tmp_path / "weights")
        with pytest.raises(roitest.ModelError, match="weights"):
            roitest.load_model(path)


def test_a_channel_that_a_grey_scan_lacks_is_refused(tmp_path):
    np.save(path := tmp_path / "grey.npy", demo.lesion_image())
    np.save(sigma := tmp_path / "sigma.npy", np.ones((32, 32)))
    for source in (demo.NETWORK, lambda image: image > 2):
        with pytest.raises(roitest.RoitestError, match="no channel 5: it is grey"):
            roitest.cohort_test(source, path, sigma=1, channel=5)
    np.save(path, np.stack([demo.noise_image(), demo.lesion_image()]))
    assert roitest.cohort_test(demo.NETWORK, path, sigma=sigma, channel=1).counts["ok"] == 1
