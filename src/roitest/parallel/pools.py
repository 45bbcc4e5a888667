"""Where tasks run: in this process, in worker processes, or on a Dask cluster."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import pickle
import subprocess
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from roitest.cores import usable_cores
from roitest.errors import OptionError, RoitestError
from roitest.parallel.quarantine import Broke, Died, Quarantine
from roitest.parallel.work import Work, answer, answer_pickled, pickled
from roitest.requirements import require_count

_THREAD_VARIABLES = (
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def _death(detail: str) -> RoitestError:
    return RoitestError(
        f"The worker that tested it died ({detail}), perhaps for lack of memory. Fewer `workers` "
        "(--workers) may help."
    )


class Pool(NamedTuple):
    submit: Callable[[Any], Future[Any]]
    """The future holds what the work returned for the task, or the `RoitestError` it raised."""
    capacity: Callable[[], int]
    """How many unfinished tasks keep it busy."""

    def results(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """In order. The first error is raised."""
        running: collections.deque[Future[Any]] = collections.deque()
        for task in itertools.chain(tasks, [None]):
            running += [] if task is None else [self.submit(task)]
            while running and (task is None or len(running) >= self.capacity()):
                if isinstance(result := running.popleft().result(), RoitestError):
                    raise result
                yield result


def open_pool(
    work: Work, tasks: int, workers: int | None, scheduler: str | None = None, *, is_local: bool
) -> contextlib.AbstractContextManager[Pool]:
    """`workers` is a number of processes: None for one on each core, 0 for this one.

    Work that `is_local` holds a GPU, on which each process would put a copy of its own.
    """
    if workers is not None:
        require_count("workers", workers, least=0)
    if scheduler is not None:
        if workers is not None:
            raise OptionError("Give `workers` (--workers) or `scheduler` (--scheduler), not both.")
        return cluster(work, scheduler)
    if is_local and (workers or 0) > 1:
        warnings.warn("The model is on a GPU, so all is done in this process.", stacklevel=2)
    if is_local or workers == 0 or tasks == 1 or not _can_travel(work, warn=workers is not None):
        return this_process(work)
    return processes(work, min(workers or usable_cores(), tasks))


def _can_travel(work: Work, warn: bool) -> bool:
    try:
        pickled(work)
    except OptionError as error:
        if warn:
            warnings.warn(f"{error} All is done in this process.", stacklevel=2)
        return False
    return True


@contextlib.contextmanager
def this_process(work: Work) -> Iterator[Pool]:
    def submit(task: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(answer(work, task))
        return future

    yield Pool(submit, lambda: 1)


@contextlib.contextmanager
def processes(work: Work, count: int) -> Iterator[Pool]:
    """A thread here feeds each process one task at a time, so a death costs only that task.

    The standard library's pools fail every pending task instead, and re-run the user's script.
    """
    workers = _Workers(pickled(work))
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

    def __init__(self, pickled_work: bytes) -> None:
        self._work = pickled_work
        self._processes: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def run(self, task: Any) -> Any:
        thread, messages = threading.get_ident(), [pickle.dumps(task)]
        with self._lock:
            if self._is_closed:
                raise RoitestError("The run was stopped.")
            if thread not in self._processes:
                self._processes[thread] = _start_worker()
                messages.insert(0, self._work)
            process = self._processes[thread]
        try:
            for message in messages:
                pickle.dump(message, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with self._lock:
                del self._processes[thread]
            _reap(process)
            return _death(f"status {process.returncode}")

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
        [sys.executable, "-P", "-m", "roitest.parallel.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the parent to handle
    )


def _reap(process: Any) -> None:
    # This closes the pipes, and waits. A dead pipe is EPIPE here, but EINVAL on Windows.
    with contextlib.suppress(OSError), process:
        process.kill()


@contextlib.contextmanager
def cluster(work: Work, address: str) -> Iterator[Pool]:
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

    def start(task: Any, finish: Callable[[Any], None]) -> None:
        def outcome(remote: Any) -> Any:
            try:
                return remote.result()
            except distributed.KilledWorker:
                return Died(_death("each time that it was tried"))
            except BaseException as error:  # a cancelled future's error is no Exception
                return Broke(RoitestError(f"The Dask cluster failed: {error!r}"))

        # Dask would search a bare tuple for tasks of its own.
        call = functools.partial(answer_pickled, task=task)
        try:
            remote = client.submit(call, shared, key=f"roitest-{uuid.uuid4()}")
        except Exception as error:  # which one depends on when the connection broke
            finish(Broke(RoitestError(f"The Dask cluster failed: {error!r}")))
        else:
            remote.add_done_callback(lambda done: finish(outcome(done)))

    with client:
        # Scattered data would be lost with a worker; the scheduler can run this task again.
        shared = client.submit(bytes, pickled(work), pure=False)

        @functools.lru_cache(maxsize=1)
        def slots(second: int) -> int:
            """Workers come and go, but asking after each task would slow small ones."""
            try:
                return 2 * int(sum(client.nthreads().values())) + 2
            except Exception as error:  # which one depends on when the connection broke
                raise RoitestError(f"The Dask cluster failed: {error!r}") from error

        yield Pool(Quarantine(start).submit, lambda: slots(int(time.monotonic())))
