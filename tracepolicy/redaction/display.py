"""Keep secrets out of everything that is shown."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from tracepolicy.model.content import canonical, decode_json
from tracepolicy.policy import Policy
from tracepolicy.scan.detectors import MASK_CUE, is_secret_name, mask
from tracepolicy.sql.database import workspace
from tracepolicy.sql.query import Query


class DisplayRedactor:
    """Hides what the detectors find, and whatever the policy's own `forbid_content` patterns match."""

    def __init__(self, policy: Policy) -> None:
        self._patterns = [each for rule in policy.rules if rule.forbid_content for each in rule.forbid_content.patterns]

    def events(self, events: pl.DataFrame, also: Sequence[str] = ()) -> pl.DataFrame:
        return events.with_columns(
            (self.json if name in ("args", "result") else self.texts)(events[name]) for name in ("args", "text", *also)
        )

    def texts(self, texts: pl.Series) -> pl.Series:
        if not texts.count():
            return texts
        cued = texts.str.contains(MASK_CUE).fill_null(False).arg_true()
        if len(cued):
            texts = texts.clone().scatter(cued, pl.Series(list(map(mask, texts.gather(cued))), dtype=pl.String))
        if not self._patterns:
            return texts
        query, hidden = Query(), "text"
        for pattern in self._patterns:
            hidden = f"regexp_replace({hidden}, {query.bind(pattern)}, '<hidden>', 'g')"
        with workspace(texts.to_frame("text").with_row_index()) as space:
            return space.run(query, f"SELECT {hidden} FROM events ORDER BY index").to_series().alias(texts.name)

    def json(self, texts: pl.Series) -> pl.Series:
        """Value by value, so that the result is still JSON."""
        cued = (texts.is_not_null() if self._patterns else texts.str.contains(MASK_CUE).fill_null(False)).arg_true()
        if cued.is_empty():
            return texts
        values = [[decode_json(text)] for text in texts.gather(cued)]
        slots = [slot for value in values for slot in _slots(value)]
        plain = [str(holder[key]) for holder, key in slots]
        for (holder, key), before, after in zip(
            slots, plain, self.texts(pl.Series(plain, dtype=pl.String)), strict=True
        ):
            if before and isinstance(key, str) and is_secret_name(key):
                holder[key] = "<secret>"
            elif after != before:
                holder[key] = after
        return texts.clone().scatter(cued, pl.Series([canonical(value) for (value,) in values], dtype=pl.String))


def _slots(root: list[Any]) -> list[tuple[Any, Any]]:
    """Each container and key that holds a string or a number."""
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
