"""Count each call and decision once, though its trace is judged many times.

A strand's tally says what has been counted of it. Only what a new judging adds to that is counted.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import polars as pl

_SEPARATOR = "\x1f"
_decode = msgspec.msgpack.Decoder(dict[str, int]).decode


class Counted(NamedTuple):
    kind: str  # call or approval
    outcome: str  # or the decision
    blocked_by: str
    has_content: bool
    service_version: str
    tool: str


def tally(events: pl.DataFrame, earlier: Mapping[str, bytes | None]) -> tuple[dict[str, bytes], dict[Counted, int]]:
    """The tallies that changed, by strand, and what is new in them. `events` has a column `strand`."""
    fields = (
        pl.col("kind"),
        pl.coalesce("decision", "outcome"),
        pl.col("blocked_by"),
        pl.when(pl.col("args_state") == "known").then(pl.lit("known")),
        pl.col("service_version"),
        pl.col("tool"),
    )
    names = Counted._fields
    counts = (
        events.select("strand", *(field.alias(name) for field, name in zip(fields, names, strict=True)))
        .filter(pl.col("kind").is_in(["call", "approval"]))
        .group_by("strand", *names)
        .len()
    )
    parts = (pl.col(name).fill_null("").str.replace_all(_SEPARATOR, " ", literal=True) for name in names)
    by_strand = counts.select("strand", "len", key=pl.concat_str(parts, separator=_SEPARATOR)).group_by("strand").all()
    tallies, added = {}, Counter[str]()
    for strand, numbers, keys in by_strand.iter_rows():
        now, before = dict(zip(keys, numbers, strict=True)), _decode(earlier.get(strand) or b"\x80")
        if now != before:
            tallies[strand] = msgspec.msgpack.encode(_advance(before, now, added))
    return tallies, {_parsed(key): number for key, number in added.items()}


def _advance(before: dict[str, int], now: dict[str, int], added: Counter[str]) -> dict[str, int]:
    """A call that a late span turned from ok to failed was counted already, so it pays for the gain in failures."""
    lost = {key: number - now.get(key, 0) for key, number in before.items() if number > now.get(key, 0)}
    for key, number in now.items():
        gain = number - before.get(key, 0)
        for other in lost:
            if gain > 0 and other[0] == key[0]:
                moved = min(gain, lost[other])
                gain, lost[other] = gain - moved, lost[other] - moved
        if gain > 0:
            added[key] += gain
    return now | {key: now.get(key, 0) + number for key, number in lost.items() if number}


def _parsed(key: str) -> Counted:
    kind, outcome, blocked_by, content, version, tool = key.split(_SEPARATOR)
    return Counted(kind, outcome, blocked_by, bool(content), version, tool)
