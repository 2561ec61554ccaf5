"""This module takes in the batches that `tracepolicy import` offers to a running sidecar."""

import polars as pl

from tracepolicy.sidecar import logs
from tracepolicy.sidecar.metrics import Metrics
from tracepolicy.store import import_locks, import_offers, judging_queue
from tracepolicy.store.arrivals import services_of
from tracepolicy.store.recent import Chunk
from tracepolicy.store.waiting import Backfill
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND


class Imports:
    """The sidecar's side of imports. It belongs to the thread that judges, which takes one batch before each round."""

    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store, self._metrics = store, metrics
        self._services: set[str] = set()
        self._backfill_began: int | None = None

    def has_offer(self) -> bool:
        with self._store.reading() as database:
            return import_offers.is_waiting(database)

    def take(self) -> Chunk | None:
        """Store the batch on offer, and return it. One that cannot be stored is refused, and judging goes on."""
        store, now = self._store, self._store.clock()
        try:
            with store.transaction() as database:
                if (rows := import_offers.accept(database)) is None:
                    return None
                chunk = Chunk.of(import_offers.append(store, rows), store.clock())
        except (Exception, pl.exceptions.PanicException) as error:
            logs.fault("a batch of an import could not be stored", error)
            with store.transaction() as database:
                import_offers.refuse(database, type(error).__name__)
            return None
        self._metrics.count_received(rows)
        if len(recent := rows.filter(import_offers.is_recent(store.clock.wall()))):
            self._metrics.last_received.set(store.clock.wall() / SECOND)
            self._services.update(services_of(recent))
        if len(recent) < len(rows):
            self._backfill_began = self._backfill_began or now
        return chunk

    def unfinished_services(self) -> set[str]:
        """Return the services of which an import that is still running has brought recent spans.

        The approval that one of their findings lacks may be in a later batch.
        """
        if self._services and not self._is_under_way():
            self._services = set()
        return self._services

    def unfinished_backfill(self) -> Backfill | None:
        """Return the import of history that is still running, or whose spans still wait to be judged.

        It holds up no finding on live spans, so its own findings can wait beyond `--max-wait`.
        """
        if self._backfill_began is None:
            return None
        with self._store.reading() as database:
            has_history = judging_queue.has_backlog(database, 0)
        if has_history or self._is_under_way():
            return Backfill(self._backfill_began, self._store.clock.wall() - import_offers.RECENT)
        self._backfill_began = None
        return None

    def _is_under_way(self) -> bool:
        return import_locks.is_any_running(self._store.folder) or self.has_offer()
