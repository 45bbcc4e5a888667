"""Joins the files of a case's modalities into one scan with several channels."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roitest.arrays import long_axes
from roitest.datasets.names import modality_key, name_of
from roitest.errors import OptionError, RoitestError
from roitest.io.files import open_source
from roitest.io.formats import split_name
from roitest.io.sources import Source

_OPTION = "`modalities` (--modalities)"
# Files that differ in one of these BIDS entities belong to different cases.
_CASE_ENTITIES = ("sub", "ses", "space", "res")
# Where no model says how many channels there are, a longer run of numbered files is taken for time.
_MOST_NUMBERED_CHANNELS = 8


def as_modalities(given: Any) -> tuple[str, ...] | None:
    """From a list, or from names with commas between them."""
    if given is None:
        return None
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = tuple(name.strip() for item in items for name in str(item).split(","))
    keys = {(*name.split("_")[:-1], modality_key(name.split("_")[-1])) for name in names}
    if not names or not all(names) or len(keys) < len(names):
        raise OptionError(f"{_OPTION} must name each modality once, as in flair,t1.")
    return names


@dataclass(frozen=True)
class Joiner:
    modalities: tuple[str, ...] | None
    channels: int | None
    """How many the model takes, if that is known."""
    rank: int
    """How many axes a file with one channel has, at most."""

    def __call__(self, sources: list[Source]) -> list[Source]:
        if self.modalities is not None:
            return _chosen(sources, self.modalities)
        if self.channels == 1:
            return sources
        joined: dict[Source, Source] = {}
        for group in _grouped(sources, _case_of):
            numbered = [each for each in group if name_of(each).is_numbered]
            if numbered and (scan := self._numbered(numbered)):
                joined |= dict.fromkeys(numbered, scan)
            self._require_one_modality(group)
        return list(dict.fromkeys(joined.get(source, source) for source in sources))

    def _numbered(self, group: list[Source]) -> Source | None:
        """None if they are rather slices or frames, each a scan of its own."""
        numbers = sorted(int(name_of(each).suffix) for each in group)
        count = self.channels or numbers[-1] + 1
        if self.channels is None:
            is_declared = (group[0].files[0].parent.parent / "dataset.json").is_file()
            is_likely = _is_medical(group[0]) and count <= _MOST_NUMBERED_CHANNELS
            if len(group) == 1 or not (is_declared or is_likely):
                return None
        if numbers[0] >= count or not self._are_grey(group):
            return None
        scan = _joined(group, [f"{number:04}" for number in range(count)])
        if numbers[-1] < count:
            return scan
        return scan._replace(
            problem=f"It has the modalities {_listed(group)}, but the model takes {count} "
            f"channels. Choose them with {_OPTION}."
        )

    def _require_one_modality(self, group: list[Source]) -> None:
        named = [each for each in group if _is_conventional(each)]
        if len({name_of(each).modality for each in named}) > 1 and self._are_grey(named):
            raise OptionError(
                f"{_case_path(named)} has a file for each of {_listed(named)}. Name those to use, "
                f"in the order of the channels, with {_OPTION}."
            )

    def _are_grey(self, group: list[Source]) -> bool:
        """By the first header that can be read."""
        for source in group:
            with contextlib.suppress(RoitestError):
                stored = open_source(source)[1]
                return stored.channels == 1 and len(long_axes(stored.space)) <= self.rank
        return True


def _chosen(sources: list[Source], modalities: Sequence[str]) -> list[Source]:
    groups = _grouped(sources, _case_of)
    having = [any(_modality_of(each, modalities) for each in group) for group in groups]
    if not any(having):
        raise OptionError(
            f"No file's name ends in {' or '.join(modalities)}, as {_OPTION} asks. "
            f"The names end in: {_listed(sources)}."
        )
    # A case that has none of them is still a case, if its files are named as the others' are.
    usual = {
        name_of(each).modality
        for group, has_one in zip(groups, having, strict=True)
        for each in group
        if has_one or _is_conventional(each)
    }
    scans = []
    for group in groups:
        if not any(name_of(each).modality in usual for each in group):
            continue
        whole = _joined(group, modalities)
        wanted = [each for each in group if _modality_of(each, modalities)]
        runs = [_joined(run, modalities) for run in _grouped(wanted, lambda s: name_of(s).case)]
        is_split = whole.problem and runs and not any(run.problem for run in runs)
        scans += runs if is_split else [whole]
    return scans


def _joined(group: list[Source], modalities: Sequence[str]) -> Source:
    parts, problem = [], None
    for modality in modalities:
        found = [each for each in group if _modality_of(each, modalities) == modality]
        parts += found[:1]
        if not found:
            problem = f"Its modality {modality} is missing: the files given are {_listed(group)}."
        elif len(found) > 1:
            problem = (
                f"Both {found[0].name} and {found[1].name} could be its {modality}. Leave one out, "
                f"or add a BIDS entity in {_OPTION}, as in run-1_T1w."
            )
    parts = parts or group[:1]
    return Source.of_parts(_case_path(parts), parts)._replace(problem=problem)


def _modality_of(source: Source, modalities: Sequence[str]) -> str | None:
    """The closest that fits, so that `T1w` leaves `ce-gad_T1w` its file."""
    name = name_of(source)
    fitting = []
    for modality in modalities:
        *words, suffix = modality.split("_")
        if modality_key(suffix) == name.modality and set(words) <= set(name.case.split("_")):
            fitting.append(modality)
    return max(fitting, key=lambda modality: modality.count("_"), default=None)


def _case_of(source: Source) -> Hashable:
    name, folder = name_of(source), Path(os.path.abspath(source.name)).parent
    if not name.entities or name.is_numbered:
        return folder, name.case
    # One session's modalities may lie in several folders, such as anat and pet.
    subject = f"sub-{name.entities['sub']}"
    top = next((above for above in (folder, *folder.parents) if above.name == subject), folder)
    return top, *map(name.entities.get, _CASE_ENTITIES)


def _case_path(parts: list[Source]) -> str:
    """The words that the names share. Files such as p1/flair.nii take their folder's name."""
    first, *others = (name_of(each).case.split("_") for each in parts)
    shared = [word for word in first if all(word in other for other in others)]
    return str(Path(parts[0].name).parent / "_".join(shared))


def _is_medical(source: Source) -> bool:
    kind = split_name(source.files[0])[1]
    return kind is not None and kind.is_medical


def _is_conventional(source: Source) -> bool:
    """Among pictures, mouse_t1.png and mouse_t2.png are more likely two times."""
    name = name_of(source)
    is_bids = bool(name.entities and name.suffix) and not name.is_numbered
    return (is_bids or name.is_brats) and _is_medical(source)


def _grouped(sources: list[Source], key: Callable[[Source], Hashable]) -> list[list[Source]]:
    groups: dict[Hashable, list[Source]] = {}
    for source in sources:
        groups.setdefault(key(source), []).append(source)
    return list(groups.values())


def _listed(sources: list[Source]) -> str:
    suffixes = list(dict.fromkeys(name_of(each).suffix for each in sources))
    return ", ".join(suffixes[:12] + ["…"] * (len(suffixes) > 12))
