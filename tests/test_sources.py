"""A model, a module, a function and a saved prediction mark and test the same regions."""

import json
import re
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from networks import Net, noise
from PIL import Image
from scipy import ndimage

import roitest
from roitest import Argmax, MinMaxThreshold, Output, Prediction, Threshold, TopK, TopShare
from roitest.cli.main import main
from roitest.parallel import pools

SHAPE = (12, 16)
KERNELS = noise(0, (3, 1, 3, 3)).astype(np.float32) / 3
IMAGE = noise(1, SHAPE) + np.pad(np.full((4, 5), 1.5), ((3, 5), (4, 7)))


def class_scores(image):
    return np.array([ndimage.correlate(image, each, mode="constant") for (each,) in KERNELS])


def source_of(kind):
    if kind == "model":
        net = Net()
        return net.model(net.op("Conv", "image", KERNELS, pads=[1] * 4))
    if kind == "module":
        torch = pytest.importorskip("torch")
        module = torch.nn.Conv2d(1, 3, 3, padding=1, bias=False)
        module.weight.data = torch.tensor(KERNELS)
        return module
    return {
        "function": class_scores,
        "function with classes last": lambda image: np.moveaxis(class_scores(image), 0, -1),
        "prediction": Prediction(class_scores(IMAGE)),
    }[kind]


def above(scores, rank):
    return scores > np.sort(scores, axis=None)[-rank - 1]


ONE = Output(channel=1)
RULES = {
    "threshold": (Threshold(0.5, ONE), lambda s: s[1] > 0.5),
    "min-max": (MinMaxThreshold(0.7, ONE), lambda s: s[1] - s[1].min() > 0.7 * np.ptp(s[1])),
    "top k": (TopK(9, ONE), lambda s: above(s[1], 9)),
    "top share": (TopShare(0.125, ONE), lambda s: above(s[1], 24)),
    "argmax": (Argmax(2), lambda s: s.argmax(0) == 2),
    "gaussian": (TopK(9, ONE.gaussian(1)), lambda s: above(ndimage.gaussian_filter(s[1], 1), 9)),
    "box": (Threshold(0.2, ONE.box(2)), lambda s: ndimage.uniform_filter(s[1], 2) > 0.2),
}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "kind", ["model", "module", "function", "function with classes last", "prediction"]
)
def test_every_rule_on_every_source(kind, rule):
    select, by_hand = RULES[rule]
    search = "auto" if kind == "prediction" else "lattice"
    found = roitest.region_test(source_of(kind), IMAGE, sigma=1, select=select, search=search)
    plain = roitest.region_test(lambda x: by_hand(class_scores(x)), IMAGE, sigma=1)
    assert found.status == "ok"
    assert np.array_equal(found.region, plain.region)
    assert found.simultaneous_pvalue == plain.simultaneous_pvalue
    if kind == "prediction":
        assert (found.pvalue, found.connected_pvalue) == (found.simultaneous_pvalue, None)
    else:
        assert found.connected_pvalue == pytest.approx(plain.connected_pvalue)


def test_the_reconstruction_error_of_a_function():
    select = TopK(5, roitest.ReconstructionError())
    found = roitest.region_test(
        lambda x: ndimage.median_filter(x, 3), IMAGE, sigma=1, select=select
    )
    assert np.array_equal(found.region, above(abs(ndimage.median_filter(IMAGE, 3) - IMAGE), 5))


def test_a_function_may_change_its_argument_and_reuse_its_result():
    result = np.zeros(SHAPE, bool)

    def careless(image):
        image -= 1.5
        return np.greater(image, 0, out=result)

    ours, theirs = (roitest.region_test(f, IMAGE, sigma=1) for f in (careless, lambda x: x > 1.5))
    assert ours.to_dict() == theirs.to_dict()


def test_a_function_may_return_a_tensor_as_autocast_leaves_it():
    torch = pytest.importorskip("torch")

    def scores(image):
        return torch.tensor(image, requires_grad=True)[None, None].bfloat16()

    found = roitest.region_test(scores, IMAGE, sigma=1, select=TopK(3))
    assert np.array_equal(found.region, above(IMAGE, 3))


def test_touching_labels_are_separate_lesions():
    labels = np.zeros(SHAPE, np.uint16)
    labels[3:7, 4:7], labels[3:7, 7:9], labels[10:, :2] = 700, 3, 3
    for source in (Prediction(labels), lambda image: labels):
        found = roitest.lesion_tests(source, IMAGE, sigma=1)
        assert [lesion.region_size for lesion in found.lesions] == [12, 8, 4]
        expected = IMAGE[labels == 700].mean() - IMAGE[labels == 0].mean()
        assert found.lesions[0].statistic == pytest.approx(expected)
        assert roitest.region_test(source, IMAGE, sigma=1, select=Argmax(3)).region_size == 12


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Prediction(IMAGE), {}, "say how to select"),
        (Prediction(IMAGE[:5] > 0), {}, "each pixel"),
        (Prediction(IMAGE > 0), {"method": "connected"}, "saved prediction"),
        (Prediction("folder"), {}, "read_scan"),
        (IMAGE > 0, {}, "Prediction"),
        (lambda x: 1 / 0, {}, "ZeroDivisionError"),
        (lambda x: x, {"select": TopK(3, roitest.Attention("a"))}, "Only a model"),
        (lambda x: x, {"select": TopK(3, roitest.ClassActivationMap())}, "only a model"),
        (lambda x: x > 0, {"search": "engine"}, "function"),
    ],
)
def test_what_a_source_cannot_do(source, options, message):
    with pytest.raises(roitest.RoitestError, match=message):
        roitest.region_test(source, IMAGE, sigma=1, **options)


PIPELINE = """
from scipy import ndimage

def scores(image):
    return ndimage.uniform_filter(image, 3)

def segment(image):
    return scores(image) > 1.0
"""
SCANS = {
    f"s{i}": noise(i, SHAPE) - 0.5 + i * np.pad(np.ones((4, 6)), ((4, 4), (5, 5))) for i in range(4)
}


def segment(image, level=1.0):
    return ndimage.uniform_filter(image, 3) > level


def saved_pvalues():
    tests = (roitest.region_test(Prediction(segment(x)), x, sigma=1) for x in SCANS.values())
    return [result.to_dict()["pvalue"] for result in tests]


def pvalues(cohort):
    return [row["pvalue"] for row in cohort.rows]


def write(path, array):
    Path(path).parent.mkdir(exist_ok=True)
    if path.endswith(".png"):
        Image.fromarray(array).save(path)
    elif path.endswith(".nii.gz"):
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path)
    else:
        {"tif": tifffile.imwrite, "npy": np.save}[path[-3:]](path, array)


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("lab_pipeline.py").write_text(PIPELINE)
    for name, image in SCANS.items():
        write(f"scans/{name}.npy", image)
        write(f"marked/{name}.png", 255 * segment(image).astype(np.uint8))
    yield
    sys.modules.pop("lab_pipeline", None)


@pytest.fixture
def command(study, monkeypatch, capsys):
    def call(line, code=0):
        monkeypatch.setattr(sys, "argv", ["roitest", *line.split(), "--sigma", "1", "--json"])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return err if code == 2 else list(map(json.loads, out.splitlines()))

    return call


def cohort(source, scans="scans", **keywords):
    return roitest.cohort_test(source, scans, **{"sigma": 1, "workers": 0} | keywords)


@pytest.mark.parametrize(
    ("scan", "prediction", "place"),
    [
        ("a/{}.npy", "b/{}.png", "b"),
        ("a/{}.npy", "a/{}-label.tif", "{folder}/{name}-label.tif"),
        ("a/{}_0000.nii.gz", "b/{}.nii.gz", "b"),
        ("a/{}.tif", "b/{}_cp_masks.png", "b"),
        ("a/{}.v2.tif", "b/{}.v2_cp_masks.tif", "b/*"),
        ("a/{}.tif", "a/{}_cp_masks.png", "a"),
    ],
)
def test_predictions_pair_with_their_scans(study, scan, prediction, place):
    for name, image in SCANS.items():
        write(scan.format(name), image)
        write(prediction.format(name), segment(image).astype(np.uint16))
    assert pvalues(cohort(Prediction(place), "a")) == pytest.approx(saved_pvalues())


def test_a_folder_that_cellpose_has_worked_in(study):
    """It saves no PNG for a scan in which it found nothing."""
    for name, image in SCANS.items():
        write(f"a/{name}.tif", image)
        write(f"a/{name}_seg.npy", np.array({"masks": None}))
        for end in ("_cp_output.png", "_outlines_cp_masks.png", "_flows.tif", "_dP_cp_masks.tif"):
            write(f"a/{name}{end}", np.zeros((5, 5, 3), np.uint8))
        if segment(image).any():
            write(f"a/{name}_cp_masks.png", segment(image).astype(np.uint16))
    found = cohort(Prediction("a"), "a")
    assert [row["image"] for row in found.rows] == [f"a/{name}.tif" for name in SCANS]
    assert pvalues(found) == saved_pvalues()
    assert "no prediction" in found.rows[0]["error"]
    assert found.rows[3]["holm_pvalue"] == pytest.approx(
        4 * found.rows[3]["pvalue"], rel=1e-9, abs=0
    )


def test_the_colours_of_a_prediction_are_not_taken_for_slices(study):
    write("a/s.png", (100 + 10 * noise(0, (*SHAPE, 3))).astype(np.uint8))
    write("b/s.png", np.multiply.outer(IMAGE > 1, [128, 0, 0]).astype(np.uint8))
    with pytest.raises(roitest.ImageError, match="colour picture"):
        cohort(Prediction("b"), "a")


def test_a_changed_prediction_is_tested_again(study, caplog):
    caplog.set_level("INFO")
    before = cohort(Prediction("marked"), out="out")
    write("marked/s3.png", 255 * segment(SCANS["s3"], 2.0).astype(np.uint8))
    after = cohort(Prediction("marked"), out="out")
    assert "3 of 4 rows were kept" in caplog.text
    assert pvalues(before)[:3] == pvalues(after)[:3]
    assert after.rows[3]["region_size"] == segment(SCANS["s3"], 2.0).sum()


def test_a_changed_function_does_not_resume(study):
    settings, calls = {"level": 1.0}, []

    def function(image):
        calls.append(settings["level"])
        return segment(image, settings["level"])

    first = cohort(function, out="out")
    calls.clear()
    assert (cohort(function, out="out"), calls) == (first, [])
    settings["level"] = 2.0
    with pytest.raises(roitest.OptionError, match="overwrite"):
        cohort(function, out="out")
    assert pvalues(cohort(function, out="out", overwrite=True)) != pvalues(first)


def test_functions_and_predictions_on_workers_and_on_dask(study, tmp_path):
    from distributed import LocalCluster

    options = {"lesions": True, "confidence_level": 0.9}
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, protocol="tcp", **local
    ) as cluster:
        for source in (lambda x: ndimage.uniform_filter(x, 3) > 1, Prediction("marked")):
            expected = cohort(source, **options)
            assert expected.counts["ok"] == 2
            assert cohort(source, workers=1, **options) == expected
            address = cluster.scheduler_address
            assert cohort(source, workers=None, scheduler=address, **options) == expected


def test_a_model_on_a_gpu_stays_in_one_process(study, monkeypatch):
    model, options = roitest.load_model(source_of("model")), {"sigma": 1, "select": Argmax(1)}
    model.is_local = True
    monkeypatch.setattr(pools, "processes", None)
    assert roitest.cohort_test(model, "scans", **options).counts["ok"] == 4
    assert roitest.fit_controls(model, [noise(i) for i in range(20)], select=Argmax(1))
    with pytest.warns(UserWarning, match="GPU"):
        assert roitest.calibrate(model, shape=(8, 8), trials=3, workers=2, **options).images == 3


def test_calibrating_functions_and_predictions():
    scans = noise(0, (40, 12, 12))
    marked = Prediction([segment(scan, 0.5) for scan in scans])
    saved = roitest.calibrate(marked, scans, sigma=1)
    assert saved.false_positive_rate.value < 0.05 < 0.4 < saved.naive_false_positive_rate.value
    rerun = roitest.calibrate(lambda x: segment(x, 0.5), scans[:10], sigma=1, heights=[9], radius=3)
    assert rerun.naive_pvalues.tolist() == saved.naive_pvalues[: len(rerun.pvalues)].tolist()
    assert rerun.power[0].overall.value == 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: roitest.calibrate(Prediction([IMAGE > 0]), shape=SHAPE, sigma=1), "simulated"),
        (lambda: roitest.calibrate(Prediction(Path("marked")), [IMAGE], sigma=1), "arrays too"),
        (lambda: roitest.calibrate(Prediction([IMAGE > 0]), [IMAGE] * 2, sigma=1), "2 scans"),
        (lambda: cohort(Prediction([IMAGE > 0] * 4)), "files too"),
    ],
)
def test_predictions_that_do_not_go_with_the_scans(study, attempt, message):
    with pytest.raises(roitest.OptionError, match=message):
        attempt()


@pytest.mark.parametrize("named", ["lab_pipeline:segment", "lab_pipeline.py:scores --threshold 1"])
def test_the_command_takes_a_function(command, named):
    expected = pvalues(cohort(segment))
    assert [row["pvalue"] for row in command(f"test {named} scans --workers 0")] == expected
    assert command(f"test {named} scans/s2.npy")[0]["pvalue"] == expected[2]
    (found,) = command(f"calibrate {named} scans")
    assert found == roitest.calibrate(segment, list(SCANS.values()), sigma=1).to_dict()


def test_the_commands_workers_import_the_function_too(command):
    rows = command("test lab_pipeline:segment scans --workers 1")
    assert [row["pvalue"] for row in rows] == pvalues(cohort(segment))


@pytest.mark.parametrize("named", ["marked", "marked/*", "marked/*.png", "marked/{name}.png"])
def test_the_command_takes_predictions(command, named):
    assert [row["pvalue"] for row in command(f"test {named} scans --workers 0")] == saved_pvalues()
    assert command(f"calibrate {named} scans")[0]["images"] == 4
    assert command("test marked/s2.png scans/s2.npy")[0]["pvalue"] == saved_pvalues()[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lab_pipeline:nothing scans", "no attribute 'nothing'"),
        ("lab_pipeline:ndimage scans", "not module"),
        ("lab_pipeline:segment scans --scale zscore", "no Model options"),
        ("lab_pipeline:segment scans --method exact --workers 0", "default method"),
        ("marked scans --method split", "saved prediction"),
    ],
)
def test_bad_commands(command, line, message):
    assert message in command(f"test {line}", code=2)


def test_the_examples_of_the_manual(study, command):
    text = (Path(__file__).parents[1] / "docs" / "sources.md").read_text("utf-8")
    first, second = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(first + second, names := {})
    assert names["result"].pvalue < 0.05
    Path("lab_pipeline.py").write_text(first)
    Path("marked").rename("predicted")
    for index, line in enumerate(re.findall(r"^roitest (.*)", text, re.MULTILINE)):
        line = line.replace("pipeline", "lab_pipeline").replace("results", f"results{index}")
        if "{name}" in line:
            for name in SCANS:
                Path(f"predicted/{name}.png").rename(f"scans/{name}-label.png")
        assert len(command(line.replace('"', "") + " --workers 0")) == len(SCANS)
