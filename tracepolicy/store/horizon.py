"""This module keeps the horizon: the latest end of a span that is not in the future. Deadlines pass by this time.

An end that lies in the future waits in the table `future` until the wall clock, which is `now` here, has reached it.
"""

import sqlite3

import polars as pl

from tracepolicy.store import properties
from tracepolicy.support.durations import SECOND


def read(database: sqlite3.Connection, now: int) -> int:
    query = "SELECT end_ns FROM future WHERE second <= ? AND end_ns <= ? ORDER BY second DESC LIMIT 1"
    (reached,) = database.execute(query, [now // SECOND, now]).fetchone() or (0,)
    return int(max(reached, _stored(database, now)))


def note_ends(database: sqlite3.Connection, ends: pl.Series, now: int) -> None:
    """Take in the column `end` of some new spans."""
    if len(future := ends.filter(ends > now)):
        latest = future.to_frame().group_by(second=pl.col("end") // SECOND).max()
        database.executemany(
            "INSERT INTO future VALUES (?1, ?2) ON CONFLICT DO UPDATE SET end_ns = max(end_ns, ?2)", latest.rows()
        )
        ends = ends.filter(ends <= now)
    if len(ends):
        properties.write(database, "horizon", max(int(ends.to_numpy().max()), _stored(database, now)))


def catch_up(database: sqlite3.Connection, now: int) -> None:
    """Fold the ends that are no longer in the future into the stored horizon."""
    horizon = read(database, now)
    if database.execute("DELETE FROM future WHERE second < ?", [horizon // SECOND]).rowcount:
        properties.write(database, "horizon", horizon)


def drop_furthest(database: sqlite3.Connection) -> int:
    """Drop some of the ends that lie furthest in the future, whose spans have gone. Returns how many."""
    query = "DELETE FROM future WHERE second IN (SELECT second FROM future ORDER BY second DESC LIMIT 1000)"
    return database.execute(query).rowcount


def _stored(database: sqlite3.Connection, now: int) -> int:
    """Return the stored horizon, unless the clock has been set back behind it. It would pass every new deadline."""
    horizon: int = properties.read(database, "horizon", 0)
    return horizon if horizon <= now else 0
