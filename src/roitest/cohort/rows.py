"""The work on one scan or slice: read it, test it, and make its row."""

from __future__ import annotations

import io
import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roitest.arrays import Array
from roitest.cohort.layout import Row
from roitest.datasets.dataset import Reader, Sample, is_blank
from roitest.errors import ImageError, LimitError, OptionError, RoitestError
from roitest.inference.analysis import Analysis
from roitest.inference.lesions import LesionResults
from roitest.inference.result import NO_INTERVAL, Result
from roitest.io.files import naming
from roitest.requirements import require_share
from roitest.stats.multiplicity import parts_of

_BLANK = dict.fromkeys(("region_size", "status", "pvalue", "naive_pvalue", "statistic"))


class Tested(NamedTuple):
    """A sample's row, with what the output folder needs besides."""

    row: Row
    labels: bytes = b""
    """See `unpacked`."""
    preview: str = ""
    doubt: RoitestError | None = None
    """The error of a failed row, if the settings or the model may be to blame, not the scan."""


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides the sample."""

    analysis: Analysis
    reader: Reader
    confidence_level: float | None = None

    def __post_init__(self) -> None:
        if self.confidence_level is not None:
            require_share("confidence_level", self.confidence_level)
            if self.analysis.spec.controls is not None:
                raise OptionError(NO_INTERVAL)

    def __call__(self, sample: Sample) -> Tested:
        """Never raises: whatever goes wrong with a scan belongs in its row."""
        name = sample.case.scan.name
        try:
            return self._tested(sample)
        except (ImageError, LimitError) as error:
            return failure(str(error))
        except MemoryError:
            return failure(f"{name}: There is not enough memory to test it.")
        except RoitestError as error:
            return failure(str(error), error)
        except Exception as error:
            message = f"{name}: Unexpected {type(error).__name__}: {error}"
            return failure(message, RoitestError(message))

    def _tested(self, sample: Sample) -> Tested:
        record = self.reader.record(sample)
        if is_blank(sample, record):
            row: Row = _BLANK | {"region_size": 0, "status": "no_region"}
            row["notes"] = ["The mask leaves nothing of this slice."]
            labels: Array = np.zeros(np.squeeze(np.asarray(record.mask)).shape, bool)
            image = np.zeros((1, *labels.shape))
        else:
            with naming(sample.case.scan.name):
                result = self.analysis.test(record)
            row, image = row_of(result, self.confidence_level), result.image
            labels = result.region if isinstance(result, Result) else result.labels
        if sample.fingerprint is None:
            return Tested(row)
        from roitest.drawing.previews import pictures

        if self.analysis.spec.lesions is not None:
            labels = labels.astype(np.min_scalar_type(int(labels.max())))
        log_pvalues = [each["log_pvalue"] for each in row.get("lesions", ())]
        return Tested(row, _packed(labels), pictures(image, labels, record.grid, log_pvalues))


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
    }
    if tested:
        shared = ("method", "noise", "approximate", "seed", "control_patients")
        summary |= {name: tested[0][name] for name in shared}
        if tested[0]["volume_mm3"] is not None:
            summary["volume_mm3"] = sum(lesion["volume_mm3"] for lesion in values["lesions"])
    if tested and result.correction == "holm":
        summary |= _least_adjusted(tested)
    notes = (*result.notes, *(note for lesion in result.lesions for note in lesion.notes))
    return _BLANK | summary | values | {"notes": list(dict.fromkeys(notes))}


def _least_adjusted(lesions: list[Row]) -> Row:
    """The first step of Holm's method, with the parts that a cohort's corrections need."""
    pvalue, share = (
        min(each["adjusted_pvalue"] for each in lesions),
        lesions[0]["unconditional_share"],
    )
    least = min(lesions, key=lambda each: each["log_pvalue"])
    factor = 1 if parts_of(least).unconditional == least["pvalue"] else len(lesions)
    log_pvalue = math.log(pvalue) if pvalue > 1e-300 else least["log_pvalue"] + math.log(factor)
    found = {"pvalue": pvalue, "log_pvalue": log_pvalue, "unconditional_share": share}
    found |= {name: least[name] for name in ("pvalue_given_region", "score")}
    for name, count in (("connected_pvalue", len(lesions)), ("simultaneous_pvalue", 1)):
        adjusted = (min(each[name] * count, 1.0) for each in lesions if each[name] is not None)
        found[name] = min(adjusted, default=None)
    return found


def failure(message: str, doubt: RoitestError | None = None) -> Tested:
    return Tested(_BLANK | {"status": "failed", "error": message}, doubt=doubt)


def _packed(labels: Array) -> bytes:
    np.save(encoded := io.BytesIO(), labels)
    return zlib.compress(encoded.getbuffer(), 1)


def unpacked(labels: bytes) -> Array:
    """The region, or the lesions' numbers."""
    return np.asarray(np.load(io.BytesIO(zlib.decompress(labels)), allow_pickle=False))
