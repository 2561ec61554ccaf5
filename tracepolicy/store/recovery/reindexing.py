"""This module compares the index of traces with the rows that the store holds, and mends the index."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tracepolicy.store import index
from tracepolicy.store.arrivals import Arrival
from tracepolicy.store.contents import batch_rows, file_rows
from tracepolicy.store.layout import SPANS
from tracepolicy.store.segments import of_traces
from tracepolicy.store.sql import EACH, listed

Batches = tuple[int, int]  # the first and the last

_HELD = """
    CREATE TEMP TABLE held (
        trace_key TEXT PRIMARY KEY, first_batch INTEGER, last_batch INTEGER, count INTEGER,
        indexed INTEGER,  -- how many of those rows are in the batches that the index knows of
        is_stale INTEGER  -- whether the index lacks some of them
    ) WITHOUT ROWID"""
_ADD_HELD = """
    WITH known AS (SELECT coalesce((SELECT ?2 <= last_batch FROM traces WHERE trace_key = ?1), false) AS is_indexed)
    INSERT INTO held SELECT ?1, ?2, ?2, ?3, ?3 * is_indexed, NOT is_indexed FROM known WHERE true
    ON CONFLICT DO UPDATE SET
        first_batch = min(first_batch, ?2), last_batch = max(last_batch, ?2), count = count + ?3,
        indexed = indexed + excluded.indexed, is_stale = is_stale OR excluded.is_stale"""


class _Part(NamedTuple):
    """A file, or a batch of the tail."""

    first_batch: int
    arrived: int
    rows: pl.DataFrame


def _parts(database: sqlite3.Connection, folder: Path) -> Iterator[_Part]:
    for file in index.files(database):
        yield _Part(file.first_batch, file.last_arrived, file_rows(folder / SPANS / file.name))
    for batch, arrived, packed in database.execute("SELECT batch, arrived, rows FROM tail ORDER BY batch"):
        yield _Part(batch, arrived, batch_rows(batch, packed))


def count_held(database: sqlite3.Connection, folder: Path, now: int) -> int:
    """Count each trace's rows, for the functions below. Returns the latest end that is not in the future."""
    database.execute(_HELD)
    horizon = 0
    for part in _parts(database, folder):
        database.executemany(_ADD_HELD, part.rows.group_by("trace_key", "batch").len().iter_rows())
        ends = pl.coalesce("end", "start")
        horizon = max(horizon, part.rows.select(ends.filter(ends <= now).max()).item() or 0)
    return horizon


def gaps(database: sqlite3.Connection, last: int) -> list[Batches]:
    """Return the runs of batches up to `last` that are in no file and not in the tail."""
    query = """
        WITH present AS (
            SELECT first_batch, last_batch FROM files UNION ALL SELECT batch, batch FROM tail
            UNION ALL SELECT ?1 + 1, ?1 + 1),
        between_them AS (
            SELECT lag(last_batch, 1, 0) OVER (ORDER BY first_batch) + 1 AS low, first_batch - 1 AS high FROM present)
        SELECT low, high FROM between_them WHERE low <= high ORDER BY low"""
    return database.execute(query, [last]).fetchall()


def take_losses(database: sqlite3.Connection, missing: list[Batches]) -> dict[str, int]:
    """Return how many rows each trace has lost in these batches, and take those off its count.

    A trace that has lost all of them stays in the index, so that retention and `forget` still find its findings.
    """
    query = """
        SELECT trace_key, traces.count - coalesce(indexed, 0) AS lost FROM traces LEFT JOIN held USING (trace_key)
        WHERE traces.last_batch >= ? AND traces.first_batch <= ? AND lost > 0"""
    lost = dict(row for batches in missing for row in database.execute(query, batches))
    database.executemany("UPDATE traces SET count = count - ?2 WHERE trace_key = ?1", lost.items())
    return lost


def reindex(database: sqlite3.Connection, folder: Path, *, everything: bool) -> int:
    """Index the traces of which the index lacks rows, or all, and have them judged as history. Return how many."""
    if everything:
        database.execute("UPDATE held SET is_stale = true")
    stale = "SELECT trace_key FROM held WHERE is_stale"
    (count,) = database.execute(f"SELECT count(*) FROM ({stale})").fetchone()
    for table in ("traces", "log_lines"):  # `forget` would trust digests that lack the latest lines
        database.execute(f"DELETE FROM {table} WHERE trace_key IN ({stale})")
    for part in _parts(database, folder) if count else ():
        keys = listed(part.rows["trace_key"].unique())
        if chosen := [key for (key,) in database.execute(f"{stale} AND trace_key IN {EACH}", [keys])]:
            Arrival(part.rows.filter(of_traces(chosen))).write(
                database, part.first_batch, part.arrived, is_history=True
            )
    database.execute(
        """UPDATE traces SET first_batch = held.first_batch, last_batch = held.last_batch
        FROM held WHERE held.trace_key = traces.trace_key AND is_stale"""
    )
    return int(count)
