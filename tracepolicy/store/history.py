"""This module moves the tail into Parquet files, and removes files and traces from a store.

Every change writes new files, swaps the list in one transaction, and leaves the old files to `sweep`. Only one thread
at a time may change the files.
"""

import shutil
import sqlite3
from collections.abc import Collection, Sequence

import polars as pl

from tracepolicy.store import index, layout, limit_groups, unlisted
from tracepolicy.store.layout import SPANS
from tracepolicy.store.schema import TABLES_BY_TRACE
from tracepolicy.store.segments import Segment, batch_range, unpack_batch, write_file
from tracepolicy.store.sql import EACH, listed
from tracepolicy.store.writer import Store

FILE_MEMORY = 48 << 20  # a file may be read whole, so this bounds a reader's memory


def flush(store: Store, rows: pl.DataFrame | None = None) -> None:
    """Write the tail to a file. A caller that has its oldest batches in memory may pass those."""
    if rows is None:
        with store.reading() as database:
            batches = index.tail(database).fetchall()
        if not batches:
            return
        rows = pl.concat(unpack_batch(*each) for each in batches)
    first, last = batch_range(rows)
    with store.reading() as database:
        arrivals = database.execute("SELECT min(arrived), max(arrived) FROM tail WHERE batch <= ?", [last]).fetchone()
    file = write_file(store.folder / SPANS, rows, (first, last), arrivals)
    store.written.add(file.name)
    with store.transaction() as database:
        swap(database, [], [file])
        database.execute("DELETE FROM tail WHERE batch <= ?", [last])


def swap(database: sqlite3.Connection, old: Sequence[Segment], new: Sequence[Segment]) -> None:
    """Replace some files by others in the list of files."""
    database.executemany("DELETE FROM files WHERE first_batch = ?", [(file.first_batch,) for file in old])
    for file in new:
        index.add_file(database, file)
    unlisted.supersede(database, {file.name for file in old} - {file.name for file in new})


def mark_trimmed(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Note that the episodes of these traces have lost spans."""
    query = f"UPDATE episodes SET trimmed = max(trimmed, 1) WHERE episode IN {EACH}"
    database.execute(query, [listed(index.likely_episodes(database, traces))])


def drop_traces(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Remove what was worked out from these traces, and the episodes that have no others."""
    episodes, keys = listed(index.likely_episodes(database, traces)), [listed(traces)]
    limit_groups.drop_traces(database, traces)
    for table in ("traces", *TABLES_BY_TRACE):
        database.execute(f"DELETE FROM {table} WHERE trace_key IN {EACH}", keys)
    database.execute(
        f"""
        DELETE FROM episodes WHERE episode IN {EACH}
            AND NOT EXISTS (SELECT 1 FROM links WHERE links.episode = episodes.episode)
            AND NOT EXISTS (SELECT 1 FROM hints WHERE hints.episode = episodes.episode)
        """,
        [episodes],
    )
    gone = f"SELECT * FROM {EACH} EXCEPT SELECT episode FROM episodes WHERE episode IN {EACH}"
    database.execute(f"DELETE FROM episode_services WHERE episode IN ({gone})", 2 * [episodes])


def sweep(store: Store) -> bool:
    """Remove the files that were taken off the list. Returns False if a reader, who may need them, is in the way."""
    with store.reading() as database:
        paths = unlisted.removable(database, store.folder, store.written)
    if paths:
        if not (held := layout.lock(store.folder / layout.READERS_LOCK)):
            return False
        held.close()  # a reader who comes now gets the new list
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    store.written.clear()
    with store.transaction() as database:
        unlisted.prune(database, store.folder)
    return True
