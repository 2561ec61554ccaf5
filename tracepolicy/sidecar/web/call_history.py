"""This module reads the history that one decision of the guard needs, within limits."""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tracepolicy.model.span_records import SpanKey
from tracepolicy.sidecar.web.proposed_calls import IDS, with_ancestors
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, people, related, reservations, windows
from tracepolicy.store.masking import IS_MASKED
from tracepolicy.store.row_sizes import SMALLEST_ROW, row_sizes
from tracepolicy.store.segments import UNREADABLE, no_rows
from tracepolicy.store.windows import EpisodeWindow

SMALL_EPISODE = 4 << 20  # bytes; this much is read of any episode if no rule reads its history
MOST_RESERVATIONS = 2000  # that are read of one episode
MOST_RESERVED_BYTES = 16 << 20
MOST_UNJUDGED_BYTES = 16 << 20  # of other episodes' spans


@dataclass(frozen=True)
class CallHistory:
    """The rows of a call's episode: stored, reserved and still open."""

    rows: pl.DataFrame  # as `for_members` gives them
    arrived: pl.DataFrame  # the ids of the stored spans
    reserved: Mapping[SpanKey, pl.DataFrame]
    window: EpisodeWindow  # the stored rows, and what is missing of them and of the reservations
    covered: Mapping[str, int]  # the traces whose unjudged rows are all here, each with its last batch

    def unreported(self, call: SpanKey, still_open: pl.DataFrame) -> set[SpanKey]:
        """Return the reserved spans that may have ended: all but those that the request shows to be running."""
        reserved = {key for rows in self.reserved.values() for key in rows[IDS].iter_rows()}
        if not reserved:
            return reserved
        known = (self.arrived, still_open, with_ancestors(self.rows, call))
        return reserved.difference(*(each[IDS].iter_rows() for each in known))


def read_history(
    database: sqlite3.Connection,
    folder: Path,
    traces: Collection[str],
    episodes: Collection[str],
    still_open: pl.DataFrame,
    most: int,
) -> CallHistory:
    """Read up to about `most` bytes of these traces and episodes, and their latest reservations."""
    near = related.within(database, most, traces, episodes)
    names = {*traces, *episodes, *near.episodes, *near.traces}
    reserved, left_out = reservations.in_episodes(database, names, MOST_RESERVATIONS, MOST_RESERVED_BYTES)
    window = windows.latest(database, folder, {*traces, *(trace_id for trace_id, _ in reserved)}, episodes, most)
    arrived = window.rows.filter(record="span")[IDS]
    others = pl.concat([still_open, *reserved.values()]).join(arrived, on=IDS, how="anti")
    rows = pl.concat([for_members(window.rows), for_members(others)], rechunk=True)
    covered = {
        each.trace_key: each.last_batch for each in window.traces if (each.unjudged_batch or 0) >= window.judged_from
    }
    if left_out is not None:
        window.missing_until = max(window.missing_until or 0, left_out)
    return CallHistory(rows, arrived, reserved, window, covered)


def read_unjudged(
    database: sqlite3.Connection, folder: Path, whose: Collection[int], covered: Mapping[str, int]
) -> pl.DataFrame | None:
    """Return the rows that await judging in the traces that may name these people, or None if they are too many.

    They come with the rest of their episodes, if that fits too.
    """
    most = MOST_UNJUDGED_BYTES // SMALLEST_ROW
    waiting = people.waiting_traces(database, whose, most)
    if len(waiting) == most:
        return None
    waiting = [each for each in waiting if covered.get(each.trace_key) != each.last_batch]
    near = related.within(database, MOST_UNJUDGED_BYTES, [each.trace_key for each in waiting])
    if near.is_complete:
        return for_members(windows.whole(database, folder, list(near.traces.values())).rows)
    ranges = {each.trace_key: (each.unjudged_batch, each.last_batch) for each in waiting if each.unjudged_batch}
    parts, size = [no_rows()], 0
    try:
        for rows in filter(len, index.stored_rows(database, folder, ranges)):
            firsts = {trace_key: ranges[trace_key][0] for trace_key in rows["trace_key"].unique()}
            parts.append(rows.filter(pl.col("batch") >= pl.col("trace_key").replace_strict(firsts)))
            size += int(row_sizes(parts[-1]).sum())
            if size > MOST_UNJUDGED_BYTES:
                return None
    except UNREADABLE:
        return None
    return for_members(pl.concat(parts, rechunk=True))


def for_members(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a span table with the columns that `find_members` needs, and `IS_MASKED`."""
    return rows.select(
        *SCHEMA.names(),
        (pl.col(IS_MASKED) if IS_MASKED in rows else pl.repeat(False, pl.len())).alias(IS_MASKED),
        trace_key="trace_key" if "trace_key" in rows else "trace_id",
        is_span=pl.col("record") == "span",
        own_span="span_id",
        began="start",
    )
