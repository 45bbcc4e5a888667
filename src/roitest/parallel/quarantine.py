"""Finds which task kills a cluster's workers. Dask blames all that a dying worker held."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from roitest.errors import RoitestError


class Died(NamedTuple):
    """The outcome of a task that the cluster gave up on, since its workers kept dying."""

    error: RoitestError


class Broke(NamedTuple):
    """The outcome of a task when the cluster itself failed."""

    error: RoitestError


class Quarantine:
    """A task that is blamed for a death runs once more with no other beside it, and that counts."""

    def __init__(self, start: Callable[[Any, Callable[[Any], None]], None]) -> None:
        """`start` sends off a task, and has the given function called with its outcome."""
        self._start, self._lock = start, threading.RLock()
        self._waiting: collections.deque[tuple[Any, Future[Any]]] = collections.deque()
        self._suspects: collections.deque[tuple[Any, Future[Any]]] = collections.deque()
        self._running, self._is_one_alone = 0, False

    def submit(self, task: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            self._waiting.append((task, future))
            self._dispatch()
        return future

    def _dispatch(self) -> None:
        if self._suspects and not self._running:
            self._is_one_alone = True
            self._send(*self._suspects.popleft())
        while self._waiting and not self._suspects and not self._is_one_alone:
            self._send(*self._waiting.popleft())

    def _send(self, task: Any, future: Future[Any]) -> None:
        self._running += 1
        self._start(task, functools.partial(self._finish, task, future))

    def _finish(self, task: Any, future: Future[Any], outcome: Any) -> None:
        with self._lock:
            if isinstance(outcome, Broke):
                future.set_exception(outcome.error)
            elif not isinstance(outcome, Died):
                future.set_result(outcome)
            elif self._is_one_alone:
                future.set_result(outcome.error)
            else:
                self._suspects.append((task, future))
            self._running, self._is_one_alone = self._running - 1, False
            self._dispatch()
