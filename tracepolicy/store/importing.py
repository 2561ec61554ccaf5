"""This module adds recorded spans to a store: by itself, or through the sidecar that is writing the store.

It chooses anew for each batch, so a sidecar may start or stop at any time.
"""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import polars as pl

from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.spans.table import without_inbox_marks
from tracepolicy.sql.frames import is_made_up
from tracepolicy.store import history, import_locks, import_offers, inspection, layout, privacy
from tracepolicy.store.damage import explained
from tracepolicy.store.forgotten import RECORD_KEY
from tracepolicy.store.import_offers import OfferState
from tracepolicy.store.import_sifting import unseen, without_forgotten
from tracepolicy.store.layout import StoreBusy, StoreError
from tracepolicy.store.row_sizes import slices
from tracepolicy.store.segments import memory_of
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store, side_transaction

LONGEST_WAIT_SECONDS = 300  # for a writer that answers nothing
OFFER_MEMORY = 4 << 20  # the sidecar holds its acknowledgements while it stores an offer
_FREE_DISK = 64 << 20  # left for the sidecar's judging and retention
_POLL_SECONDS = 0.02


class ImportWriter:
    """A writer of one import's batches. It counts the records that were `added`, and those that it left out."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.added = self.forgotten = self.expired = self._in_tail = 0

    def prepare(self) -> None:
        """Make or upgrade the store, and raise `StoreError` now if it could not take an import."""
        with explained(self._folder):
            if layout.is_store(self._folder) and not inspection.is_new(self._folder):
                Snapshot(self._folder).close()  # a damaged store is refused before anything is written there
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with import_locks.turn(self._folder):
            for _ in self._attempts():
                with self._own_store() as store:
                    if store:
                        privacy.redactor_of(store)
                        return
                if not inspection.is_new(self._folder):  # else a sidecar is making it
                    with side_transaction(self._folder) as database:
                        if privacy.sidecars_redactor(database, self._folder):
                            return

    def add(self, rows: pl.DataFrame, expired_until: int = 0) -> None:
        """Redact and store the rows that the store lacks, but for those that ended before `expired_until`."""
        if rows.is_empty():
            return
        with import_locks.turn(self._folder):
            for _ in self._attempts():
                with self._own_store() as store:
                    if store:
                        self.add_to(store, rows, expired_until)
                if store or self._add_through_sidecar(rows, expired_until):
                    return

    def finish(self) -> None:
        """Move what was added into a file, unless a sidecar is there to do so."""
        if self._in_tail:
            with import_locks.turn(self._folder), self._own_store() as store:
                if store:
                    history.flush(store)

    def add_to(self, store: Store, rows: pl.DataFrame, expired_until: int = 0) -> None:
        """Redact and store the rows that the store lacks, in a store that the caller has opened."""
        redactor = privacy.redactor_of(store)
        with store.transaction() as database:
            import_offers.withdraw(database)
        with store.reading() as database:
            fresh, forgotten, expired = self._sift(database, redactor, rows, expired_until)
        for batch in _recent_first(fresh, store.clock.wall()):
            import_offers.append(store, batch)
            self.added, self._in_tail = self.added + len(batch), self._in_tail + memory_of(batch)
        self.forgotten, self.expired = self.forgotten + forgotten, self.expired + expired
        if self._in_tail >= history.FILE_MEMORY:
            history.flush(store)
            self._in_tail = 0

    def _sift(
        self, database: sqlite3.Connection, redactor: StorageRedactor, rows: pl.DataFrame, expired_until: int
    ) -> tuple[pl.DataFrame, int, int]:
        """Return the rows to store, with the numbers of those that were forgotten and of those that have expired."""
        allowed = without_forgotten(database, redactor.rows(without_inbox_marks(rows)))
        fresh = unseen(database, self._folder, allowed) if len(allowed) else allowed
        ended = pl.max_horizontal("start", "end").max().over(RECORD_KEY)
        has_expired = (ended < expired_until) & ~is_made_up(pl.col("start"))
        kept = fresh.filter(~has_expired.fill_null(False)) if expired_until else fresh
        return kept, len(rows) - len(allowed), len(fresh) - len(kept)

    def _attempts(self) -> Iterator[None]:
        """Yield once for each try, with a pause between them. Raises `StoreBusy` when the time is up."""
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while time.monotonic() < deadline:
            yield
            time.sleep(_POLL_SECONDS)
        cause = f"the process that is writing this store has taken no spans for {LONGEST_WAIT_SECONDS} s"
        raise StoreBusy(f"{self._folder}: {cause}; see its log, and run this import again to go on")

    @contextmanager
    def _own_store(self) -> Iterator[Store | None]:
        """Yield the store, open for writing, or None if another process has it so."""
        with ExitStack() as held:
            store = None
            with suppress(StoreBusy):
                store = held.enter_context(Store(self._folder))
            yield store

    def _add_through_sidecar(self, rows: pl.DataFrame, expired_until: int) -> bool:
        """Have the sidecar store the rows. Returns False if what it has not stored must be sifted again."""
        with side_transaction(self._folder) as database:
            import_offers.withdraw(database)  # first, so that the store gets no rows of an import after the snapshot
        with Snapshot(self._folder) as snapshot:
            basis = import_offers.basis_of(snapshot.database)
            if not (redactor := privacy.sidecars_redactor(snapshot.database, self._folder)):
                return False
            fresh, forgotten, expired = self._sift(snapshot.database, redactor, rows, expired_until)
        for batch in (each for own in _recent_first(fresh, time.time_ns()) for each in _in_offers(own)):
            if not self._offer(batch, basis):
                return False
            self.added += len(batch)
        self.forgotten, self.expired = self.forgotten + forgotten, self.expired + expired
        return True

    def _offer(self, rows: pl.DataFrame, basis: str) -> bool:
        """Offer rows to the sidecar, and return whether it has stored them."""
        if shutil.disk_usage(self._folder).free < _FREE_DISK:
            raise StoreError(f"{self._folder}: the disk is nearly full; make room, and run this import again to go on")
        with side_transaction(self._folder) as database:
            import_offers.withdraw(database)
            if (number := import_offers.offer(database, rows, basis)) is None:
                return False
        for _ in self._attempts():
            with self._own_store() as store:  # if this opens, the sidecar has gone and the state cannot change
                state = self._state_of(number)
            if store or not state or state.is_answered:
                break
        if state and state.error:
            raise StoreError(f"{self._folder}: the sidecar could not store a batch ({state.error}); see its log")
        return bool(state and state.is_answered)

    def _state_of(self, number: int) -> OfferState | None:
        with explained(self._folder), closing(inspection.open_database(self._folder)) as database:
            return import_offers.state_of(database, number)


def _recent_first(rows: pl.DataFrame, now: int) -> Iterator[pl.DataFrame]:
    """Yield the rows of the recent traces and then the others, so that history holds up no page."""
    is_recent = import_offers.is_recent(now).any().over(pl.coalesce("trace_id", RECORD_KEY))
    return filter(len, (rows.filter(is_recent), rows.filter(~is_recent)))


def _in_offers(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Cut rows into batches of a bounded size, which split few traces.

    The oldest traces come first, so that an import that is killed leaves few calls without their approvals.
    """
    began = pl.col("start").min().over(pl.coalesce("trace_id", RECORD_KEY))
    return slices(rows.sort(began, "trace_id", maintain_order=True), OFFER_MEMORY)
