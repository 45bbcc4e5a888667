"""How kernels are compiled and cached."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# No fast-math, which could reorder a comparison or drop a NaN. Kernels allocate nothing, so
# they need no reference counts either.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _source_digest() -> str:
    engine = Path(__file__).parent
    files = [*sorted(engine.glob("*.py")), engine.parent / "graph" / "nodes.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


_DIGEST = _source_digest()


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self, announce: Callable[[], object]) -> None:
        self._announce: Callable[[], object] | None = announce

    def on_start(self, _: object) -> None:
        if self._announce is not None:
            self._announce()
            self._announce = None

    def on_end(self, _: object) -> None:
        pass


def announcing(
    announce: Callable[[str], object], what: str
) -> contextlib.AbstractContextManager[object]:
    """Within it, `announce` is called with a message for the user if anything is compiled."""
    message = f"Compiling {what} for this processor. This happens only once."
    listener = _Announcer(partial(announce, message))
    return cast(
        contextlib.AbstractContextManager[object], event.install_listener("numba:compile", listener)
    )


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    # numba watches only the function's own file; the digest covers what it inlines too.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    # numba tries the package's folder, then the user's cache folder; both may be read-only.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    # Unless it is told, numba takes `forceinline` over from the first caller.
    options = {"no_cpython_wrapper": True, "forceinline": False, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """Like `routine`, for a small function on a hot path."""
    options = {"no_cpython_wrapper": True, "forceinline": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


def pasted(function: Function) -> Function:
    """For a function with one caller and large callees, which numba would compile once more."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
