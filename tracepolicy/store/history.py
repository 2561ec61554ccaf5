"""This module moves the tail into Parquet files, merges small files, and drops those that retention no longer keeps.

Every change writes new files, swaps the list in one transaction, and leaves the old files to `sweep`. Only one thread
at a time may call these functions.
"""

import shutil
import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import polars as pl

from tracepolicy.store import accounts, index, layout, notifications, problems
from tracepolicy.store.layout import CACHE, SPANS
from tracepolicy.store.segments import UNREADABLE, Segment, read_file, unpack_batch, write_file
from tracepolicy.store.sql import EACH, listed
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND

FILE_MEMORY = 48 << 20  # a file is read whole, so this bounds a reader's memory and a merge's
_FEWEST_TO_MERGE = 8
_TRACES_AT_ONCE = 2000
_DAY = 86_400 * SECOND


@dataclass(frozen=True)
class Retention:
    age: int  # nanoseconds since arrival
    size: int  # bytes


def flush(store: Store, rows: pl.DataFrame | None = None) -> None:
    """Write the tail to a file. A caller that has its oldest batches in memory may pass those."""
    if rows is None:
        with store.reading() as database:
            batches = index.tail(database).fetchall()
        if not batches:
            return
        rows = pl.concat(unpack_batch(*each) for each in batches)
    first, last = rows.select(first=pl.col("batch").min(), last=pl.col("batch").max()).row(0)
    with store.reading() as database:
        arrivals = database.execute("SELECT min(arrived), max(arrived) FROM tail WHERE batch <= ?", [last]).fetchone()
    file = write_file(store.folder / SPANS, rows, (first, last), arrivals)
    with store.transaction() as database:
        swap(database, [], [file])
        database.execute("DELETE FROM tail WHERE batch <= ?", [last])


def swap(database: sqlite3.Connection, old: Sequence[Segment], new: Sequence[Segment]) -> None:
    """Replace some files by others in the list of files."""
    database.executemany("DELETE FROM files WHERE first_batch = ?", [(file.first_batch,) for file in old])
    database.executemany("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(astuple, new))


def compact(store: Store, retention: Retention) -> bool:
    """Merge one run of small files, if there is one. A file expires whole, so none may cover much of the retention."""
    longest, largest = min(_DAY, retention.age // 10), retention.size // 10
    with store.reading() as database:
        files = index.files(database)
    run: list[Segment] = []
    for file in files:
        if run and (
            sum(each.memory for each in run) + file.memory > FILE_MEMORY
            or sum(each.bytes for each in run) + file.bytes > largest
            or file.last_arrived - run[0].first_arrived > longest
        ):
            if len(run) > 1:  # it can grow no further
                break
            run = []
        run.append(file)
    else:
        if len(run) < _FEWEST_TO_MERGE:
            return False
    parts = []
    for file in run:
        try:
            parts.append(read_file(store.folder / SPANS / file.name))
        except UNREADABLE as error:
            with store.transaction() as database:  # counted as full, it is left alone from now on
                swap(database, [file], [replace(file, memory=FILE_MEMORY)])
                store.note_problem(f"{SPANS}/{file.name}", f"this part of the store cannot be read: {error}")
            return True
    rows = pl.concat(parts)
    arrivals = min(file.first_arrived for file in run), max(file.last_arrived for file in run)
    merged = write_file(store.folder / SPANS, rows, (run[0].first_batch, run[-1].last_batch), arrivals)
    with store.transaction() as database:
        swap(database, run, [merged])
    return True


def size_of(store: Store) -> int:
    """Return the bytes in use, less those that only wait for `sweep` or for SQLite to use them again."""
    with store.reading() as database:
        (own,) = database.execute(
            """
            SELECT (page_count - freelist_count) * page_size + (SELECT coalesce(sum(bytes), 0) FROM files)
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size
            """
        ).fetchone()
    return int(own) + _size_of_folder(store.folder / CACHE)


def _size_of_folder(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        try:
            size += path.stat().st_size
        except FileNotFoundError:  # readers write here too
            continue
    return size


def expire(store: Store, retention: Retention) -> Segment | None:
    """Drop the oldest file, if it is too old or the store is too large, and if all of it has been judged."""
    oldest_kept = store.clock() - retention.age
    with store.reading() as database:
        row = database.execute("SELECT * FROM files ORDER BY first_batch LIMIT 1").fetchone()
    if not row:
        return None
    file = Segment(*row)
    if file.last_arrived >= oldest_kept and size_of(store) <= retention.size:
        return None
    with store.reading() as database:
        unjudged = "SELECT 1 FROM traces WHERE dirty IS NOT NULL AND last_batch <= ? LIMIT 1"
        if database.execute(unjudged, [file.last_batch]).fetchone():
            return None
    while _unlist_traces(store, file.last_batch):
        pass
    with store.transaction() as database:
        swap(database, [file], [])
        problems.expire(database, file.last_arrived)
        accounts.expire(database, file.first_arrived)
        notifications.expire(database, file.last_arrived)
        database.execute("PRAGMA incremental_vacuum(2000)").fetchall()
    return file


def _unlist_traces(store: Store, last_batch: int) -> bool:
    """Take some of the traces that begin in an expiring file off the index. Returns False if there were none."""
    with store.transaction() as database:
        query = "SELECT trace_key, last_batch FROM traces WHERE first_batch <= ? LIMIT ?"
        ends = dict(database.execute(query, [last_batch, _TRACES_AT_ONCE]))
        episodes = listed(index.episodes_of(database, ends))
        database.execute(f"UPDATE episodes SET trimmed = 1 WHERE episode IN {EACH}", [episodes])
        database.execute(f"UPDATE traces SET first_batch = ? WHERE trace_key IN {EACH}", [last_batch + 1, listed(ends)])
        drop_traces(database, [trace_key for trace_key, end in ends.items() if end <= last_batch])
    return bool(ends)


def drop_traces(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Remove what was worked out from these traces, and the episodes that have no others."""
    episodes = listed(index.episodes_of(database, traces))
    for table in ("traces", "links", "hints", "users", "limit_groups", "findings", "accounts"):
        database.execute(f"DELETE FROM {table} WHERE trace_key IN {EACH}", [listed(traces)])
    database.execute(
        f"""
        DELETE FROM episodes
        WHERE episode IN {EACH} AND NOT EXISTS (SELECT 1 FROM links WHERE links.episode = episodes.episode)
        """,
        [episodes],
    )


def sweep(store: Store) -> bool:
    """Remove the files that are no longer listed. Returns False if a reader, who may still need them, is in the way."""
    with store.reading() as database:
        kept = {name.removesuffix(".parquet") for (name,) in database.execute("SELECT name FROM files")}
    paths = [*(store.folder / SPANS).glob("*.parquet"), *(store.folder / CACHE).glob("*")]
    if not (unlisted := [path for path in paths if path.stem not in kept]):
        return True
    if not (held := layout.lock(store.folder / layout.READERS_LOCK)):
        return False
    held.close()  # a reader who comes now gets the new list
    for path in unlisted:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return True
