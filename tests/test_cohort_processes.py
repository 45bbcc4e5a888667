"""Workers, clusters, kills and full disks."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import cohorts
import pytest
from cohorts import COMMAND, ENVIRONMENT, MODEL, outputs, write_odd_scan, write_scans

import roitest
from roitest.parallel import pools

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and /proc")


@pytest.fixture(autouse=True)
def _scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_odd_scan(write_scans(tmp_path / "scans", 12) / "s5b.npy")


def run(contrast, out, **keywords):
    return roitest.cohort_test(MODEL, "scans", sigma=1, contrast=contrast, out=out, **keywords)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    try:
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return False


def test_a_kill_or_a_full_disk_at_any_point_loses_nothing(tmp_path):
    (tmp_path / "empty").mkdir()
    script = [sys.executable, Path(__file__).with_name("interruptions.py"), "13"]
    done = subprocess.run(script, cwd="empty", env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    trials = json.loads(done.stdout)
    for name, status in (("kills", -signal.SIGKILL), ("disks", 2)):
        assert {ended for ended, _ in trials[name]} <= {status, 0}
        assert {rows for ended, rows in trials[name] if ended == status} == {0, 1, 2, 3}


def test_a_dead_worker_costs_one_row(monkeypatch, tmp_path):
    monkeypatch.setenv("ONCE", str(tmp_path / "died"))
    cohort = run(cohorts.dies_on_the_odd_scan, "out", workers=2)
    (failed,) = (row for row in cohort.rows if row["status"] == "failed")
    assert "s5b.npy: The worker that tested it died" in failed["error"]
    run(cohorts.dies_on_the_odd_scan, "out", workers=1)
    run(cohorts.dies_on_the_odd_scan, "unbroken", workers=0)
    assert outputs(Path("out")) == outputs(Path("unbroken"))


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_the_command_leaves_no_worker_and_a_rerun_resumes(tmp_path, stop, status):
    (hang := tmp_path / "hang").mkdir()
    options = "--sigma 1 --contrast cohorts:hangs_on_the_odd_scan --out out --workers 2 --json"
    with subprocess.Popen(
        [*COMMAND, "test", MODEL, "scans", *options.split()],
        env=ENVIRONMENT | {"HANG": str(hang)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            printed = [json.loads(command.stdout.readline())["image"] for _ in range(6)]
            wait_for(lambda: any(hang.iterdir()))
        finally:
            os.killpg(command.pid, stop)  # as a terminal does
        # The workers share its standard error, so this returns only once they have all gone.
        assert b"Traceback" not in command.communicate(timeout=120)[1]
    assert command.returncode == status
    assert printed == [f"scans/s{index}.npy" for index in range(6)]
    wait_for(lambda: not is_running(next(hang.iterdir()).name))
    run(cohorts.hangs_on_the_odd_scan, "out", workers=0)
    run(cohorts.hangs_on_the_odd_scan, "unbroken", workers=0)
    assert outputs(Path("out")) == outputs(Path("unbroken"))


def local_cluster(folder, workers, threads):
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=folder / "dask",
        silence_logs=50,
    )


def test_a_dask_cluster_that_loses_a_worker_midway(tmp_path, monkeypatch):
    monkeypatch.setenv("ONCE", str(died := tmp_path / "died"))
    with local_cluster(tmp_path, workers=2, threads=1) as cluster:
        run(cohorts.dies_on_the_odd_scan, "out", scheduler=cluster.scheduler_address)
    assert died.exists()
    run(cohorts.dies_on_the_odd_scan, "unbroken", workers=0)
    assert outputs(Path("out")) == outputs(Path("unbroken"))


def test_on_dask_a_task_that_kills_its_workers_fails_alone(tmp_path):
    import dask

    def work(task):
        time.sleep(0.2)  # so that the other thread has begun its task
        return task or os.kill(os.getpid(), signal.SIGKILL)

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_cluster(tmp_path, workers=1, threads=2) as cluster,
        pools.cluster(work, cluster.scheduler_address) as pool,
    ):
        futures = [pool.submit(task) for task in range(3)]
        guilty, *innocent = (future.result(timeout=120) for future in futures)
    assert "died" in str(guilty)
    assert innocent == [1, 2]
