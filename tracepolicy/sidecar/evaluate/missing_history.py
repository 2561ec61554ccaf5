"""This module works out which episodes may lack earlier events, because of a limit or of damage."""

import sqlite3
from dataclasses import replace

import polars as pl

from tracepolicy.engine.missing_history import MASKED_ROWS, MISSING_UNTIL, last_hidden
from tracepolicy.events import Events
from tracepolicy.policy import Policy
from tracepolicy.store import episodes, repairs
from tracepolicy.store.masking import IS_MASKED
from tracepolicy.store.windows import EpisodeWindow


def with_missing_until(database: sqlite3.Connection, policy: Policy, window: EpisodeWindow, events: Events) -> Events:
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


def _in_window(
    database: sqlite3.Connection, policy: Policy, window: EpisodeWindow, events: pl.DataFrame
) -> pl.Expr | None:
    hidden = last_hidden(policy, window.rows.select(*MASKED_ROWS, IS_MASKED).filter(IS_MASKED), events)
    marks = [mark for mark in (window.missing_until, hidden) if mark is not None]
    if not marks:
        return None
    # One long trace may hold many conversations, and those that began since have lost nothing.
    stored = episodes.read_episodes(database, episode=events["episode"].unique().to_list())
    began = pl.concat([each.select("episode", "start_ns") for each in (events, stored)])
    older = began["episode"].filter(began["start_ns"] <= max(marks))
    is_older = pl.col("episode").is_in(older.implode()) | (events["episode"].n_unique() == 1)
    return pl.when(is_older).then(pl.lit(max(marks), pl.Int64))
