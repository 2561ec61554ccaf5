"""This module hides secrets in the texts that reports, pages and notifications show."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from tracepolicy.model.content import canonical, decode_json
from tracepolicy.policy import Policy
from tracepolicy.scan.detectors import MASK_PREFILTER, is_secret_name, mask
from tracepolicy.sql.database import workspace
from tracepolicy.sql.prefilter import matches_decoded
from tracepolicy.sql.query import Query


class DisplayRedactor:
    """A redactor that hides what the detectors find, and whatever the policy's `forbid_content` patterns match."""

    def __init__(self, policy: Policy) -> None:
        self._patterns = [each for rule in policy.rules if rule.forbid_content for each in rule.forbid_content.patterns]

    def events(self, events: pl.DataFrame, also: Sequence[str] = ()) -> pl.DataFrame:
        """Return the events with `args`, `text` and the columns in `also` redacted."""
        return events.with_columns(
            (self.json if name in ("args", "result") else self.texts)(events[name]) for name in ("args", "text", *also)
        )

    def texts(self, texts: pl.Series) -> pl.Series:
        """Return plain texts, redacted."""
        if not texts.count():
            return texts
        positions = matches_decoded(texts, MASK_PREFILTER).arg_true()
        if len(positions):
            texts = texts.clone().scatter(
                positions, pl.Series(list(map(mask, texts.gather(positions))), dtype=pl.String)
            )
        if not self._patterns:
            return texts
        query, hidden = Query(), "text"
        for pattern in self._patterns:
            hidden = f"regexp_replace({hidden}, {query.bind(pattern)}, '<hidden>', 'g')"
        with workspace(texts.to_frame("text").with_row_index()) as space:
            return space.run(query, f"SELECT {hidden} FROM events ORDER BY index").to_series().alias(texts.name)

    def values(self, texts: pl.Series) -> pl.Series:
        """Return texts redacted, where some may be JSON objects or lists, in which a field's name can mark a secret."""
        positions = [at for at, text in enumerate(texts) if text.startswith(("{", "[")) and _is_json(text)]
        shown = self.texts(texts)
        return shown.clone().scatter(positions, self.json(texts.gather(positions))) if positions else shown

    def json(self, texts: pl.Series) -> pl.Series:
        """Return JSON texts, redacted value by value so that they are still JSON."""
        positions = (texts.is_not_null() if self._patterns else matches_decoded(texts, MASK_PREFILTER)).arg_true()
        if positions.is_empty():
            return texts
        values = [[decode_json(text)] for text in texts.gather(positions)]
        slots = [slot for holder in _containers(values) for slot in _slots(holder)]
        plain = [str(holder[key]) for holder, key in slots]
        for (holder, key), before, after in zip(
            slots, plain, self.texts(pl.Series(plain, dtype=pl.String)), strict=True
        ):
            if before and isinstance(key, str) and is_secret_name(key):
                holder[key] = "<secret>"
            elif after != before:
                holder[key] = after
        self._redact_keys([holder for holder in _containers(values) if isinstance(holder, dict)])
        return texts.clone().scatter(positions, pl.Series([canonical(value) for (value,) in values], dtype=pl.String))

    def _redact_keys(self, objects: list[dict[str, Any]]) -> None:
        """Redact the keys in place, since a map may be keyed by tokens or card numbers."""
        keys = list({key: None for each in objects for key in each})
        shown = dict(zip(keys, self.texts(pl.Series(keys, dtype=pl.String)), strict=True))
        for each in objects:
            for number, key in enumerate([key for key in each if shown[key] != key], 1):
                each[f"{shown[key]} {number}" if shown[key] in each else shown[key]] = each.pop(key)


def _is_json(text: str) -> bool:
    try:
        decode_json(text)
    except ValueError:
        return False
    return True


def _containers(root: list[Any]) -> list[Any]:
    """Return a list, and every list and object within it."""
    found: list[Any] = [root]
    for holder in found:
        items = holder.values() if isinstance(holder, dict) else holder
        found.extend(item for item in items if isinstance(item, dict | list))
    return found


def _slots(holder: Any) -> list[tuple[Any, Any]]:
    """Return the container with each of its keys that holds a string or a number."""
    items = holder.items() if isinstance(holder, dict) else enumerate(holder)
    return [(holder, key) for key, item in items if item is not None and not isinstance(item, dict | list | bool)]
