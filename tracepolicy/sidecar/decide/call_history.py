"""This module reads the history that one decision of the guard needs, within limits."""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from tracepolicy.model.span_records import SpanKey
from tracepolicy.sidecar.decide.proposed_calls import IDS, with_ancestors
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, people, related, reservations, windows
from tracepolicy.store.earlier_spans import EarlierSpans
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

    @cached_property
    def reserved_spans(self) -> set[SpanKey]:
        """The spans of the calls that were allowed, and the spans above those."""
        return {key for rows in self.reserved.values() for key in zip(rows["trace_id"], rows["span_id"], strict=True)}

    def have_arrived(self, spans: Collection[SpanKey]) -> set[SpanKey]:
        """Return those of these spans that are stored."""
        return _among(self.arrived, spans)

    def unreported(self, calls: Collection[SpanKey], still_open: Collection[SpanKey]) -> set[SpanKey]:
        """Return the reserved spans that may have ended: all but those that the requests show to be running."""
        left = self.reserved_spans.difference(still_open)
        left -= self.have_arrived(left)
        traces = {trace_id for trace_id, _ in left}
        return left.difference(*(with_ancestors(self.rows, each)[IDS].rows() for each in calls if each[0] in traces))


def _among(ids: pl.DataFrame, spans: Collection[SpanKey]) -> set[SpanKey]:
    if not spans:
        return set()
    return set(ids.filter(ids["span_id"].is_in([span_id for _, span_id in spans])).rows()).intersection(spans)


def read_history(
    database: sqlite3.Connection,
    folder: Path,
    traces: Collection[str],
    episodes: Collection[str],
    still_open: pl.DataFrame,
    most: int,
    in_memory: windows.RowsInMemory | None = None,
    earlier: EarlierSpans | None = None,
) -> CallHistory:
    """Read up to about `most` bytes of these traces and episodes, and their latest reservations."""
    near = related.within(database, most, traces, episodes)
    names = {*traces, *episodes, *near.episodes, *near.traces}
    calls = reservations.in_episodes(database, names, MOST_RESERVATIONS + 1)
    wanted = {*traces, *(trace_id for trace_id, _ in calls[:MOST_RESERVATIONS])}
    further = related.within(database, most - near.memory, wanted - near.traces.keys())
    if near.is_complete and further.is_complete:
        window = windows.whole(database, folder, list((near.traces | further.traces).values()), in_memory)
    else:
        window = windows.latest(database, folder, wanted, episodes, most)
    if earlier:
        window.rows = earlier.redacted(window.rows)
    arrived, open_traces = window.rows["record", *IDS].filter(record="span")[IDS], set(still_open["trace_id"])
    if len(calls) <= MOST_RESERVATIONS:
        # A round may end such a reservation at any moment, and the request has the spans above it that are still open.
        spent = _among(arrived, [each for each in calls if each[0] in open_traces])
        calls = [each for each in calls if each not in spent]
    reserved, left_out = reservations.read(database, calls, MOST_RESERVATIONS, MOST_RESERVED_BYTES)
    others = pl.concat([still_open, *reserved.values()], rechunk=True).join(arrived, on=IDS, how="anti")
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
