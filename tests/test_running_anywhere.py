"""Other systems, odd file systems, and reruns."""

import contextlib
import errno
import json
import logging
import ntpath
import os
import sqlite3
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from cohorts import COMMAND, ENVIRONMENT, MODEL, outputs, write_scans

import roitest
from roitest import OptionError, demo
from roitest.cohort.store import open_store
from roitest.inference.analysis import Analysis
from roitest.io import formats
from roitest.io.region_names import RegionNames
from roitest.parallel import pools

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses links, locks or permissions")


@pytest.fixture(autouse=True)
def _scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scans(tmp_path / "scans", 3)


def run(out="out", **keywords):
    return roitest.cohort_test(
        MODEL, "scans", sigma=1, method="exact", out=out, workers=0, **keywords
    )


def test_names_as_long_as_can_be():
    for name in ("a" * 251 + ".npy", "é" * 125 + "1.npz", "é" * 125 + "2.npz"):
        with open(Path("scans", name), "wb") as file:
            (np.save if name.endswith("npy") else np.savez)(file, demo.lesion_image())
    files = [row["region_file"] for row in run().rows]
    assert len(set(files)) == 6
    assert all(np.load(Path("out", file)).shape == (32, 32) for file in files)


def test_scans_on_several_drives():
    places = [r"C:\data\a.npy", r"D:\data\a.npy", r"\\server\share\a.npy"]
    names = RegionNames(places, ntpath)
    assert [names.new(place, formats.NPY) for place in places] == [
        r"C\data\a.npy",
        r"D\data\a.npy",
        r"server\share\a.npy",
    ]
    assert RegionNames(places[:1], ntpath).new(places[0], formats.NPY) == "a.npy"


def test_output_in_a_small_alphabet_and_word_of_a_resumed_run():
    Path("scans/s1.npy").rename("scans/脳.npy")
    run()
    options = ["--sigma", "1", "--method", "exact", "--out", "out", "--workers", "0"]
    done = subprocess.run(
        [*COMMAND, "test", MODEL, "scans", *options],
        env=ENVIRONMENT | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert b"<= 0.05" in done.stdout
    assert rb"\u8133.npy" in done.stdout
    assert b"Resumed from out: 3 of 3 rows" in done.stderr


def test_a_longer_time_limit_retries_only_the_incomplete_rows(monkeypatch, caplog):
    tested = []

    def one_needs_100_seconds(analysis, record, test=Analysis.test):
        tested.append(1)
        is_cut = (
            np.array_equal(record.image, demo.lesion_image(2))
            and (analysis.spec.time_limit or 100) < 100
        )
        spec = replace(analysis.spec, time_limit=0 if is_cut else None)
        return test(Analysis(analysis.source, spec), record)

    monkeypatch.setattr(Analysis, "test", one_needs_100_seconds)
    caplog.set_level(logging.INFO, "roitest")
    for limit, tests, incomplete in (
        (10, 3, 1),
        (10, 0, 1),
        (50, 1, 1),
        (20, 0, 1),
        (None, 1, 0),
        (5, 0, 0),
    ):
        tested.clear()
        caplog.clear()
        cohort = run(time_limit=limit)
        assert (len(tested), cohort.counts["incomplete"]) == (tests, incomplete)
        assert (f"{3 - tests} of 3 rows" in caplog.text) == (tests < 3)
        assert json.loads(Path("out/run.json").read_text())["settings"]["time_limit"] == limit
        assert not any("had_seconds" in row for row in cohort.rows)
    assert run().rows == run("fresh").rows


def test_an_incomplete_row_without_a_limit_of_its_own_had_the_runs():
    assert run(time_limit=0).counts["incomplete"] == 2
    with contextlib.closing(sqlite3.connect("out/progress.sqlite")) as database:
        database.execute("UPDATE rows SET row = json_remove(row, '$.had_seconds')")
        database.commit()
    assert run(time_limit=600).counts["incomplete"] == 0


@posix_only
def test_a_file_system_without_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    run("usual")
    Path("odd ?#%").mkdir()
    # A lock that is held stands for one that cannot be had: SQLite reports both alike.
    with contextlib.closing(sqlite3.connect("odd ?#%/progress.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr("fcntl.lockf", refuse)
        with pytest.warns(UserWarning, match="no locks"):
            run("odd ?#%")
    assert outputs(Path("odd ?#%")) == outputs(Path("usual"))


@posix_only
@pytest.mark.parametrize("locked", ["out", "out/progress.sqlite"])
def test_a_read_only_folder_is_not_taken_for_a_full_disk(locked):
    with tempfile.TemporaryDirectory() as top:  # which another user can reach, unlike tmp_path
        with open_store(Path(top, "out"), "{}", overwrite=False):
            pass
        for path, mode in ((".", 0o777), ("out", 0o777), (locked, 0o555)):
            Path(top, path).chmod(mode)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            with (
                pytest.raises(OptionError, match="Permission denied") as caught,
                open_store(Path(top, "out"), '{"a": 1}', overwrite=False),
            ):
                pass
        finally:
            os.seteuid(user)
    assert "full" not in str(caught.value)


def test_a_workers_standard_input_is_not_its_pipe():
    """On Windows, a thread that waits on standard input makes imports hang."""
    with pools.processes(
        lambda task: os.path.samestat(os.fstat(0), os.stat(os.devnull)), 1
    ) as pool:
        assert list(pool.results([1])) == [True]


def test_a_dead_pipe_as_windows_reports_it(monkeypatch):
    class DeadPipe:
        def write(self, *_):
            raise OSError(errno.EINVAL, "Invalid argument")

        close = flush = write

    def start():
        process = subprocess.Popen([sys.executable, "-c", ""])
        process.stdin = DeadPipe()
        return process

    monkeypatch.setattr(pools, "_start_worker", start)
    with pools.processes(abs, 1) as pool:
        assert "The worker that tested it died" in str(pool.submit(1).result())


@posix_only
def test_linked_weights_get_advice():
    onnx.save(
        onnx.load(MODEL),
        "net.onnx",
        save_as_external_data=True,
        location="weights",
        size_threshold=0,
    )
    Path("weights").rename("blob")
    Path("weights").symlink_to("blob")
    with pytest.raises(roitest.ModelError, match=r"links.*cp -L"):
        roitest.load_model("net.onnx")
