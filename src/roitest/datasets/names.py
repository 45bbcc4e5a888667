"""What a file's name says under the conventions of BIDS, BraTS, nnU-Net and Cellpose."""

from __future__ import annotations

import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from roitest.io.formats import split_name
from roitest.io.sources import Source

_SYNONYMS = {"t1w": "t1", "t1n": "t1", "t1c": "t1ce", "t2w": "t2", "t2f": "flair"}
_BRATS_MODALITIES = ("t1", "t1ce", "t2", "flair")
_BIDS_LABELS = ("mask", "brainmask", "dseg", "probseg", "seg", "roi")
_BIDS_SUBJECT = re.compile(r"sub-[A-Za-z0-9+]+(?=_|$)")
# The number that follows is the visit's.
_BRATS_PATIENT = re.compile(r"BraTS-[A-Z]+(-[A-Z]+)?-\d{5}(?=-\d{3})", re.IGNORECASE)
CELLPOSE_LABELS = "_cp_masks"
# Cellpose writes these beside its scans. Newer releases add the labels' suffix to each.
_CELLPOSE_OTHERS = re.compile(r"(.+)_(cp_output\.png|outlines\.png|flows\.tif|dP\.tif|seg\.npy)")


class Name(NamedTuple):
    """`sub-01_ses-2_FLAIR`, `Brats18_2013_2_1_flair` or `case_0000`: a case, then a suffix."""

    case: str
    suffix: str
    entities: dict[str, str]
    """The keys and values of a BIDS name. Other names have none."""

    @classmethod
    def of(cls, stem: str) -> Name:
        if not _BIDS_SUBJECT.match(stem):
            *case, suffix = re.split("[_-](?=[^_-]*$)", stem)
            return cls("".join(case), suffix, {})
        words = stem.split("_")
        suffix = "" if "-" in words[-1] else words.pop()
        # A bare word, as in sub-01_FLAIR_mask, is the modality that the file was made from.
        pairs = (word.partition("-")[::2] if "-" in word else ("mod", word) for word in words)
        return cls("_".join(words), suffix, dict(pairs))

    @property
    def modality(self) -> str:
        return modality_key(self.suffix)

    @property
    def is_numbered(self) -> bool:
        """As nnU-Net numbers its channels."""
        return bool(self.case and re.fullmatch("[0-9]{4}", self.suffix))

    @property
    def is_brats(self) -> bool:
        return bool(self.case) and not self.entities and self.modality in _BRATS_MODALITIES

    @property
    def is_bids_label(self) -> bool:
        return bool(self.entities) and self.modality in _BIDS_LABELS


def modality_key(suffix: str) -> str:
    """The same for T1w, t1 and t1n, and for 1 and 0001."""
    return suffix.zfill(4) if suffix.isdigit() else _SYNONYMS.get(suffix.lower(), suffix.lower())


def stem_of(source: Source) -> str:
    """macOS spells accents in its own way."""
    return unicodedata.normalize("NFC", split_name(os.path.abspath(source.name))[0])


def name_of(source: Source) -> Name:
    """Of a scan with a file for each modality, the first file's."""
    return Name.of(stem_of(source.parts[0] if source.parts else source))


def without_labels(sources: list[Source]) -> list[Source]:
    """Masks and segmentations are no scans, unless nothing else was given."""
    named = [(source, source.files[0].parent, name_of(source)) for source in sources]
    cases = {(folder, name.case) for _, folder, name in named if name.is_brats}
    stems = set(map(stem_of, sources))
    scans = [
        source
        for source, folder, name in named
        if not (name.is_bids_label or (name.modality == "seg" and (folder, name.case) in cases))
        and not _is_from_cellpose(source, stems)
    ]
    return scans or sources


def _is_from_cellpose(source: Source, stems: set[str]) -> bool:
    other = _CELLPOSE_OTHERS.fullmatch(unicodedata.normalize("NFC", Path(source.name).name))
    return stem_of(source).endswith(CELLPOSE_LABELS) or (other is not None and other[1] in stems)


def patient_named_by(source: Source) -> str | None:
    """The BIDS subject or the BraTS patient."""
    path, name = Path(source.name), name_of(source)
    for part in (stem_of(source), *reversed(path.parent.parts)):
        if found := _BIDS_SUBJECT.match(part) or _BRATS_PATIENT.match(part):
            return found[0]
    if name.is_brats:
        is_unique = name.case.lower().startswith("brats")
        return name.case if is_unique else (path.parent / name.case).as_posix()
    return None
