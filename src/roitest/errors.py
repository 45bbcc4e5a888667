"""Every error that roitest raises on purpose."""

import contextlib
from collections.abc import Iterator


class RoitestError(Exception):
    """Base class of all roitest errors."""


class ModelError(RoitestError):
    """The model cannot be read or run."""


class UnsupportedModelError(ModelError):
    """The model is valid, but the engine cannot prove anything about some of its nodes."""


class ModelMismatchError(ModelError):
    """Our forward pass disagrees with onnxruntime's, so no p-value could be trusted."""


class ImageError(RoitestError, ValueError):
    """The image is not one finite array that fits the model."""


class NoiseError(RoitestError, ValueError):
    """The noise level or covariance is not valid."""


class OptionError(RoitestError, ValueError):
    """An argument has a value that makes no sense, alone or with this model."""


class LimitError(RoitestError):
    """The job is past one of the stated limits on size or memory."""


@contextlib.contextmanager
def users_code(what: str, kind: type[RoitestError]) -> Iterator[None]:
    """Say whose code failed. The original error stays attached, with its traceback."""
    try:
        yield
    except (RoitestError, MemoryError):
        raise
    except Exception as error:
        raise kind(f"{what} raised {type(error).__name__}: {error}") from error
