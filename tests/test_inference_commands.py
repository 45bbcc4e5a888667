"""The test's options, `roitest noise` and `roitest calibrate` give what Python gives."""

import json

import numpy as np
import onnx
import pytest
from networks import Net, blob_detector, noise

import roitest
from roitest.cli.main import main

MODEL = roitest.load_model(blob_detector("Sigmoid"))
CLEAR = noise(0, (12, 16, 16))
IMAGE = noise(1, (16, 16)) + np.pad(np.full((5, 5), 2.5), (3, 8))
MASK = noise(2, (16, 16)) > -1.5


def ring_by_hand(region):
    return roitest.Ring(2).weights(region, None, (1, 16, 16))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(blob_detector("Sigmoid"), "net.onnx")
    for name, array in {"x": IMAGE, "a": CLEAR[0], "b": CLEAR[1], "mask": MASK}.items():
        np.save(name, array)
    (tmp_path / "clear").mkdir()
    for index, scan in enumerate(CLEAR):
        np.save(f"clear/p{index // 3}_{index}", scan)

    def command(line, code=0):
        monkeypatch.setattr("sys.argv", ["roitest", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return err if code else out

    return command


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--method connected --ring 2", {"method": "connected", "contrast": roitest.Ring(2)}),
        (f"--contrast {__name__}:ring_by_hand", {"contrast": ring_by_hand}),
        ("--method split --gamma 1 --split-seed 4", {"method": "split", "gamma": 1, "rng": 4}),
        (
            "--reference a.npy --reference b.npy --reference-sigma 2 --ring 3",
            {"contrast": roitest.Reference(CLEAR[:2], contrast=roitest.Ring(3), sigma=2)},
        ),
        (
            "--region-mean --template a.npy --null-value 1",
            {"contrast": roitest.RegionMean(), "template": CLEAR[0], "null_value": 1},
        ),
        ("--decide-at 0.1 --permutations 9", {"alpha": 0.1, "permutations": 9}),
        ("--sigma estimate", {"sigma": "estimate"}),
    ],
)
def test_options(run, options, keywords):
    line = f"test net.onnx x.npy --sigma 1 --confidence 0.9 {options}"
    result = roitest.region_test(MODEL, IMAGE, **{"sigma": 1} | keywords)
    assert json.loads(run(f"{line} --json")) == {"image": "x.npy", **result.to_dict(0.9)}
    assert f"90% interval {result.confidence_interval(0.9)[0]:.4g} to" in run(line)


def test_lesions_are_printed(run):
    results = roitest.lesion_tests(MODEL, IMAGE, sigma=1, min_size=2)
    printed = run("test net.onnx x.npy --sigma 1 --lesions --min-size 2").splitlines()
    assert [line.split()[-1] for line in printed[2:-1]] == [
        f"{p:.4g}" for p in results.adjusted_pvalues
    ]
    assert printed[-1].split(maxsplit=1) == ["noise", results.lesions[0].noise]
    assert "not corrected" in run("test net.onnx x.npy --sigma 1 --lesions --alone")


def test_split_takes_a_refused_model_with_its_options(run):
    net = Net()
    onnx.save(net.model(net.op("Floor", "image")), "steps.onnx")
    line = "test steps.onnx x.npy --sigma 1 --threshold 0.5 --scale zscore"
    assert "default method" in run(f"{line} --method exact", code=2)
    assert "Dice" in run(f"{line} --method split")


def test_a_fitted_model_serves_as_covariance(run):
    assert "12 images" in run("noise clear --mask mask.npy --max-lag 1 --out fit.npz")
    fitted = roitest.fit_noise(CLEAR, mask=MASK, max_lag=1)
    printed = json.loads(run("test net.onnx x.npy --covariance fit.npz --json"))
    assert printed["pvalue"] == roitest.region_test(MODEL, IMAGE, covariance=fitted).pvalue
    assert "exists" in run("noise clear --out fit.npz", code=2)
    assert "is an input" in run("noise a.npy b.npy --out a.npy --overwrite", code=2)


def test_noise_from_slices_repeats_and_aligned_scans(run):
    np.save("first", CLEAR[:6] + IMAGE)
    np.save("second", CLEAR[6:] + IMAGE)
    run("noise first.npy --repeats second.npy --slices 0 --out pairs.npz")
    assert roitest.load_noise("pairs.npz").variance == pytest.approx(1, rel=0.1)
    run("noise first.npy --slices 0 --aligned --save-template mean.npy --out aligned.npz")
    assert roitest.load_noise("aligned.npz").variance == pytest.approx(1, rel=0.1)
    assert np.load("mean.npy") == pytest.approx(IMAGE + CLEAR[:6].mean(axis=0))
    np.save("clear/spoiled", IMAGE * np.nan)
    assert "spoiled.npy" in run("noise clear --out spoiled.npz", code=2)


def test_calibrate_on_clear_scans(run):
    line = r"calibrate net.onnx clear --sigma 1 --mask mask.npy --heights 2 --patient p\d"
    expected = roitest.calibrate(
        MODEL, CLEAR, groups=np.arange(12) // 3, sigma=1, mask=MASK, heights=[2]
    )
    assert json.loads(run(f"{line} --json")) == expected.to_dict()
    assert "12 null images of 4 patients" in run(f"{line} --plot plot.png")
    assert "exists" in run(f"{line} --plot plot.png", code=2)


def test_calibrate_by_simulation(run):
    printed = run("calibrate net.onnx --sigma 1 --true-sigma 2 --shape 8,12 --trials 20 --json")
    expected = roitest.calibrate(MODEL, sigma=1, noise=2, shape=(8, 12), trials=20)
    assert json.loads(printed) == expected.to_dict()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("test net.onnx x.npy --sigma 1 --ring 2 --versus 1", "only one"),
        ("test net.onnx x.npy --sigma 1 --min-size 3", "--lesions"),
        ("test net.onnx x.npy --sigma 1 --reference-sigma 3", "--reference"),
        ("test net.onnx x.npy --sigma 1 --confidence 95", "between 0 and 1"),
        ("test net.onnx x.npy --sigma 1 --contrast nowhere:f", "No module named 'nowhere'"),
        ("test net.onnx x.npy --covariance x.npy", "not symmetric"),
        ("calibrate net.onnx --sigma 1", "--shape"),
        ("calibrate net.onnx --sigma 1 --shape 8.5,8", "whole number"),
        ("calibrate net.onnx clear --sigma 1 --trials 5", "simulation"),
        ("calibrate net.onnx clear --sigma 1 --patient (", "regular expression"),
        ("calibrate net.onnx clear --sigma 1 --patient q", "matches nothing"),
        ("noise clear --out nowhere/fit.npz", "no folder"),
    ],
)
def test_bad_commands(run, line, message):
    assert message in run(line, code=2)
