"""This module hides secrets in the texts that reports, pages and notifications show."""

from collections.abc import Sequence
from typing import Any, NewType

import polars as pl

from tracepolicy.model.content import canonical, decode_json
from tracepolicy.policy import Policy
from tracepolicy.scan.detectors import mask
from tracepolicy.scan.detectors.masking import DISPLAY_TOKENIZER, MASK_PREFILTERS, named_tokens
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.prefilter import matches_decoded, replaced
from tracepolicy.sql.query import Query

# What a report takes events as. Only `DisplayRedactor.events` makes it, so the type checker refuses raw ones.
RedactedEvents = NewType("RedactedEvents", pl.DataFrame)

# The episode's name, which findings are joined on, is hidden only as it is written out.
_SHOWN_AS_IS = (
    *("episode", "seq", "kind", "trace_id", "span_id", "start_ns", "end_ns", "has_time", "outcome", "decision"),
    *("effect", "scope", "args_state", "result_state", "input_tokens", "output_tokens", "cost", "inferred", "dialect"),
)
_JSON = ("args", "result", "evaluations")
_SHOWN_REDACTED = (
    *(
        "args",
        "result",
        "text",
        "result_text",
        "tool",
        "call_id",
        "error",
        "blocked_by",
        "approver",
        "role",
        "method",
        "model",
    ),
    *("service", "service_version", "environment", "agent", "user", "tenant", "scenario"),
)


class DisplayRedactor:
    """A redactor that hides what the detectors find, and whatever the policy's `forbid_content` patterns match."""

    def __init__(self, policy: Policy) -> None:
        self._patterns = policy.content_patterns

    def events(self, events: pl.DataFrame, also: Sequence[str] = ()) -> RedactedEvents:
        """Return the events as people may see them, with the further columns in `also`.

        Only listed columns are there, so one that events gain stays out of reports until it is listed. Transcripts
        and attributes are left out, and so is content that was cut short, since a secret may have been cut in two.
        """
        redacted = list(dict.fromkeys((*_SHOWN_REDACTED, *{"evaluations"}.intersection(events.columns), *also)))
        plain = pl.when(pl.col("result_state") == "unparsed").then("result_text")
        listed = events.with_columns(result_text=plain).select(*_SHOWN_AS_IS, *redacted)
        return RedactedEvents(self.columns(listed, redacted))

    def columns(self, table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """Return the table with these columns of events redacted."""
        return table.with_columns((self.json if name in _JSON else self.texts)(table[name]) for name in names)

    def texts(self, texts: pl.Series) -> pl.Series:
        """Return plain texts, redacted."""
        return self._without_patterns(masked(texts)) if texts.count() else texts

    def _without_patterns(self, texts: pl.Series) -> pl.Series:
        if not self._patterns or texts.is_empty():
            return texts
        query, hidden = Query(), "text"
        for pattern in self._patterns:
            hidden = f"regexp_replace({hidden}, {query.bind(pattern)}, '<hidden>', 'g')"
        space = Workspace(texts.to_frame("text").with_row_index())
        return space.run(query, f"SELECT {hidden} FROM events ORDER BY index").to_series().alias(texts.name)

    def values(self, texts: pl.Series) -> pl.Series:
        """Return texts redacted, where some may be JSON objects or lists, which stay JSON."""
        positions = [at for at, text in enumerate(texts) if text.startswith(("{", "[")) and _is_json(text)]
        shown = self.texts(texts)
        return shown.clone().scatter(positions, self.json(texts.gather(positions))) if positions else shown

    def json(self, texts: pl.Series) -> pl.Series:
        """Return JSON texts, redacted so that they are still canonical JSON."""
        positions = (texts.is_not_null() if self._patterns else matches_decoded(texts, *MASK_PREFILTERS)).arg_true()
        if positions.is_empty():
            return texts
        values = [decode_json(DISPLAY_TOKENIZER.text(f"[{text}]")) for text in texts.gather(positions)]
        slots = [slot for holder in _containers(values) for slot in _slots(holder)]
        plain = [str(holder[key]) for holder, key in slots]
        for (holder, key), before, after in zip(slots, plain, self._shown(plain), strict=True):
            if after != before:
                holder[key] = after
        self._redact_keys([holder for holder in _containers(values) if isinstance(holder, dict)])
        return texts.clone().scatter(positions, pl.Series([canonical(value) for (value,) in values], dtype=pl.String))

    def _shown(self, tokenized: list[str]) -> pl.Series:
        return self._without_patterns(pl.Series(list(map(named_tokens, tokenized)), dtype=pl.String))

    def _redact_keys(self, objects: list[dict[str, Any]]) -> None:
        """Redact the keys in place, since a map may be keyed by tokens or card numbers."""
        keys = list({key: None for each in objects for key in each})
        shown = dict(zip(keys, self._shown(keys), strict=True))
        for each in objects:
            for number, key in enumerate([key for key in each if shown[key] != key], 1):
                each[f"{shown[key]} {number}" if shown[key] in each else shown[key]] = each.pop(key)


def masked(texts: pl.Series) -> pl.Series:
    """Return the texts with the name of its kind in place of each secret, card number and national id."""
    return replaced(texts, MASK_PREFILTERS, mask)


def tokenized(texts: pl.Series) -> pl.Series:
    """Return the texts as a store would hold them, for an expression whose value is then masked and shown."""
    return replaced(texts, DISPLAY_TOKENIZER.prefilters, DISPLAY_TOKENIZER.text)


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
