"""This module works out what a round may conclude from a window that is not the whole of its episodes."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from hashlib import sha256

import polars as pl

from tracepolicy.engine.missing_history import MISSING_UNTIL, REASON
from tracepolicy.events import Events
from tracepolicy.policy import Policy
from tracepolicy.store import episodes, finding_spans, repairs
from tracepolicy.store.masking import IS_MASKED
from tracepolicy.store.windows import Window

_SPAN = ["trace_key", "span_id"]


def with_missing_until(database: sqlite3.Connection, policy: Policy, window: Window, events: Events) -> Events:
    """Tell the engine up to when each episode may lack events. `events` were built from at least the window's rows."""
    table = events.table
    marks = [
        _after_repair(database, table),
        *([] if window.is_whole else [_in_window(database, policy, window, table)]),
    ]
    if not any(mark is not None for mark in marks):
        return events
    table = table.with_columns(pl.max_horizontal(mark for mark in marks if mark is not None).alias(MISSING_UNTIL))
    return replace(events, table=table.with_columns(pl.col("incomplete") | pl.col(MISSING_UNTIL).is_not_null()))


def _after_repair(database: sqlite3.Connection, events: pl.DataFrame) -> pl.Expr | None:
    if not (damaged := repairs.damaged_episodes(database, events["episode"].unique().to_list())):
        return None
    return pl.when(pl.col("episode").is_in(list(damaged))).then(pl.lit(episodes.last_repair(database), pl.Int64))


def _in_window(database: sqlite3.Connection, policy: Policy, window: Window, events: pl.DataFrame) -> pl.Expr | None:
    marks = [mark for mark in (window.missing_until, _last_hidden(policy, window, events)) if mark is not None]
    if not marks:
        return None
    # One long trace may hold many conversations, and those that began since have lost nothing.
    stored = episodes.read_episodes(database, episode=events["episode"].unique().to_list())
    began = pl.concat([each.select("episode", "start_ns") for each in (events, stored)])
    older = began["episode"].filter(began["start_ns"] <= max(marks))
    is_older = pl.col("episode").is_in(older.implode()) | (events["episode"].n_unique() == 1)
    return pl.when(is_older).then(pl.lit(max(marks), pl.Int64))


def _last_hidden(policy: Policy, window: Window, events: pl.DataFrame) -> int | None:
    """Return the latest end of a masked row from which events might have been read, such as a transcript.

    A call's own masked arguments and result hide no event, unless a signal reads them. Rules know that they are masked.
    """
    rows = window.rows.select(IS_MASKED, "record", "trace_id", "span_id", "end").filter(IS_MASKED)
    if not policy.signals:
        calls = events.filter(kind="call", inferred=False).select("trace_id", "span_id", record=pl.lit("span"))
        rows = rows.join(calls, on=calls.columns, how="anti")
    return rows.select(pl.col("end").max()).item()  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Scope:
    """What a round has a say on."""

    reported: pl.Series  # marks the events that get findings
    revisable: dict[str, str]  # the findings that those replace, by id, with their rules; the others stand


def scope_of(database: sqlite3.Connection, window: Window, events: pl.DataFrame, traces: Collection[str]) -> Scope:
    """Return the scope: the rows from `judged_from` on, and earlier spans whose findings wait for a later one.

    `events` has the columns `trace_key` and `batch`.
    """
    rows = window.rows.select(*_SPAN, "batch", "start")
    judged = rows.filter(pl.col("batch") >= window.judged_from).select(_SPAN)
    standing = finding_spans.standing(database, traces, rows.select(pl.col("start").min()).item() or 0)
    standing = standing.filter(pl.col("reason") != REASON)
    waiting = standing.filter("may_change").join(events.select(_SPAN), on=_SPAN, how="semi")
    revisable = pl.concat([standing.join(judged, on=_SPAN, how="semi", nulls_equal=True), waiting])
    is_awaited = pl.struct(_SPAN).is_in(waiting.select(pl.struct(_SPAN)).to_series().implode())
    reported = events.select((pl.col("batch") >= window.judged_from) | is_awaited).to_series()
    return Scope(reported, dict(revisable.select("id", "rule").iter_rows()))


def within_scope(database: sqlite3.Connection, found: pl.DataFrame, window: Window, scope: Scope) -> pl.DataFrame:
    """Keep the findings in the round's scope, and one finding for each rule and episode that says what is missing."""
    stands_for_all = pl.col("reason") == REASON
    names = found.select(pl.format("{}\n{}\n{}", "rule", "episode", "reason").filter(stands_for_all)).to_series()
    ids = [sha256(name.encode()).hexdigest()[:20] for name in names]
    once = found.filter(stands_for_all).with_columns(id=pl.Series(ids, dtype=pl.String))
    once = once.filter(~pl.col("id").is_in(finding_spans.known(database, ids)))
    is_in_scope = (pl.col("batch") >= window.judged_from) | pl.col("id").is_in(list(scope.revisable))
    return pl.concat([found.filter(~stands_for_all, is_in_scope), once])
