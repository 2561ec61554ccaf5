"""This module leads from episodes to their traces, and from traces to their rows in the files and the tail."""

import sqlite3
from collections.abc import Collection, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tracepolicy.store.layout import SPANS
from tracepolicy.store.segments import UNREADABLE, Segment, of_traces, read_file, unpack_batch
from tracepolicy.store.sql import EACH, listed

Ranges = dict[str, tuple[int, int]]  # the first and last batch of each trace
ALL_BATCHES = 2**62


class BatchPlace(NamedTuple):
    """A file, or one batch of the tail."""

    first_batch: int
    last_batch: int
    first_arrived: int
    last_arrived: int
    file: str | None


def files(database: sqlite3.Connection) -> list[Segment]:
    return [Segment(*row) for row in database.execute("SELECT * FROM files ORDER BY first_batch")]


def add_file(database: sqlite3.Connection, file: Segment) -> None:
    database.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", astuple(file))


def tail(database: sqlite3.Connection) -> sqlite3.Cursor:
    """Return a cursor over the number and the packed rows of each batch that is in no file yet, oldest first."""
    return database.execute("SELECT batch, rows FROM tail ORDER BY batch")


def tail_batch(database: sqlite3.Connection, batch: int) -> bytes:
    packed: bytes = database.execute("SELECT rows FROM tail WHERE batch = ?", [batch]).fetchone()[0]
    return packed


def places(database: sqlite3.Connection, first: int, last: int) -> list[BatchPlace]:
    """Return where the batches from `first` to `last` are, oldest first."""
    query = """
        SELECT first_batch, last_batch, first_arrived, last_arrived, name
        FROM files WHERE first_batch <= ?2 AND last_batch >= ?1
        UNION ALL SELECT batch, batch, arrived, arrived, NULL FROM tail WHERE batch BETWEEN ?1 AND ?2
        ORDER BY 1"""
    return list(map(BatchPlace._make, database.execute(query, [first, last])))


def tail_since(database: sqlite3.Connection) -> int | None:
    """Return when the oldest batch in the tail arrived."""
    row = database.execute("SELECT arrived FROM tail ORDER BY batch LIMIT 1").fetchone()
    return row[0] if row else None


def count_spans(database: sqlite3.Connection) -> int:
    """Return the number of distinct spans that have been judged."""
    return int(database.execute("SELECT total(spans) FROM traces").fetchone()[0])


def last_batch(database: sqlite3.Connection) -> int:
    """Return the number of the latest batch, even if it has left the tail."""
    return int(database.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'tail'").fetchone()[0])


def traces_of(database: sqlite3.Connection, episodes: Collection[str]) -> set[str]:
    return {
        row[0] for row in database.execute(f"SELECT trace_key FROM links WHERE episode IN {EACH}", [listed(episodes)])
    }


def episodes_of(database: sqlite3.Connection, traces: Collection[str]) -> set[str]:
    return {
        row[0] for row in database.execute(f"SELECT episode FROM links WHERE trace_key IN {EACH}", [listed(traces)])
    }


def likely_episodes(database: sqlite3.Connection, traces: Collection[str]) -> set[str]:
    """Return the episodes that these traces are in, and those that they name while they await judging."""
    named = database.execute(f"SELECT episode FROM hints WHERE trace_key IN {EACH}", [listed(traces)])
    return episodes_of(database, traces) | {row[0] for row in named}


def likely_traces(database: sqlite3.Connection, episodes: Collection[str]) -> set[str]:
    """Return the traces that are in these episodes, or that await judging and name one of them."""
    # An episode that names no conversation goes by its trace's id.
    query = f"""SELECT trace_key FROM hints WHERE episode IN {EACH}
        UNION SELECT trace_key FROM traces WHERE trace_key IN {EACH}"""
    return traces_of(database, episodes) | {row[0] for row in database.execute(query, 2 * [listed(episodes)])}


def ranges_of(database: sqlite3.Connection, traces: Collection[str]) -> Ranges:
    query = f"SELECT trace_key, first_batch, last_batch FROM traces WHERE trace_key IN {EACH}"
    return {trace_key: (first, last) for trace_key, first, last in database.execute(query, [listed(traces)])}


def stored_rows(
    database: sqlite3.Connection,
    folder: Path,
    ranges: Ranges,
    before: int = ALL_BATCHES,
    lost: dict[str, list[str]] | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the rows of these traces, from the batches before `before`.

    A file that cannot be read raises one of `UNREADABLE`. If `lost` is given, the file is passed over instead, and its
    name is put there with the traces that may have had rows in it.
    """
    ranges = {trace_key: batches for trace_key, batches in ranges.items() if batches[0] < before}
    if not ranges:
        return
    first = min(first for first, _ in ranges.values())
    last = min(max(last for _, last in ranges.values()), before - 1)
    query = "SELECT first_batch, last_batch, name FROM files WHERE first_batch <= ? AND last_batch >= ?"
    for low, high, name in database.execute(query, [last, first]).fetchall():
        if inside := [trace_key for trace_key, (start, end) in ranges.items() if start <= high and end >= low]:
            try:
                yield read_file(folder / SPANS / name, inside).filter(pl.col("batch") < before)
            except UNREADABLE:
                if lost is None:
                    raise
                lost[name] = inside
    chosen = of_traces(ranges)
    for batch, packed in database.execute("SELECT batch, rows FROM tail WHERE batch BETWEEN ? AND ?", [first, last]):
        yield unpack_batch(batch, packed).filter(chosen)


def relink(database: sqlite3.Connection, traces: Collection[str], links: set[tuple[str, str]]) -> set[str]:
    """Replace these traces' links, each a pair of an episode and a trace. Returns the episodes that they were in."""
    old = set(database.execute(f"SELECT episode, trace_key FROM links WHERE trace_key IN {EACH}", [listed(traces)]))
    database.executemany("DELETE FROM links WHERE episode = ? AND trace_key = ?", old - links)
    database.executemany("INSERT INTO links VALUES (?, ?)", links - old)
    return {episode for episode, _ in old}


def without_traces(database: sqlite3.Connection, episodes: Collection[str]) -> list[str]:
    """Return those of these episodes that no trace is linked to."""
    query = f"WITH named (name) AS {EACH} SELECT name FROM named"
    query += " WHERE NOT EXISTS (SELECT 1 FROM links WHERE episode = name)"
    return [row[0] for row in database.execute(query, [listed(episodes)])]


def add_links(database: sqlite3.Connection, links: Collection[tuple[str, str]]) -> None:
    database.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", links)


def add_users(database: sqlite3.Connection, users: Collection[tuple[str, str]]) -> None:
    """Record pairs of a trace and a user that it names."""
    database.executemany("INSERT OR IGNORE INTO users VALUES (?, ?)", users)
