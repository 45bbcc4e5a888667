"""The work on one scan or slice: read it, test it, and make its row."""

from __future__ import annotations

import io
import pickle
import zlib
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Array
from roitest.caching import RecentItems
from roitest.cohort.cases import Case
from roitest.cohort.layout import Row
from roitest.errors import ImageError, LimitError, RoitestError
from roitest.frontend.model import Model
from roitest.hypotheses.contrasts import Reference
from roitest.inference.lesions import LesionResults, lesion_tests
from roitest.inference.region import region_test
from roitest.inference.result import Result
from roitest.io.files import Scan, naming, open_source, read_source
from roitest.io.fitting import long_axes, model_image, on_grid_of, slice_count, slice_of

_BLANK = dict.fromkeys(("region_size", "status", "pvalue", "naive_pvalue", "statistic"))


class Task(NamedTuple):
    case: Case
    slice: int | None = None
    fingerprint: str | None = None
    """Of the case's files, if the row will be stored under it."""


class Outcome(NamedTuple):
    row: Row
    labels: bytes = b""
    """See `unpacked`."""
    preview: str = ""
    doubt: RoitestError | None = None
    """The error of a failed row, if the settings or the model may be to blame, not the scan."""


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides the task."""

    model: Model
    keywords: dict[str, Any]
    """For `region_test`, or for `lesion_tests` with `lesions`."""
    channel: int | None = None
    slices: int | None = None
    key: str | None = None
    lesions: bool = False
    confidence_level: float | None = None

    def has_volumes(self) -> bool:
        """If not, each file of a DICOM series is a scan of its own."""
        return self.slices is not None or len(self.model.input.space) > 2


def tasks_of(case: Case, job: Job) -> list[Task]:
    """One for each slice, which takes only the file's header; or one for the whole scan."""
    count = None
    if job.slices is not None and case.problem is None:
        try:
            space = open_source(case.scan, job.key)[1].space
            with naming(case.scan.name):
                count = slice_count(space, job.slices, job.model.input)
        except RoitestError as error:
            case = case._replace(problem=str(error))
    return [Task(case, index) for index in range(count)] if count else [Task(case)]


class Tester:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._volumes = RecentItems(capacity=1)  # a volume's slices come one after another

    def outcome(self, task: Task) -> Outcome:
        """Never raises: whatever goes wrong with a scan belongs in its row."""
        name = task.case.scan.name
        try:
            return self._outcome(task)
        except (ImageError, LimitError) as error:
            return failure(str(error))
        except MemoryError:
            return failure(f"{name}: There is not enough memory to test it.")
        except RoitestError as error:
            return failure(str(error), error)
        except Exception as error:
            message = f"{name}: Unexpected {type(error).__name__}: {error}"
            return failure(message, RoitestError(message))

    def test(self, task: Task) -> Result | LesionResults:
        return self._test(task, *self.arrays(task))

    def _test(self, task: Task, image: Array, keywords: dict[str, Any]) -> Result | LesionResults:
        with naming(task.case.scan.name):
            test = lesion_tests if self._job.lesions else region_test
            return test(self._job.model, image, **keywords)

    def _outcome(self, task: Task) -> Outcome:
        image, keywords = self.arrays(task)
        job = self._job
        if (
            task.slice is not None
            and "mask" in dict(task.case.partners)
            and not keywords["mask"].any()
        ):
            row = _BLANK | {"region_size": 0, "status": "no_region"}
            row["notes"] = ["The mask leaves nothing of this slice."]
            labels = np.zeros(keywords["mask"].squeeze().shape, bool)
        else:
            result = self._test(task, image, keywords)
            row = row_of(result, job.confidence_level)
            labels = result.region if isinstance(result, Result) else result.labels
        if task.fingerprint is None:
            return Outcome(row)
        from roitest.report.previews import preview

        if job.lesions:
            labels = labels.astype(np.min_scalar_type(int(labels.max())))
        return Outcome(row, _packed(labels), preview(job.model.input.fit(image), labels))

    def arrays(self, task: Task) -> tuple[Array, dict[str, Any]]:
        """The image, and the keywords with all that was read for it."""
        job, case, keywords = self._job, task.case, dict(self._job.keywords)
        if case.problem is not None:
            raise ImageError(case.problem)
        if task.slice is None or job.slices is None:
            scans = self._read(task)
        else:
            volumes = self._volumes.get((case, task.fingerprint), lambda: self._try_to_read(task))
            if isinstance(volumes, str):
                raise ImageError(volumes)
            scans = [slice_of(each, volumes[0].space, job.slices, task.slice) for each in volumes]
        with naming(case.scan.name):
            image = model_image(scans[0], job.model.input, job.channel)
        references = []
        for (role, source), scan in zip(case.partners, scans[1:], strict=True):
            with naming(source.name):
                if role == "reference":
                    values = model_image(scan, job.model.input, job.channel)
                    if long_axes(values.shape) != long_axes(image.shape):
                        raise ImageError(f"Its shape is {scan.space}, not {scans[0].space}.")
                    references.append(values.reshape(image.shape))
                elif role == "mask":
                    keywords[role] = scan.pixels.max(axis=-1) if scan.has_channels else scan.pixels
                elif scan.has_channels or job.channel is not None:
                    keywords[role] = model_image(scan, job.model.input, job.channel)
                else:
                    keywords[role] = scan.pixels
        if references:
            with naming(case.scan.name):
                pattern = vars(keywords["contrast"])
                keywords["contrast"] = Reference(**pattern | {"images": np.stack(references)})
        return image, keywords

    def _try_to_read(self, task: Task) -> list[Scan] | str:
        """Or the message, so that a damaged volume is not decoded again for each slice."""
        try:
            return self._read(task)
        except ImageError as error:
            return str(error)

    def _read(self, task: Task) -> list[Scan]:
        """The scan, then its partners."""
        case = task.case
        scans = [read_source(case.scan, self._job.key)]
        for role, source in case.partners:
            other = read_source(source, self._job.key if role == "reference" else None)
            with naming(source.name):
                if role == "mask" and not other.pixels.any():
                    raise ImageError("The mask is zero everywhere.")
                scans.append(on_grid_of(scans[0], other))
        if task.fingerprint is not None and task.fingerprint != case.fingerprint():
            raise ImageError(f"{case.scan.name}: It changed while it was being tested.")
        return scans


def row_of(result: Result | LesionResults, confidence_level: float | None) -> Row:
    """With lesions, the scan's p-value is for the null that none of them is real."""
    values = result.to_dict(confidence_level)
    if isinstance(result, Result):
        return values
    tested = [lesion for lesion in values["lesions"] if lesion["status"] != "no_region"]
    statuses = {lesion["status"] for lesion in tested}
    summary: Row = {
        "region_size": int(np.count_nonzero(result.labels)),
        "status": "incomplete" if "incomplete" in statuses else "ok" if tested else "no_region",
        "notes": list(dict.fromkeys(note for each in result.lesions for note in each.notes)),
    }
    if tested and result.correction == "holm":
        summary["pvalue"] = min(lesion["adjusted_pvalue"] for lesion in tested)
    return _BLANK | summary | values


def failure(message: str, doubt: RoitestError | None = None) -> Outcome:
    return Outcome(_BLANK | {"status": "failed", "error": message}, doubt=doubt)


def _packed(labels: Array) -> bytes:
    np.save(encoded := io.BytesIO(), labels)
    return zlib.compress(encoded.getbuffer(), 1)


def unpacked(labels: bytes) -> Array:
    """The region, or the lesions' numbers."""
    return np.asarray(np.load(io.BytesIO(zlib.decompress(labels)), allow_pickle=False))


def outcome_of(pickled_job: bytes, task: Task) -> Outcome:
    """What a worker runs. It loads the model for the first task only."""
    try:
        tester = _tester_for(pickled_job)
    except Exception as error:
        message = f"A worker cannot load the model and settings: {error}"
        return failure(message, RoitestError(message))
    return tester.outcome(task)


@lru_cache(maxsize=1)
def _tester_for(pickled_job: bytes) -> Tester:
    """The bytes come from the process that started this run, never from a file."""
    version, job = pickle.loads(pickled_job)
    if version != metadata.version("roitest"):
        raise RoitestError(f"It has roitest {metadata.version('roitest')}, not {version}.")
    return Tester(job)


def pickled(job: Job) -> bytes:
    import cloudpickle  # unlike pickle, it can send a contrast that was written in a notebook

    return bytes(cloudpickle.dumps((metadata.version("roitest"), job)))
