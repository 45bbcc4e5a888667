"""Pairs the files of a BIDS study by their subject, session and other entities."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path

from roitest.datasets.names import Name, modality_key, name_of
from roitest.io.sources import Source

SCAN_ROLES = ("reference", "repeat")
"""These are scans like the tested one, and are read as it is."""
LABEL_ROLES = ("mask", "prediction")

_OWN_SPACES = ("orig", "native", "individual")
# A file with one of these entities serves only the scans that have it too.
_BINDING = ("ses", "task", "res")


class Subjects:
    """The files that may serve in one role, by subject."""

    def __init__(self, sources: Iterable[Source], role: str) -> None:
        self._role = role
        named = [(source, name) for source in sources if (name := name_of(source)).entities]
        if role == "mask":
            # A subject without a brain mask must not get a lesion's mask in its place.
            masks = [each for each in named if each[1].modality in ("mask", "brainmask")]
            named = [each for each in masks if _is_brain_mask(each[1])] or masks
        elif role == "prediction":
            labels = [each for each in named if each[1].is_bids_label or not each[1].suffix]
            named = [each for each in labels if not _is_brain_mask(each[1])]
        self._files: dict[str, list[tuple[Source, Name]]] = {}
        for source, name in named:
            self._files.setdefault(name.entities["sub"], []).append((source, name))

    def closest(self, scan: Source, tested: Collection[Path]) -> list[Source]:
        """Those that fit `scan` best. `tested` has the real paths of all the scans."""
        own = name_of(scan)
        files = self._files.get(own.entities.get("sub", ""), [])
        if self._role not in LABEL_ROLES:
            files = [each for each in files if each[1].modality == own.modality]
        if self._role in SCAN_ROLES:
            files = [
                (source, name)
                for source, name in files
                if _agree(own, name, apart_from=("ses", "run", "desc"))
                and (source.files[0].resolve() not in tested or _is_earlier(name, own))
            ]
            if len({name.entities.get("ses") for _, name in files}) > 1:
                return [source for source, _ in files]
        else:
            modalities = {name_of(part).modality for part in scan.parts or [scan]}
            files = [each for each in files if _serves(each[1], own, modalities)]
        shared = [len(name.entities.items() & own.entities.items()) for _, name in files]
        return [each[0] for each, count in zip(files, shared, strict=True) if count == max(shared)]


def _is_brain_mask(name: Name) -> bool:
    described = (name.entities.get(key, "").lower() for key in ("desc", "label"))
    return name.modality == "brainmask" or (name.modality == "mask" and "brain" in described)


def _agree(one: Name, other: Name, apart_from: Collection[str]) -> bool:
    keys = (one.entities.keys() & other.entities.keys()) - set(apart_from)
    return all(one.entities[key] == other.entities[key] for key in keys)


def _is_earlier(one: Name, other: Name) -> bool:
    """Only numbers have a known order."""
    first, second = (name.entities.get("ses", "") for name in (one, other))
    return first.isdecimal() and second.isdecimal() and int(first) < int(second)


def _serves(partner: Name, scan: Name, modalities: Collection[str]) -> bool:
    def space(name: Name) -> str | None:
        label = modality_key(name.entities.get("space", _OWN_SPACES[0]))
        return None if label in _OWN_SPACES or label in modalities else label

    return (
        _agree(scan, partner, apart_from=("desc", "space"))
        and space(partner) == space(scan)
        and all(key in scan.entities for key in _BINDING if key in partner.entities)
        and modality_key(partner.entities.get("mod", scan.suffix)) in modalities
    )
