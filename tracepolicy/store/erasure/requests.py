"""This module passes a request of `forget` through the store to the process that writes it, and the answer back."""

import itertools
import json
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import polars as pl

from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.store import audit_log, history, inspection, old_files
from tracepolicy.store.damage import explained
from tracepolicy.store.erasure.deletion import Erased, erase
from tracepolicy.store.layout import StoreBusy, StoreError
from tracepolicy.store.privacy import redactor_of
from tracepolicy.store.segments import UNREADABLE
from tracepolicy.store.writer import Store, empty_log, side_transaction
from tracepolicy.support.os_user import os_user

_POLL_SECONDS = 0.1
_SINCE_FORMAT = 1  # `erasures` has not changed, so the sidecar of an earlier release can be asked too


@dataclass(frozen=True)
class ErasureRequest:
    """What `forget` was asked to delete, as it is passed through the table `erasures`."""

    episodes: list[str] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    dry_run: bool = False


def forget(folder: Path, request: ErasureRequest, on_wait: Callable[[str], None]) -> Erased:
    """Carry out a request, and return once the data is off the disk. A running sidecar is asked to do the work."""
    with side_transaction(folder, oldest_format=_SINCE_FORMAT) as database:
        query = "INSERT INTO erasures (request) VALUES (?)"
        who = {"by": os_user()} if audit_log.is_kept(database) else {}  # an earlier release would refuse the key
        number = database.execute(query, [json.dumps(asdict(request) | who)]).lastrowid
    for attempt in itertools.count():
        with suppress(StoreBusy), Store(folder) as store:
            redactor = None
            with suppress(StoreError, OSError):  # the key matters only for an id that is itself sensitive
                redactor = redactor_of(store)
            serve_requests(store, redactor, os_user())
            finish_requests(store)
        if answer := _take_answer(folder, number):
            break
        if attempt == 50:
            on_wait("waiting for the sidecar, and for any command that is reading the store")
        time.sleep(_POLL_SECONDS)
    # The log still has the pages as they were, until no reader needs them.
    while not empty_log(folder):
        time.sleep(_POLL_SECONDS)
    if "error" in (fields := json.loads(answer)):
        raise StoreError(f"nothing was deleted, since {folder} cannot be read or written: {fields['error']}")
    return Erased(**fields)


def _take_answer(folder: Path, number: int | None) -> str:
    """Remove a request that is done, and return its answer. That is empty until then."""
    # The sidecar holds the write lock for as long as it erases, which may be longer than a writer waits.
    with explained(folder), closing(inspection.open_database(folder)) as reader:
        query = "SELECT answer FROM erasures WHERE number = ? AND request IS NULL"
        if not (row := reader.execute(query, [number]).fetchone()):
            return ""
    with side_transaction(folder, oldest_format=_SINCE_FORMAT) as database:
        database.execute("DELETE FROM erasures WHERE number = ?", [number])
    return str(row[0])


def has_requests(store: Store) -> bool:
    with store.reading() as database:
        return database.execute("SELECT 1 FROM erasures WHERE request IS NOT NULL").fetchone() is not None


def serve_requests(store: Store, redactor: StorageRedactor | None, by: str = "an earlier release") -> None:
    """Carry out the requests that wait. The caller keeps new spans out meanwhile.

    A request that a crash interrupts is still there afterwards. `by` is logged for one that does not say who made it.
    """

    def spellings(names: list[str]) -> dict[str, set[str]]:
        stored = redactor.texts(pl.Series(names, dtype=pl.String)) if redactor else names
        return {name: {name, other} for name, other in zip(names, stored, strict=True)}

    with store.reading() as database:
        waiting = database.execute("SELECT number, request FROM erasures WHERE answer IS NULL").fetchall()
    for number, text in waiting:
        fields, answering = json.loads(text), "UPDATE erasures SET answer = ? WHERE number = ?"
        who, request = fields.pop("by", by), ErasureRequest(**fields)
        try:
            history.flush(store)
            with store.transaction() as database:
                old_files.finish_dropping(database)  # its rows are no longer found through the index
                episodes, users = spellings(request.episodes), spellings(request.users)
                erased = erase(store, episodes, users, dry_run=request.dry_run, by=who)
                database.execute(answering, [json.dumps(asdict(erased)), number])
        except UNREADABLE as error:
            with store.transaction() as database:
                database.execute(answering, [json.dumps({"error": str(error)}), number])


def finish_requests(store: Store) -> None:
    """Mark the answered requests as done, once no reader keeps the old files on disk."""
    if history.sweep(store):
        with store.transaction() as database:
            database.execute("UPDATE erasures SET request = NULL WHERE answer IS NOT NULL")
