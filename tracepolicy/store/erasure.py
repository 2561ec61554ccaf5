"""This module deletes what a store holds of some episodes or users, for `tracepolicy forget`."""

import itertools
import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import polars as pl

from tracepolicy.events import Needs, build_events
from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.store import (
    accounts,
    forwards,
    history,
    index,
    judging_queue,
    layout,
    migrations,
    notifications,
    reservations,
)
from tracepolicy.store.layout import SPANS, StoreError
from tracepolicy.store.policies import recall
from tracepolicy.store.privacy import redactor_of
from tracepolicy.store.segments import UNREADABLE, no_rows, of_traces, read_file, write_file
from tracepolicy.store.sql import EACH, listed
from tracepolicy.store.writer import Store, StoreBusy, connect

_POLL_SECONDS = 0.1
_TRACES_AT_ONCE = 2000


@dataclass(frozen=True)
class ErasureRequest:
    episodes: list[str] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    dry_run: bool = False


@dataclass(frozen=True)
class Erased:
    """What a request deleted. A trace goes whole, so `episodes` may name more than were asked for."""

    episodes: list[str]
    traces: int
    records: int
    findings: int
    unmatched: list[str]  # the episodes and users that the store does not know


def forget(folder: Path, request: ErasureRequest, on_wait: Callable[[str], None]) -> Erased:
    """Carry out a request, and return once the data is off the disk. A running sidecar is asked to do the work."""
    if not layout.is_store(folder):
        raise StoreError(f"{folder}: this is not a sidecar's data folder")
    with closing(connect(folder)) as database:
        # `erasures` is the same in every format so far, so the sidecar of an earlier release can be asked too.
        migrations.format_of(database, folder)
        query = "INSERT INTO erasures (request) VALUES (?)"
        number = database.execute(query, [json.dumps(asdict(request))]).lastrowid
        for attempt in itertools.count():
            with suppress(StoreBusy), Store(folder) as store:
                redactor = None
                with suppress(StoreError, OSError):  # the key matters only for an id that is itself sensitive
                    redactor = redactor_of(store)
                serve_requests(store, redactor)
                finish_requests(store)
            query = "SELECT answer FROM erasures WHERE number = ? AND request IS NULL"
            if row := database.execute(query, [number]).fetchone():
                break
            if attempt == 50:
                on_wait("waiting for the sidecar, and for any command that is reading the store")
            time.sleep(_POLL_SECONDS)
        database.execute("DELETE FROM erasures WHERE number = ?", [number])
        # The log still has the pages as they were, until no reader needs them.
        while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            time.sleep(_POLL_SECONDS)
    if "error" in (answer := json.loads(row[0])):
        raise StoreError(f"nothing was deleted, since {folder} cannot be read or written: {answer['error']}")
    return Erased(**answer)


def has_requests(store: Store) -> bool:
    with store.reading() as database:
        return database.execute("SELECT 1 FROM erasures WHERE request IS NOT NULL").fetchone() is not None


def serve_requests(store: Store, redactor: StorageRedactor | None) -> None:
    """Carry out the requests that wait. The caller keeps new spans out meanwhile.

    A request that a crash interrupts is still there afterwards.
    """
    with store.reading() as database:
        waiting = database.execute("SELECT number, request FROM erasures WHERE answer IS NULL").fetchall()
    for number, text in waiting:
        answering = "UPDATE erasures SET answer = ? WHERE number = ?"
        try:
            history.flush(store)
            with store.transaction() as database:
                erased = _erase(store, ErasureRequest(**json.loads(text)), redactor)
                database.execute(answering, [json.dumps(asdict(erased)), number])
        except UNREADABLE as error:
            with store.transaction() as database:
                database.execute(answering, [json.dumps({"error": str(error)}), number])


def finish_requests(store: Store) -> None:
    """Mark the answered requests as done, once no reader keeps the old files on disk."""
    if history.sweep(store):
        with store.transaction() as database:
            database.execute("UPDATE erasures SET request = NULL WHERE answer IS NOT NULL")


def _erase(store: Store, request: ErasureRequest, redactor: StorageRedactor | None) -> Erased:
    def spellings(*names: str) -> set[str]:
        return {*names, *(redactor.texts(pl.Series(names, dtype=pl.String)) if redactor else ())}

    with store.transaction() as database:
        _link_unjudged(store)
        matches = [(name, index.traces_of(database, spellings(name))) for name in request.episodes]
        matches += [(name, _traces_of_user(database, spellings(name))) for name in request.users]
        traces = {trace_key for _, found in matches for trace_key in found}
        episodes, chosen = index.episodes_of(database, traces), [listed(traces)]
        findings = [row[0] for row in database.execute(f"SELECT id FROM findings WHERE trace_key IN {EACH}", chosen)]
        (records,) = database.execute(f"SELECT total(count) FROM traces WHERE trace_key IN {EACH}", chosen).fetchone()
        if not request.dry_run:
            # A call that was allowed may have no span yet.
            reservations.erase(database, episodes | spellings(*request.episodes), spellings(*request.users))
        if traces and not request.dry_run:
            _rewrite_files(store, index.ranges_of(database, traces))
            notifications.erase(database, findings)
            forwards.erase(database, traces)
            history.drop_traces(database, traces)
            accounts.drop_unused_keys(database)
            # What remains of an episode that shared a trace is judged again, as one that has lost spans.
            database.execute(f"UPDATE episodes SET trimmed = 1 WHERE episode IN {EACH}", [listed(episodes)])
            judging_queue.add(database, index.traces_of(database, episodes), store.clock())
    unmatched = [name for name, found in matches if not found]
    return Erased(sorted(episodes), len(traces), int(records), len(findings), unmatched)


def _traces_of_user(database: sqlite3.Connection, spellings: set[str]) -> set[str]:
    """Return the traces of every episode in which the user appears."""
    own = database.execute(f"SELECT trace_key FROM users WHERE user IN {EACH}", [listed(spellings)])
    return index.traces_of(database, index.episodes_of(database, [row[0] for row in own]))


def _link_unjudged(store: Store) -> None:
    """Find the episodes and users of the spans that no sidecar has judged yet."""
    with store.transaction() as database:
        waiting, policy = judging_queue.waiting(database), recall(database)
        for start in range(0, len(waiting), _TRACES_AT_ONCE):
            ranges = index.ranges_of(database, waiting[start : start + _TRACES_AT_ONCE])
            rows = pl.concat([no_rows(), *index.stored_rows(database, store.folder, ranges)])
            records = build_events(rows, policy, Needs.of(policy)).records
            for table, column in (("links", "episode"), ("users", "user")):
                pairs = records.select("trace_key", column).drop_nulls().unique().rows()
                database.executemany(f"INSERT OR IGNORE INTO {table} (trace_key, {column}) VALUES (?, ?)", pairs)


def _rewrite_files(store: Store, ranges: index.Ranges) -> None:
    folder = store.folder / SPANS
    with store.transaction() as database:
        for file in index.files(database):
            if not any(first <= file.last_batch and last >= file.first_batch for first, last in ranges.values()):
                continue
            kept = read_file(folder / file.name).filter(~of_traces(ranges))
            if len(kept) < file.count:
                extent = (file.first_batch, file.last_batch), (file.first_arrived, file.last_arrived)
                history.swap(database, [file], [write_file(folder, kept, *extent)] if len(kept) else [])
