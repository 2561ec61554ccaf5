"""From episodes to strands, and from strands to their rows."""

import sqlite3
from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from tracepolicy.store.layout import EACH, SPANS, listed
from tracepolicy.store.segments import Segment, of_strands, read_file, unpack_batch

Ranges = dict[str, tuple[int, int]]  # the first and last batch of each strand
ALL_BATCHES = 2**62


def files(database: sqlite3.Connection) -> list[Segment]:
    return [Segment(*row) for row in database.execute("SELECT * FROM files ORDER BY first_batch")]


def last_batch(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'tail'").fetchone()[0])


def strands_of(database: sqlite3.Connection, episodes: Collection[str]) -> set[str]:
    return {row[0] for row in database.execute(f"SELECT strand FROM links WHERE episode IN {EACH}", [listed(episodes)])}


def episodes_of(database: sqlite3.Connection, strands: Collection[str]) -> set[str]:
    return {row[0] for row in database.execute(f"SELECT episode FROM links WHERE strand IN {EACH}", [listed(strands)])}


def unjudged(database: sqlite3.Connection) -> list[str]:
    return [row[0] for row in database.execute("SELECT strand FROM strands WHERE dirty IS NOT NULL")]


def likely_strands(database: sqlite3.Connection, episodes: Collection[str]) -> set[str]:
    """The strands that are in these episodes, or await judging and name one of them."""
    query = f"SELECT strand FROM hints WHERE episode IN {EACH} UNION SELECT strand FROM strands WHERE strand IN {EACH}"
    return strands_of(database, episodes) | {row[0] for row in database.execute(query, 2 * [listed(episodes)])}


def connected(database: sqlite3.Connection, strands: Collection[str], episodes: Collection[str] = ()) -> set[str]:
    """These strands and all that share an episode with them, however indirectly: what must be judged together."""
    fresh = set(strands) | likely_strands(database, episodes)
    found = set(fresh)
    while fresh:
        named = database.execute(f"SELECT episode FROM hints WHERE strand IN {EACH}", [listed(fresh)])
        fresh = likely_strands(database, episodes_of(database, fresh) | {row[0] for row in named}) - found
        found |= fresh
    return found


def ranges_of(database: sqlite3.Connection, strands: Collection[str]) -> Ranges:
    query = f"SELECT strand, first_batch, last_batch FROM strands WHERE strand IN {EACH}"
    return {strand: (first, last) for strand, first, last in database.execute(query, [listed(strands)])}


def stored_rows(
    database: sqlite3.Connection, folder: Path, ranges: Ranges, before: int = ALL_BATCHES
) -> Iterator[pl.DataFrame]:
    """The rows of these strands, in the batches before `before`."""
    ranges = {strand: batches for strand, batches in ranges.items() if batches[0] < before}
    if not ranges:
        return
    first = min(first for first, _ in ranges.values())
    last = min(max(last for _, last in ranges.values()), before - 1)
    query = "SELECT first_batch, last_batch, name FROM files WHERE first_batch <= ? AND last_batch >= ?"
    for low, high, name in database.execute(query, [last, first]).fetchall():
        if inside := [strand for strand, (start, end) in ranges.items() if start <= high and end >= low]:
            yield read_file(folder / SPANS / name, inside).filter(pl.col("batch") < before)
    chosen = of_strands(ranges)
    for batch, packed in database.execute("SELECT batch, rows FROM tail WHERE batch BETWEEN ? AND ?", [first, last]):
        yield unpack_batch(batch, packed).filter(chosen)


def mark(database: sqlite3.Connection, strands: Collection[str], now: int) -> None:
    """Have these strands judged again."""
    query = f"UPDATE strands SET dirty = min(coalesce(dirty, ?1), ?1) WHERE strand IN {EACH}"
    database.execute(query, [now, listed(strands)])
