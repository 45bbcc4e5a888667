"""The time limit and the progress bar of one test."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

# Quick tests show no bar, and do not pay for importing one.
BAR_DELAY = 0.7


class OutOfTimeError(Exception):
    """Ends a search. It never reaches the user."""


class Watch:
    def __init__(
        self, time_limit: float | None, progress: bool | None, title: str = "Searching"
    ) -> None:
        """By default there is a bar if standard error is a terminal."""
        start, self.time_limit = monotonic(), time_limit
        self.share_done: Callable[[], float] = lambda: 0.0
        self._deadline = self._end = math.inf if time_limit is None else start + time_limit
        self._title, self._part, self._parts = title, 0, 1
        self._next_draw = math.inf if progress is False else start + BAR_DELAY
        self._is_forced = bool(progress)
        self._bar: Any = None

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def begin_part(self, part: int, parts: int) -> None:
        """One of several jobs. Even shares of the time might each be too short for one pass."""
        now = monotonic()
        self._part, self._parts = part, parts
        self._deadline = now + (self._end - now) / math.sqrt(parts - part)

    def check(self) -> None:
        now = monotonic()
        if now > self._deadline:
            raise OutOfTimeError
        if now > self._next_draw:
            wanted = self._is_forced or (sys.stderr is not None and sys.stderr.isatty())
            self._next_draw = now + 0.1 if wanted else math.inf
            if wanted:
                self._draw()

    def _draw(self) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress, TimeElapsedColumn

            columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
            console = Console(stderr=True)
            self._bar = Progress(
                *columns, console=console, transient=console.is_terminal, auto_refresh=False
            )
            self._bar.add_task(self._title, total=1.0)
            self._bar.start()
        done = (self._part + self.share_done()) / self._parts
        self._bar.update(self._bar.task_ids[0], completed=done, refresh=True)
