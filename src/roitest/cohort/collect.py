"""Hands samples to a pool, stores each row as it finishes, and passes the rows on in order."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait

from roitest.cohort.layout import Row
from roitest.cohort.rows import Tested, failure
from roitest.cohort.store import Store
from roitest.datasets.cases import Case
from roitest.datasets.dataset import Sample
from roitest.errors import ImageError, RoitestError
from roitest.parallel.pools import Pool

# An error that may be the settings' fault ends the run once this many scans have had one and none
# has had a p-value.
MOST_DOUBTS = 5

_log = logging.getLogger(__name__)


class Collector:
    def __init__(
        self, samples: list[Sample], store: Store | None, on_row: Callable[[Row], object]
    ) -> None:
        """Each of `samples` gets its fingerprint when its turn comes."""
        self._samples, self._store, self._on_row = samples, store, on_row
        self._rows: dict[int, Row] = {}
        self._passed_on = self._reused = self._lesions_in_scan = 0
        self._doubts: dict[int, RoitestError] = {}
        self._has_pvalue = self._has_result = False
        self._fingerprint = functools.lru_cache(maxsize=1)(Case.fingerprint)

    def run(self, pool: Pool, advance: Callable[[], object]) -> list[Row]:
        running: dict[Future[Tested], int] = {}

        def finish(index: int, tested: Tested) -> None:
            self._accept(index, tested)
            advance()

        def collect(timeout: float) -> None:
            for future in wait(running, timeout, FIRST_COMPLETED).done:
                index, tested = running.pop(future), future.result()
                if isinstance(tested, RoitestError):  # not the test's own: the worker failed
                    message = f"{self._samples[index].case.scan.name}: {tested}"
                    tested = failure(message, RoitestError(message))
                if self._store is not None and tested.row["status"] != "failed":
                    self._store.put(self._samples[index], tested)
                finish(index, tested)

        for index in range(len(self._samples)):
            if (known := self._known(index)) is not None:
                finish(index, known)
            else:
                running[pool.submit(self._samples[index])] = index
            collect(0)
            while running and len(running) >= pool.capacity():
                collect(0.5)
        while running:
            collect(0.5)  # on Windows, an endless wait would not hear Ctrl-C
        if not self._has_result:
            raise self._verdict()
        self._pass_on()
        if self._store is not None and self._store.is_resumed:
            message = "Resumed from %s: %d of %d rows were kept from before."
            _log.info(message, self._store.folder, self._reused, len(self._samples))
        return [self._rows[index] for index in range(len(self._samples))]

    def _known(self, index: int) -> Tested | None:
        """The row of a sample that needs no worker."""
        sample = self._samples[index]
        if sample.case.problem is not None:
            return failure(sample.case.problem)
        if self._store is None:
            return None
        try:
            self._samples[index] = sample = sample._replace(
                fingerprint=self._fingerprint(sample.case)
            )
        except ImageError as error:
            return failure(str(error))
        stored = self._store.get(sample)
        self._reused += stored is not None
        return stored

    def _accept(self, index: int, tested: Tested) -> None:
        sample, status = self._samples[index], tested.row["status"]
        self._rows[index] = _labelled(sample, tested.row)
        self._has_result |= status != "failed"
        self._has_pvalue |= status in ("ok", "incomplete")
        if tested.doubt is not None and not self._has_pvalue:
            self._doubts[index] = tested.doubt
            if len({self._samples[each].case.scan for each in self._doubts}) >= MOST_DOUBTS:
                raise self._doubts[min(self._doubts)]
        if self._has_pvalue or (self._has_result and not self._doubts):
            self._pass_on()

    def _pass_on(self) -> None:
        while self._passed_on in self._rows:
            self._number_lesions(index := self._passed_on)
            self._passed_on += 1
            self._on_row(self._rows[index])

    def _number_lesions(self, index: int) -> None:
        """A slice goes on from where the one before it stopped."""
        if not self._samples[index].slice:
            self._lesions_in_scan = 0
        for lesion in self._rows[index].get("lesions", ()):
            lesion["lesion"] = self._lesions_in_scan = self._lesions_in_scan + 1

    def _verdict(self) -> RoitestError:
        """Every row failed."""
        if self._doubts:
            return self._doubts[min(self._doubts)]
        errors = list(dict.fromkeys(self._rows[index]["error"] for index in sorted(self._rows)))
        more = [f"and {len(errors) - 10} more"] if len(errors) > 10 else []
        heading = ["No scan could be tested."] if len(errors) > 1 else []
        return ImageError("\n  ".join(heading + errors[:10] + more))


def _labelled(sample: Sample, row: Row) -> Row:
    place = {} if sample.slice is None else {"slice": sample.slice}
    # Each row arrives with its own copies of the keys, which would be a third of its size.
    return {"image": sample.case.scan.name, **place, **{sys.intern(k): v for k, v in row.items()}}
