"""This module counts each call and approval once for the metrics, though its trace is judged many times.

The store keeps what has been counted of each trace, and only what a new judging adds to that is counted.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import polars as pl

_SEPARATOR = "\x1f"
_decode = msgspec.msgpack.Decoder(dict[str, int]).decode


class Counted(NamedTuple):
    """The labels under which a call or an approval is counted."""

    kind: str  # call or approval
    outcome: str  # or the decision
    blocked_by: str
    has_content: bool
    service_version: str
    tool: str
    service: str
    environment: str


def count_new(events: pl.DataFrame, earlier: Mapping[str, bytes | None]) -> tuple[dict[str, bytes], dict[Counted, int]]:
    """Return the counts to store for the traces whose counts changed, and what to add to the metrics.

    `events` has a column `trace_key`, and `earlier` has the counts that are stored.
    """
    fields = (
        pl.col("kind"),
        pl.coalesce("decision", "outcome"),
        pl.col("blocked_by"),
        pl.when(pl.col("args_state") == "known").then(pl.lit("known")),
        pl.col("service_version"),
        pl.col("tool"),
        pl.col("service"),
        pl.col("environment"),
    )
    names = Counted._fields
    counts = (
        events.select("trace_key", *(field.alias(name) for field, name in zip(fields, names, strict=True)))
        .filter(pl.col("kind").is_in(["call", "approval"]))
        .group_by("trace_key", *names)
        .len()
    )
    parts = (pl.col(name).fill_null("").str.replace_all(_SEPARATOR, " ", literal=True) for name in names)
    by_trace = (
        counts.select("trace_key", "len", key=pl.concat_str(parts, separator=_SEPARATOR)).group_by("trace_key").all()
    )
    changed, added = {}, Counter[str]()
    for trace_key, numbers, keys in by_trace.iter_rows():
        now, before = dict(zip(keys, numbers, strict=True)), _decode(earlier.get(trace_key) or b"\x80")
        if now != before:
            changed[trace_key] = msgspec.msgpack.encode(_advance(before, now, added))
    return changed, {_parsed(key): number for key, number in added.items()}


def _advance(before: dict[str, int], now: dict[str, int], added: Counter[str]) -> dict[str, int]:
    """Put a trace's new events in `added`, and return its counts to store.

    A late span can move a call to other labels, as from ok to failed. That call was counted already, so a gain under
    some labels is first set against the losses under others of the same kind.
    """
    lost = {key: number - now.get(key, 0) for key, number in before.items() if number > now.get(key, 0)}
    for key, number in now.items():
        gain = number - before.get(key, 0)
        for other in lost:
            if gain > 0 and other[0] == key[0]:  # a key starts with its kind
                moved = min(gain, lost[other])
                gain, lost[other] = gain - moved, lost[other] - moved
        if gain > 0:
            added[key] += gain
    return now | {key: now.get(key, 0) + number for key, number in lost.items() if number}


def _parsed(key: str) -> Counted:
    kind, outcome, blocked_by, content, *names = key.split(_SEPARATOR)
    return Counted(kind, outcome, blocked_by, bool(content), *names)
