"""This module defines the inbox's metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from tracepolicy.model.inbox import STATUSES, Request
from tracepolicy.store import approvals
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND

_BUCKETS = (5, 15, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600, 24 * 3600)
_CAUSES = ("no_operator", "too_many", "too_long")


class InboxMetrics:
    """The counts of requests, and how long they wait. `clients` gives the number of clients that are being held."""

    def __init__(self, registry: CollectorRegistry, store: Store, clients: Callable[[], int]) -> None:
        self._store = store
        self.opened = Counter("tracepolicy_approvals_opened", "Requests for approval.", registry=registry)
        text = "Calls that needed approval and got no request."
        self.not_opened = Counter("tracepolicy_approvals_not_opened", text, ["cause"], registry=registry)
        text = "Requests for approval, by how they ended."
        self._closed = Counter("tracepolicy_approvals_closed", text, ["status"], registry=registry)
        text = "How long a request waited until it was approved or denied."
        self._wait = Histogram("tracepolicy_approval_wait_seconds", text, buckets=_BUCKETS, registry=registry)
        gauges: dict[str, tuple[str, Callable[[], float]]] = {
            "tracepolicy_approvals_waiting": ("Requests that wait for a person.", lambda: self._waiting()[0]),
            "tracepolicy_approvals_oldest_seconds": ("How long the oldest of them has waited.", self._oldest),
            "tracepolicy_approvals_held_clients": ("Requests to /api/v1/decide that wait for an answer.", clients),
        }
        for name, (text, read) in gauges.items():
            Gauge(name, text, registry=registry).set_function(read)
        for status in STATUSES[1:]:
            self._closed.labels(status)
        for cause in _CAUSES:
            self.not_opened.labels(cause)

    def _waiting(self) -> tuple[int, int | None]:
        with self._store.reading() as database:
            return approvals.waiting(database)

    def _oldest(self) -> float:
        opened = self._waiting()[1]
        return max(0, self._store.clock.wall() - opened) / SECOND if opened else 0

    def note_closed(self, request: Request) -> None:
        self._closed.labels(request.status).inc()
        if request.status in ("approved", "denied"):
            self._wait.observe(max(0, (request.closed_ns or 0) - request.opened_ns) / SECOND)
