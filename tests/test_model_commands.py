"""`roitest inspect` and `roitest demo`, and the options for models and selections."""

import json
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from networks import Net, classifier, noise, small_unet
from typer.testing import CliRunner

import roitest
from roitest import Attention, ClassActivationMap, Output, ReconstructionError
from roitest.cli.main import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def saved(folder, proto):
    onnx.save(proto, folder / "model.onnx")
    np.save(folder / "image.npy", noise(0))
    return folder / "model.onnx", folder / "image.npy"


def three_classes():
    net = Net(seed=3)
    return net.model(net.conv("image", 1, 3))


def two_inputs():
    net = Net((1, 1, 4, 4))
    net.inputs["gain"] = (1,)
    return net.model(net.op("Floor", net.op("Mul", net.conv("image", 1, 1), "gain", out="scores")))


@pytest.mark.parametrize(
    ("proto", "options", "select", "loading"),
    [
        (
            small_unet(),
            "--top-k 5 --gaussian 1 --box 2",
            roitest.TopK(5, Output().gaussian(1).box(2)),
            {},
        ),
        (
            small_unet(),
            "--top-share 0.2 --attention low --class 1",
            roitest.TopShare(0.2, Attention("low", 1)),
            {},
        ),
        (
            small_unet(),
            "--top-k 9 --anomaly squared --mean 1 --std 2",
            roitest.TopK(9, ReconstructionError("squared")),
            {"scaling": roitest.FixedScaling(1, 2)},
        ),
        (
            small_unet(),
            "--top-k 9 --scale zscore",
            roitest.TopK(9),
            {"scaling": roitest.ZScoreScaling()},
        ),
        (small_unet(activation="Tanh"), "--top-k 9 --pieces 5", roitest.TopK(9), {"pieces": 5}),
        (
            classifier(3)[0],
            "--min-max-threshold 0.5 --cam --interpolation nearest",
            roitest.MinMaxThreshold(0.5, ClassActivationMap(None, "nearest")),
            {},
        ),
        (three_classes(), "--argmax --class 2", roitest.Argmax(2), {}),
        (three_classes(), "--threshold 1 --class 1", roitest.Threshold(1, Output(channel=1)), {}),
        (
            two_inputs(),
            "--threshold 1 --fix gain=-2 --output scores --input-shape 1,1,0,0",
            roitest.Threshold(1),
            {"fixed_inputs": {"gain": -2}, "output": "scores", "input_shape": (1, 1, None, None)},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_give_what_python_gives(tmp_path, proto, options, select, loading):
    row = json.loads(run("test", *saved(tmp_path, proto), "--sigma", 1, "--json", *options.split()))
    expected = roitest.region_test(
        roitest.load_model(proto, **loading), noise(0), sigma=1, select=select
    )
    assert (row["status"], row["pvalue"]) == ("ok", pytest.approx(expected.pvalue))


@pytest.mark.parametrize(
    "options",
    [
        "--threshold 0 --top-k 3",
        "--cam",
        "--argmax --box 3",
        "--top-k 3 --cam --attention low",
        "--top-k 3 --rectify",
        "--top-k 3 --scale zscore --std 2",
        "--top-k 3 --fix gain",
    ],
)
def test_options_that_conflict_are_refused(tmp_path, options):
    with pytest.raises(roitest.OptionError, match="--"):
        run("test", *saved(tmp_path, small_unet()), "--sigma", 1, *options.split())


def test_inspect(tmp_path):
    path, _ = saved(tmp_path, two_inputs())
    found = json.loads(run("inspect", path, "--json"))
    assert [(t["name"], t["shape"]) for t in found["inputs"]] == [
        ("image", [1, 1, 4, 4]),
        ("gain", [1]),
    ]
    assert [tensor["name"] for tensor in found["maps"]] == ["conv0", "scores"]
    assert found["unsupported"] == ["Floor 'floor2': this operator has no rule"]
    assert "1 × 1 × 4 × 4" in run("inspect", path)
    pooled = roitest.inspect_model(classifier(3)[0])
    assert pooled.maps[-1].name == "features"


def test_the_demo_fools_only_the_naive_test():
    rows = re.findall(r"(\S+) +(\S+) +(real|no evidence)\n", run("demo"))
    assert [verdict for _, _, verdict in rows] == ["no evidence", "real"] * 3
    assert all(float(ordinary) < 0.05 for ordinary, _, _ in rows)


def endless_job():
    """Its search takes many minutes."""
    net = Net(seed=1)
    x = net.conv("image", 1, 16)
    for _ in range(14):
        x = net.conv(net.op("Tanh", x), 16, 16)
    model, image = roitest.load_model(net.model(net.conv(x, 16, 1))), noise(0, (32, 32))
    model(image)
    return model, image, {"sigma": 1, "select": roitest.TopK(100), "method": "exact"}


def test_ctrl_c_ends_a_search_and_leaves_the_model_usable():
    model, image, options = endless_job()
    expected = model(image)
    threading.Timer(1.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        roitest.region_test(model, image, progress=True, **options)
    assert np.array_equal(model(image), expected)


def test_long_work_shows_a_bar(capsys, monkeypatch):
    monkeypatch.setattr("roitest.inference.watch.BAR_DELAY", -1)
    roitest.region_test(small_unet(), noise(0), sigma=1, select=roitest.TopK(5), progress=True)
    assert "Searching" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_jobs_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    def wide(net):
        return net.conv("image", 1, 4096, size=1)

    def inflated(net):
        return net.op("Resize", "image", "", [1.0, 1.0, 4000.0, 4000.0])

    def constant(net):
        return net.op("Add", "image", net.op("ReduceMean", net.op("ConstantOfShape", [10**6] * 2)))

    def all_pairs(net):
        return net.op(
            "MatMul", net.op("Reshape", "image", [-1, 1]), net.op("Reshape", "image", [1, -1])
        )

    def broadcast(net):
        return net.op(
            "Add", net.op("Reshape", "image", [-1, 1]), net.op("Reshape", "image", [1, -1])
        )

    for build in (wide, inflated, constant, all_pairs, broadcast):
        net = Net()
        onnx.save(net.model(build(net)), tmp_path / f"{build.__name__}.onnx")
    script = """
import pathlib, resource, numpy, roitest
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
for path in pathlib.Path().glob("*.onnx"):
    try:
        roitest.load_model(path)(numpy.ones((512, 512)))
    except roitest.LimitError:
        print(path.stem)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert len(done.stdout.split()) == 5, done.stderr


def test_swapped_arguments_are_named(tmp_path):
    with pytest.raises(roitest.OptionError, match="model comes first"):
        run("test", *saved(tmp_path, small_unet())[::-1], "--sigma", 1)


def test_split_says_when_its_noise_erased_the_region(tmp_path):
    net = Net()
    files = saved(tmp_path, net.model(net.op("Neg", net.op("Abs", "image"))))
    printed = run(
        "test", *files, "--sigma", 1, "--threshold", -0.5, "--method", "split", "--gamma", 1e6
    )
    assert "no region" in printed
    assert "--gamma" in printed
