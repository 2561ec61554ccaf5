"""This module decides when the sidecar flushes, compacts, expires and erases what is in its store."""

import gc
import sqlite3

from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.metrics import Metrics
from tracepolicy.store import erasure, forwards, history, index
from tracepolicy.store.recent import Recent
from tracepolicy.store.writer import Store
from tracepolicy.support.allocators import give_back
from tracepolicy.support.durations import SECOND

_FILE_SIZE = history.FILE_MEMORY * 2 // 3  # in memory
_FLUSH_BATCHES = 500  # a reader pays for each batch in the tail
_FLUSH_AGE = 300 * SECOND
_RECENT_MEMORY = 48 << 20
_RECENT_AGE = 600 * SECOND
_TIDY_EVERY = 10 * SECOND


class Maintenance:
    """The store's upkeep. It runs in the thread that judges, so that no file goes while it is being read."""

    def __init__(
        self, store: Store, reader: sqlite3.Connection, config: Config, metrics: Metrics, redactor: StorageRedactor
    ) -> None:
        self._store, self._reader, self._metrics, self._redactor = store, reader, metrics, redactor
        self._retention = history.Retention(config.retention, config.retention_size)
        self.recent = Recent(reader, store.folder, store.clock())
        self._next_tidy = 0

    def has_erasures(self) -> bool:
        return erasure.has_requests(self._store)

    def erase(self) -> None:
        """Carry out what `forget` has asked for. The caller keeps new spans out meanwhile."""
        try:
            erasure.serve_requests(self._store, self._redactor)
        finally:
            self.recent = Recent(self._reader, self._store.folder, self._store.clock())
        erasure.finish_requests(self._store)

    def run(self) -> None:
        """Do whatever is due."""
        now, recent = self._store.clock(), self.recent
        oldest = index.tail_since(self._reader) or now
        if recent.last - recent.flushed >= _FLUSH_BATCHES or now - oldest > min(_FLUSH_AGE, self._retention.age // 10):
            self.flush()
        self.flush(down_to=min(_FILE_SIZE, self._retention.size))
        recent.trim(_RECENT_MEMORY, now - _RECENT_AGE)
        if not now < self._next_tidy <= now + _TIDY_EVERY:
            self._next_tidy = now + _TIDY_EVERY
            self._tidy()

    def flush(self, down_to: int = 0) -> None:
        """Move the tail into files, until at most `down_to` bytes of it are left."""
        while self.recent.unflushed_size > down_to:
            rows = self.recent.unflushed(_FILE_SIZE)
            history.flush(self._store, rows)
            self.recent.flushed, self._next_tidy = rows["batch"][-1], 0

    def _tidy(self) -> None:
        """Expire or merge one file, so that judging goes on between them, and free what is no longer used."""
        store, retention = self._store, self._retention
        if expired := history.expire(store, retention):
            self.recent.drop_through(expired.last_batch)
        if expired or self._expire_forwards() or history.compact(store, retention):
            self._next_tidy = 0
        store.catch_up()
        history.sweep(store)
        gc.collect(1)  # a few objects in a cycle may hold much memory, and Python counts only the objects
        give_back()
        self._metrics.store_size.set(history.size_of(store))

    def _expire_forwards(self) -> bool:
        """Drop old requests that were never forwarded, and return whether there were any.

        For size they go only after all history, since they have reached no other place yet.
        """
        with self._store.transaction() as database:
            if forwards.waiting_since(database) is None:
                return False
            is_full = not index.has_files(database) and history.size_of(self._store) > self._retention.size
            dropped = forwards.expire(database, self._store.clock() - (0 if is_full else self._retention.age))
        if dropped:
            self._metrics.forwarded.labels("dropped").inc(dropped)
            logs.warning("retention dropped requests that were never forwarded", count=dropped)
        return bool(dropped)
