"""What turned scans into scores. Scores of two pipelines cannot be ranked together."""

from __future__ import annotations

import dataclasses
import hashlib
from numbers import Real
from typing import Any, NamedTuple

from roitest.errors import OptionError
from roitest.frontend.sources import Source
from roitest.stats.fingerprints import code_digest

_LONGEST_TUPLE = 8
_WORDS = {
    "source": "model",
    "selection": "selection",
    "score": "`score` (--score)",
    "layout": "kind of image",
    "channel": "`channel` (--channel)",
    "modalities": "`modalities` (--modalities)",
}


class Pipeline(NamedTuple):
    """Each part in words, or None where it is not known. Files hold these words."""

    source: str | None = None
    selection: str | None = None
    score: str | None = None
    layout: str | None = None
    channel: str | None = None
    modalities: str | None = None

    def joined(self, other: Pipeline) -> Pipeline:
        """With all that either knows."""
        return Pipeline._make(own or others for own, others in zip(self, other, strict=True))

    def require_same(self, tested: Pipeline) -> None:
        for name, fitted, given in zip(self._fields, self, tested, strict=True):
            if None not in (fitted, given) and fitted != given:
                raise OptionError(
                    f"The controls were fitted with another {_WORDS[name]}: {fitted}, not "
                    f"{given}. Test with that one, or fit the controls again."
                )


def source_words(source: Source) -> str:
    """Nothing tells what made a saved prediction."""
    return f"SHA-256 {source.digest()[:16]}" if source.can_rerun else "saved predictions"


def score_words(score: Any) -> str:
    return "the peak" if score is None else rule_words(score)


def layout_words(channels: int, axes: int) -> str:
    return f"{channels} channel(s) in {axes}-D"


def rule_words(rule: Any) -> str:
    """Like its repr, but the same for 0 and 0.0, and when a later release adds a field."""
    if rule is None or isinstance(rule, bool | str):
        return repr(rule)
    if isinstance(rule, Real):
        return f"{float(rule) + 0.0:.12g}"
    if isinstance(rule, tuple):
        words = f"({', '.join(map(rule_words, rule))})"
        digest = hashlib.sha256(words.encode()).hexdigest()[:12]
        return words if len(rule) <= _LONGEST_TUPLE else f"<{len(rule)} numbers, {digest}>"
    if not (dataclasses.is_dataclass(rule) and type(rule).__module__.startswith("roitest.")):
        return f"your own (SHA-256 {code_digest(rule)[:16]})"
    fields = ((each, getattr(rule, each.name)) for each in dataclasses.fields(rule))
    given = (f"{each.name}={rule_words(value)}" for each, value in fields if value != each.default)
    return f"{type(rule).__name__}({', '.join(given)})"
