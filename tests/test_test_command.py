"""`roitest test`: what it prints, writes and exits with."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from cohorts import ENVIRONMENT, MODEL, images, write_scans

import roitest
from roitest import demo
from roitest.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_scans(tmp_path, 3))

    def call(line):
        monkeypatch.setattr(sys, "argv", ["roitest", "test", str(MODEL), *line.split(" ")])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize("indices", [[1], [2, 0, 1]])
def test_json_has_the_results_fields_in_order_and_nothing_is_written(command, indices):
    names = [f"s{index}.npy" for index in indices]
    status, out, _ = command(f"{' '.join(names)} --sigma 1 --threshold 0.5 --json --workers 0")
    expected = [roitest.region_test(MODEL, images(3)[index], sigma=1) for index in indices]
    assert status == 0
    assert list(map(json.loads, out.splitlines())) == [
        {"image": name, **result.to_dict()} for name, result in zip(names, expected, strict=True)
    ]
    assert sorted(os.listdir()) == ["s0.npy", "s1.npy", "s2.npy"]


@pytest.mark.parametrize(
    ("line", "expected", "message"),
    [
        (". --sigma 1 --lesions --confidence 0.9 --out out", 0, "Wrote out/results.csv"),
        ("s1.npy --sigma 1 --lesions", 0, "Holm p"),
        ("s1.npy none\x1b.npy --sigma 1", 1, "none\\x1b.npy: It cannot be read"),
        ("s1.npy s2.npy --sigma 1 --method exact --time-limit 0", 3, "2 incomplete"),
        ("none.npy --sigma 1", 2, "Error: none.npy: It cannot be read"),
        ("none.npy --sigma 1 --out out", 2, "Error: none.npy: It cannot be read"),
        ("none.npy nor.npy --sigma 1", 2, "Error: No scan could be tested"),
        ("*.png --sigma 1", 2, "Error: *.png: There is no scan"),
        (". --sigma -1", 2, "must be positive"),
        (". --sigma one", 2, "neither a number nor a file"),
        (". --sigma 1 --mask masks", 2, "Error: The mask masks does not exist"),
        (". --sigma 1 --out s0.npy", 2, "Error: Cannot write to s0.npy"),
        (". --sigma 1 --scheduler tcp://127.0.0.1:1", 2, "not both"),
    ],
)
def test_exit_codes(command, line, expected, message):
    status, out, err = command(f"{line} --workers 0")
    assert status == expected
    assert (err if expected == 2 else out).count(message) == 1


@pytest.mark.parametrize("extra", ["", " --out out"])
def test_files_that_go_with_a_scan(command, extra):
    sigma, mask = 1 + 0.2 * demo.disc((14, 18), 5), demo.disc((14, 18), 9)
    np.save("s1-sigma.npy", sigma)
    np.save("mask.npy", mask)
    options = "--sigma {name}-sigma.npy --mask mask.npy --reference s2.npy --reference s0.npy"
    _, out, _ = command(f"s1.npy {options} --reference-sigma 2 --ring 3 --json{extra}")
    contrast = roitest.Reference(images(3)[::2], contrast=roitest.Ring(3), sigma=2)
    single = roitest.region_test(MODEL, images(3)[1], sigma=sigma, mask=mask, contrast=contrast)
    assert json.loads(out)["pvalue"] == single.pvalue


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "numba", "onnx"}),
        (
            ["test", str(MODEL), "s1.npy", "--sigma", "1"],
            {"PIL", "distributed", "matplotlib", "nibabel", "pandas", "pydicom", "sqlite3"},
        ),
    ],
)
def test_quick_paths_import_nothing_heavy(tmp_path, arguments, unwanted):
    script = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from roitest.cli.main import main
main()
"""
    line = [sys.executable, "-c", script, *arguments]
    out = subprocess.check_output(line, cwd=write_scans(tmp_path, 2), env=ENVIRONMENT, text=True)
    modules = set(out.splitlines()[-1].split())
    assert "roitest.cli.main" in modules
    assert not unwanted & modules
