"""How work travels to a worker, and what comes back."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import lru_cache
from importlib import metadata
from typing import Any, TypeAlias

from roitest.errors import OptionError, RoitestError

Work: TypeAlias = Callable[[Any], Any]


def pickled(work: Work) -> bytes:
    import cloudpickle  # unlike pickle, it can send a function that was written in a notebook

    try:
        return bytes(cloudpickle.dumps((metadata.version("roitest"), work)))
    except Exception as error:  # a user's function can hold anything, and fail in any way
        raise OptionError(
            f"The model or the settings cannot be sent to workers: {error}. A function can be, "
            "if it is imported from a file."
        ) from error


def answer(work: Work, task: Any) -> Any:
    try:
        return work(task)
    except RoitestError as error:
        return error


def answer_pickled(pickled_work: bytes, task: Any) -> Any:
    """What a worker runs. It loads the work for the first task only."""
    try:
        work = _loaded(pickled_work)
    except Exception as error:
        return RoitestError(f"A worker cannot load the model and settings: {error}")
    return answer(work, task)


@lru_cache(maxsize=1)
def _loaded(pickled_work: bytes) -> Any:
    """The bytes come from the process that started this run, never from a file."""
    version, work = pickle.loads(pickled_work)
    if version != metadata.version("roitest"):
        raise RoitestError(f"It has roitest {metadata.version('roitest')}, not {version}.")
    return work
