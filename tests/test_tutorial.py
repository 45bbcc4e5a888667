"""Every command of docs/tutorial.md runs, on synthetic heads laid out as the real download is."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

from roitest.cli.main import main

ROOT = Path(__file__).parents[1]


def write_stand_in(folder, side=64):
    """Of each patient's six slices, the first two have a bright disc in their FLAIR channel."""
    rng, places = np.random.default_rng(0), np.indices((side, side))

    def disc(centre, radius):
        return np.hypot(*(places - np.reshape(centre, (2, 1, 1)))) < radius

    for patient in (f"TCGA_XX_{number:04}_20000101" for number in range(42)):
        (folder / patient).mkdir(parents=True)
        for number in range(6):
            tumour = disc(rng.uniform(24, 40, 2), 8) & (number < 2)
            channels = disc([side / 2] * 2, 29) * rng.normal(80, 20, (3, side, side))
            channels[1] += 100 * tumour
            pixels = np.moveaxis(channels, 0, -1).clip(0, 255).astype(np.uint8)
            tifffile.imwrite(folder / patient / f"{patient}_{number}.tif", pixels)
            outline = folder / patient / f"{patient}_{number}_mask.tif"
            tifffile.imwrite(outline, tumour * np.uint8(255))


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    write_stand_in(tmp_path / "kaggle_3m")
    text, names = (ROOT / "docs" / "tutorial.md").read_text("utf-8"), {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        words = shlex.split(code.replace("\\\n", ""))
        if words[0] == "python":
            briefly = ["--epochs", "15"] if words[1].endswith("train.py") else []
            monkeypatch.setattr(sys, "argv", words[1:] + briefly)
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
        else:
            monkeypatch.setattr(sys, "argv", words)
            with pytest.raises(SystemExit, match=r"^0$"):
                main()

    table, is_significant = names["table"], names["is_significant"]
    assert (sum(names["has_tumour"]), sum(names["is_clear"]), len(table)) == (42, 42, 126)
    assert is_significant[names["has_tumour"]].all()
    assert is_significant[names["is_clear"]].mean() <= 0.05
    # Of the 21 patients in the study, the tested one is no control.
    assert names["result"].pvalue == table.pvalue.min() == pytest.approx(1 / 21)
    assert Path("strongest.png").exists()
    for row in table[names["has_tumour"]].itertuples():
        region = tifffile.imread(Path("results", row.region_file)) > 0
        truth = tifffile.imread(Path("data/tumours", Path(row.image).name)) > 0
        assert np.count_nonzero(region != truth) < truth.sum()
