"""The experiments run without the shared material, and their own walk agrees with the library."""

import importlib
import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import roitest

pytest.importorskip("torch")


@pytest.fixture
def command(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["experiments", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            importlib.import_module("experiments.__main__").main()
        return stop.value.code

    return run


def test_a_quick_run_stores_and_draws_and_skips_what_it_cannot_read(command, tmp_path, capsys):
    assert command("paper-disc", "paper-power", "--quick", "--cache", tmp_path) == 2
    assert "Skipped paper-disc. Give --shared" in capsys.readouterr().err
    power = json.loads((tmp_path / "quick/paper-power.json").read_text())["256 pixels, greater"]
    assert power["split"][-1]["low"] > power["over"][0]["high"]

    picture = tmp_path / "quick/paper-power.png"
    picture.unlink()
    assert command("paper-power", "--quick", "--cache", tmp_path, "--draw-only") == 0
    with Image.open(picture) as drawn:
        assert drawn.width == 1000

    walk = importlib.import_module("experiments.synthetic.homotopy").walk
    model = roitest.load_model(next(tmp_path.glob("paper-8-*.onnx")))
    rng = np.random.default_rng(0)
    for _ in range(10):
        image = np.pad(np.full((4, 4), 2.0), 2) + rng.standard_normal((8, 8))
        result = roitest.region_test(
            model, image, sigma=1.0, select=roitest.Threshold(0.0), method="exact"
        )
        z = result.statistic + np.linspace(-2, 2, 1000)
        walked = covers(walk(model, image).truncation, z)
        assert walked.any()
        is_decided = ~covers(result.undecided, z)
        assert np.array_equal(walked[is_decided], covers(result.truncation, z)[is_decided])


def test_refusals_are_counted_and_never_bias_a_rate_unseen(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    rates, draws = importlib.import_module("experiments.rates"), itertools.count()

    def run(rng):
        if next(draws) % 4 == 0:
            raise roitest.NoiseError("contradicted")
        return SimpleNamespace(pvalue=0.5)

    kept, refused = rates.with_regions_and_refusals(run, 100, seed=0)
    assert (len(kept), refused["value"]) == (75, 0.25)
    with pytest.raises(RuntimeError, match="25% of the images were refused"):
        rates.with_regions(run, 100, seed=0)


def covers(intervals, points):
    return ((intervals[:, :1] <= points) & (points <= intervals[:, 1:])).any(0)
