"""This module hides secrets in the texts that reports, pages and notifications show."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from tracepolicy.model.content import canonical, decode_json
from tracepolicy.policy import Policy
from tracepolicy.scan.detectors import MASK_CUE, is_secret_name, mask
from tracepolicy.sql.database import workspace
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
        positions = texts.str.contains(MASK_CUE).fill_null(False).arg_true()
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

    def json(self, texts: pl.Series) -> pl.Series:
        """Return JSON texts, redacted value by value so that they are still JSON."""
        positions = (
            texts.is_not_null() if self._patterns else texts.str.contains(MASK_CUE).fill_null(False)
        ).arg_true()
        if positions.is_empty():
            return texts
        values = [[decode_json(text)] for text in texts.gather(positions)]
        slots = [slot for value in values for slot in _slots(value)]
        plain = [str(holder[key]) for holder, key in slots]
        for (holder, key), before, after in zip(
            slots, plain, self.texts(pl.Series(plain, dtype=pl.String)), strict=True
        ):
            if before and isinstance(key, str) and is_secret_name(key):
                holder[key] = "<secret>"
            elif after != before:
                holder[key] = after
        return texts.clone().scatter(positions, pl.Series([canonical(value) for (value,) in values], dtype=pl.String))


def _slots(root: list[Any]) -> list[tuple[Any, Any]]:
    """Return each container and key that holds a string or a number."""
    slots: list[tuple[Any, Any]] = []
    pending: list[Any] = [root]
    while pending:
        holder = pending.pop()
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(item, dict | list):
                pending.append(item)
            elif item is not None and not isinstance(item, bool):
                slots.append((holder, key))
    return slots
