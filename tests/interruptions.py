"""Run as a script in an empty folder: breaks a cohort run in many places, and resumes each."""

import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

from cohorts import MODEL, outputs, write_scans

import roitest
from roitest.inference.analysis import Analysis

WRITERS = ("store.py", "outputs.py", "writing.py", "collect.py")
model, tests = roitest.load_model(MODEL), []


def counted(analysis, record, test=Analysis.test):
    tests.append(1)
    return test(analysis, record)


def run(out, sigma=1, **keywords):
    tests.clear()
    roitest.cohort_test(model, "scans", sigma=sigma, out=out, workers=0, **keywords)


def on_each_line(action):
    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(WRITERS):
            return None
        action()
        return trace

    sys.settrace(trace)


def kill_at(line):
    countdown = iter(range(line))
    on_each_line(lambda: next(countdown, None) is None and os.kill(os.getpid(), signal.SIGKILL))


def limit_files_to(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def trial(sabotage, amount, overwrite):
    """Returns how the broken run ended, and how many rows it had announced."""
    shutil.rmtree("out", ignore_errors=True)
    if overwrite:
        shutil.copytree("other", "out")
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            sabotage(amount)
            run("out", overwrite=overwrite, on_row=lambda row: os.write(writer, b"."))
            os._exit(0)
        except roitest.RoitestError as error:
            os._exit(2 if "Cannot write" in str(error) else 1)
        finally:
            os._exit(1)
    os.close(writer)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with os.fdopen(reader, "rb") as pipe:
        announced = len(pipe.read())
    left = outputs(Path("out")).items()
    assert left <= whole.items() or (overwrite and left <= other.items()), "half-written or mixed"
    run("out", overwrite=overwrite)
    assert len(tests) <= SCANS - announced, "a finished row was lost"
    assert outputs(Path("out")) == whole
    assert not list(Path("out").rglob(".*"))
    return status, announced


SCANS = 3
Analysis.test = counted
write_scans(Path("scans"), SCANS)
run("other", sigma=2, select=roitest.Threshold(0.9))
lines = []
on_each_line(lambda: lines.append(1))
run("whole")
sys.settrace(None)
whole, other = outputs(Path("whole")), outputs(Path("other"))
step = int(sys.argv[1])
kills = [trial(kill_at, line, bool(line // step % 2)) for line in range(0, len(lines), step)]
disks = [trial(limit_files_to, size, False) for size in range(0, 200_000, 6_000)]
print(json.dumps({"kills": kills, "disks": disks}))
