"""Where tasks run: in this process, in worker processes, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from roitest.cohort.job import Job, Outcome, Task, Tester, failure, outcome_of, pickled
from roitest.errors import OptionError, RoitestError

_THREAD_VARIABLES = (
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Pool(NamedTuple):
    submit: Callable[[Task], Future[Outcome]]
    capacity: Callable[[], int]
    """How many unfinished tasks keep it busy."""


@contextlib.contextmanager
def this_process(job: Job) -> Iterator[Pool]:
    tester = Tester(job)

    def submit(task: Task) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        future.set_result(tester.outcome(task))
        return future

    yield Pool(submit, lambda: 1)


@contextlib.contextmanager
def processes(job: Job, count: int) -> Iterator[Pool]:
    """A thread here feeds each process one task at a time, so a death costs only that task.

    The standard library's pools fail every pending task instead, and re-run the user's script.
    """
    workers = _Workers(pickled(job))
    threads = ThreadPoolExecutor(count)
    try:
        yield Pool(lambda task: threads.submit(workers.run, task), lambda: 2 * count + 2)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        workers.kill()
        threads.shutdown()
        workers.reap()


class _Workers:
    """One process for each calling thread, started when it is first needed."""

    def __init__(self, pickled_job: bytes) -> None:
        self._job = pickled_job
        self._processes: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def run(self, task: Task) -> Outcome:
        thread, messages = threading.get_ident(), [pickle.dumps(task)]
        with self._lock:
            if self._is_closed:
                raise RoitestError("The run was stopped.")
            if thread not in self._processes:
                self._processes[thread] = _start_worker()
                messages.insert(0, self._job)
            process = self._processes[thread]
        try:
            for message in messages:
                pickle.dump(message, process.stdin)
            process.stdin.flush()
            outcome: Outcome = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with self._lock:
                del self._processes[thread]
            _reap(process)
            return _death(task, f"status {process.returncode}")
        return outcome

    def kill(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._processes.values():
                process.kill()

    def reap(self) -> None:
        for process in self._processes.values():
            _reap(process)


def _start_worker() -> Any:
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, "1")
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "roitest.cohort.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the parent to handle
    )


def _reap(process: Any) -> None:
    with contextlib.suppress(BrokenPipeError), process:  # closes the pipes, and waits
        process.kill()


def _death(task: Task, detail: str) -> Outcome:
    message = (
        f"{task.case.scan.name}: The worker that tested it died ({detail}), perhaps for lack of "
        "memory. Fewer `workers` (--workers) may help."
    )
    return failure(message, RoitestError(message))


@contextlib.contextmanager
def cluster(job: Job, address: str) -> Iterator[Pool]:
    """Dask itself runs a task again if its worker dies."""
    try:
        import distributed
    except ImportError:
        raise OptionError("--scheduler needs the `dask` extra: pip install distributed") from None
    try:
        distributed.comm.resolve_address(address)  # a Client with a bad one would hang at exit
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(f"No Dask scheduler answers at {address}: {error}") from error

    def submit(task: Task) -> Future[Outcome]:
        future: Future[Outcome] = Future()

        def finish(remote: Any) -> None:
            try:
                future.set_result(remote.result())
            except distributed.KilledWorker:
                future.set_result(_death(task, "each time that it was tried"))
            except BaseException as error:  # a cancelled future's error is no Exception
                future.set_exception(RoitestError(f"The Dask cluster failed: {error!r}"))

        # Dask would search a bare tuple for tasks of its own.
        call = functools.partial(outcome_of, task=task)
        client.submit(call, shared, key=f"roitest-{uuid.uuid4()}").add_done_callback(finish)
        return future

    with client:
        # Scattered data would be lost with a worker; the scheduler can run this task again.
        shared = client.submit(bytes, pickled(job), pure=False)

        @functools.lru_cache(maxsize=1)
        def slots(second: int) -> int:
            """Workers come and go, but asking after each task would slow small ones."""
            try:
                return 2 * int(sum(client.nthreads().values())) + 2
            except Exception as error:  # which one depends on when the connection broke
                raise RoitestError(f"The Dask cluster failed: {error!r}") from error

        yield Pool(submit, lambda: slots(int(time.monotonic())))
