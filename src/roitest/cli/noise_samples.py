"""The files that `roitest noise` reads: scans or their slices, each with its repeat and mask."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from roitest.arrays import Array
from roitest.caching import RecentItems
from roitest.cli.lazy_list import LazyList
from roitest.cli.test_command import FileOptions
from roitest.cohort.cases import Case, find_cases
from roitest.errors import ImageError, OptionError, RoitestError
from roitest.frontend.images import ImageInput
from roitest.io.files import Scan, naming, open_source, read_source
from roitest.io.fitting import on_grid_of, slice_count, slice_of

_FLAT = ImageInput("slice", (1, None, None), None)


class NoiseSamples:
    def __init__(
        self, scans: list[Path], places: dict[str, Path | None], files: FileOptions, volumes: bool
    ) -> None:
        given = [(role, place) for role, place in places.items() if place is not None]
        self._cases = find_cases(scans, given, volumes or files.slices is not None)
        self._files, self._recent = files, RecentItems(capacity=1)
        self._samples: list[tuple[Case, int | None]] = []
        for case in self._cases:
            if case.problem is not None:
                raise ImageError(case.problem)
            space = open_source(case.scan, files.key)[1].space
            with naming(case.scan.name):
                count = slice_count(space, files.slices, _FLAT)
            self._samples += [(case, i) for i in range(count)] if count else [(case, None)]
        self.has_channels = self._read(self._cases[0])["scan"].has_channels

    def of(self, role: str) -> LazyList:
        return LazyList(self._samples, lambda sample: self._pixels(role, *sample))

    def require_apart(self, outputs: list[Path]) -> None:
        sources = (s for case in self._cases for s in (case.scan, *dict(case.partners).values()))
        inputs = {file.resolve() for source in sources for file in source.files}
        for path in outputs:
            if path.resolve() in inputs:
                raise OptionError(f"{path} is among the inputs. Save it somewhere else.")

    @contextlib.contextmanager
    def naming(self) -> Iterator[None]:
        """Errors give a scan's number; put its file first."""
        try:
            yield
        except RoitestError as error:
            if (found := re.match(r"(?:Scan|Repeat|The mask of scan) (\d+) ", str(error))) is None:
                raise
            case, _ = self._samples[int(found[1]) - 1]
            raise type(error)(f"{case.scan.name}: {error}") from None

    def _pixels(self, role: str, case: Case, index: int | None) -> Array:
        scans = self._read(case)
        scan = scans[role]
        if index is not None and self._files.slices is not None:
            scan = slice_of(scan, scans["scan"].space, self._files.slices, index)
        if role == "mask":
            return scan.pixels.max(axis=-1) if scan.has_channels else scan.pixels
        if scan.has_channels != self.has_channels:
            raise ImageError(f"{case.scan.name}: Some of the scans are grey, and some are not.")
        return scan.pixels

    def _read(self, case: Case) -> dict[str, Scan]:
        def read() -> dict[str, Any]:
            key, channel, scans = self._files.key, self._files.channel, dict[str, Scan]()
            for role, source in (("scan", case.scan), *case.partners):
                scan = read_source(source, None if role == "mask" else key)
                with naming(source.name):
                    scan = scan if channel is None or role == "mask" else scan.channel(channel)
                    scans[role] = on_grid_of(scans.get("scan", scan), scan)
            return scans

        return self._recent.get(case, read)
