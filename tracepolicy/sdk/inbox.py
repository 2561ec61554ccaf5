"""This module waits for a person's answer to a request in a sidecar's inbox."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from tracepolicy.model.rulings import Ruling
from tracepolicy.model.span_records import SpanRecord
from tracepolicy.sdk.provider import logger

_LONGEST_HOLD = 25.0  # seconds; a load balancer may close a connection that is silent for 30
_LEAST_INTERVAL = 0.5  # seconds from one request to the next, where the sidecar is down or does not hold them
_WAITERS: Counter[str] = Counter()  # by the request's id, since identical calls share one request
_COUNTING = threading.Lock()


class _Sidecar(Protocol):
    def hold(self, call: SpanRecord, seconds: float, *, fail_open: bool) -> Ruling: ...
    def withdraw(self, request: str) -> None: ...


class InboxClient(NamedTuple):
    """A sidecar's inbox, with the most seconds that a call waits for it, and the guard's `fail_open`."""

    sidecar: _Sidecar
    wait: float
    fail_open: bool


def is_pending(ruling: Ruling) -> bool:
    """Tell whether a call waits for an answer in the inbox."""
    return ruling.decision == "needs_approval" and ruling.approval is not None and ruling.approval.status == "pending"


def withdraw_unless_awaited(inbox: InboxClient, ruling: Ruling) -> None:
    """Withdraw the request that a ruling names, if it is pending and no call in this process waits for it."""
    if ruling.approval and is_pending(ruling) and not _WAITERS[ruling.approval.id]:
        # The process waits for this thread, in case it is about to exit.
        threading.Thread(target=inbox.sidecar.withdraw, args=[ruling.approval.id], daemon=False).start()


class InboxWait:
    """One call's wait for one request. It reserves nothing, so the call has to be ruled on again afterwards.

    The call then gets a span that starts after its approval, and a wait that is given up leaves nothing spent.
    """

    def __init__(self, inbox: InboxClient, call: SpanRecord, ruling: Ruling, until: float) -> None:
        assert ruling.approval
        self._inbox, self._call, self._id, self._until = inbox, call, ruling.approval.id, until
        self._cancelled = threading.Event()
        self.ruling = ruling  # the latest

    def wait(self) -> None:
        """Return once the request is answered or the time is up. An interruption withdraws the request."""
        with self._polling() as done:
            done.result()

    async def wait_async(self) -> None:
        """Do what `wait` does, without blocking the event loop. Cancellation withdraws the request."""
        with self._polling() as done:
            await asyncio.wrap_future(done)

    @contextmanager
    def _polling(self) -> Iterator[Future[None]]:
        """Poll in a thread of its own. In the event loop's small pool, a few waits would hold up every decision."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with _COUNTING:
            _WAITERS[self._id] += 1
        try:
            threading.Thread(target=self._poll, args=[done], name="tracepolicy-inbox", daemon=True).start()
            yield done
        except BaseException:
            self._cancelled.set()
            raise
        finally:
            with _COUNTING:
                _WAITERS[self._id] -= 1
                if not _WAITERS[self._id]:
                    del _WAITERS[self._id]
            if self._cancelled.is_set():
                withdraw_unless_awaited(self._inbox, self.ruling)

    def _poll(self, done: Future[None]) -> None:
        sidecar, _, fail_open = self._inbox
        while (left := self._until - (asked_at := time.monotonic())) > 0 and not self._cancelled.is_set():
            try:
                self.ruling = sidecar.hold(self._call, min(left, _LONGEST_HOLD), fail_open=fail_open)
            except Exception as error:  # a request outlives a restart of the sidecar
                logger.info("waiting for the approval %s: %s", self._id, error)
            if not is_pending(self.ruling) or (self.ruling.approval and self.ruling.approval.id != self._id):
                break
            self._cancelled.wait(min(asked_at + _LEAST_INTERVAL, self._until) - time.monotonic())
        if self._cancelled.is_set():  # the last poll may have opened the request again
            withdraw_unless_awaited(self._inbox, self.ruling)
        done.set_result(None)
