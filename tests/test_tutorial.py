"""Every command of docs/tutorial.md runs, on synthetic heads laid out as the real download is."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import roitest
from roitest.cli.main import main

ROOT = Path(__file__).parents[1]


def write_stand_in(folder, side=48):
    """Every other slice has a bright disc in its FLAIR channel."""
    rng, places = np.random.default_rng(0), np.indices((side, side))

    def disc(centre, radius):
        return np.hypot(*(places - np.reshape(centre, (2, 1, 1)))) < radius

    for patient in (f"TCGA_XX_{number:04}_20000101" for number in range(12)):
        (folder / patient).mkdir(parents=True)
        for number in range(8):
            tumour = disc(rng.uniform(18, 30, 2), 7) & (number % 2 == 1)
            channels = disc([side / 2] * 2, 22) * rng.normal(80, 20, (3, side, side))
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
            monkeypatch.setattr(sys, "argv", words[1:])
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
        else:
            monkeypatch.setattr(sys, "argv", words)
            with pytest.raises(SystemExit, match=r"^0$"):
                main()

    assert names["result"].pvalue == names["table"].pvalue.min()
    assert Path("best.png").exists()
    rows = roitest.load_cohort("split").rows
    assert all(row["holm_pvalue"] < 0.05 for row in rows[1::2])
    for row in roitest.load_cohort("exact").rows:
        region = tifffile.imread(Path("exact", row["region_file"]))
        truth = tifffile.imread(Path("data/tumours", Path(row["image"]).name))
        assert np.count_nonzero(region != truth) < 15
