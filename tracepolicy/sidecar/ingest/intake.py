"""This module decodes and stores OTLP requests, and acknowledges each only once it is on disk.

One thread takes all the requests that wait and decodes and writes them together, since a small request alone costs as
much as a large one.
"""

import shutil
import sqlite3
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.evaluate.loop import Sidecar
from tracepolicy.sidecar.forward.request import relayed
from tracepolicy.spans import reader
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.json_pieces import document_pieces
from tracepolicy.spans.pieces import Foreign, JsonPiece, ProtoPiece
from tracepolicy.spans.table import Batch
from tracepolicy.support.durations import SECOND

Reason = Literal["undecodable", "too_large", "unsupported", "unauthenticated", "overloaded", "storage"]
RECORDS = {"traces": "span", "logs": "log"}  # by signal

_MOST_WAITING_BYTES = 32 << 20
_BYTES_AT_ONCE = 4 << 20
_LONGEST_GATHERING, _LONGEST_GAP = 0.1, 0.03  # seconds
_FREE_DISK = 64 << 20  # left for judging and retention, which must write in order to free anything
_LOG_INTERVAL = 10 * SECOND  # between two log lines about refusals for one reason


class Refusal(Exception):
    """The answer to a request of which nothing was kept. Its `reason` chooses the status that the sender gets."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(mask(message)[:500])
        self.reason = reason

    @property
    def may_retry(self) -> bool:
        return self.reason in ("overloaded", "storage")


@dataclass
class Receipt:
    """The answer to a request that is on disk, but for `rejected` records that were invalid for these `causes`."""

    rejected: int = 0
    causes: list[str] = field(default_factory=list)

    def note(self, damage: Damage) -> None:
        """Count the records that were rejected. Raises `Refusal` if the damage is not confined to known records."""
        if damage.rejected is None:
            raise Refusal("undecodable", damage.cause)
        self.rejected += damage.rejected
        self.causes.append(mask(damage.cause)[:300])


@dataclass
class _PendingExport:
    signal: str
    body: bytes
    is_json: bool
    answer: Future[Receipt] = field(default_factory=Future)


class Intake:
    """The queue of requests that wait to be written, and the thread that writes them."""

    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._waiting: list[_PendingExport] = []
        self._waiting_bytes = self._last_count = 0
        self._changed = threading.Condition()
        self._is_closing = False
        self._last_logged: dict[str, int] = {}
        self.thread = threading.Thread(target=self._run, name="intake", daemon=True)

    def submit(self, signal: str, body: bytes, *, is_json: bool = False) -> Future[Receipt]:
        """Queue a request, and return the future of its receipt. This call or the future may raise `Refusal`."""
        with self._changed:
            if self._is_closing:
                raise Refusal("overloaded", "the sidecar is shutting down")
            if self._waiting_bytes >= _MOST_WAITING_BYTES or self._sidecar.is_behind:
                raise Refusal("overloaded", "spans are coming faster than they can be judged")
            request = _PendingExport(signal, body, is_json)
            request.answer.set_running_or_notify_cancel()  # so that it is stored even if its sender hangs up
            self._waiting.append(request)
            self._waiting_bytes += len(body)
            self._changed.notify()
        return request.answer

    def note_refusal(self, refusal: Refusal) -> None:
        """Count and log a refusal. After one that the sender will retry, findings wait longer for missing spans."""
        now = self._sidecar.store.clock()
        self._sidecar.metrics.refusals.labels(refusal.reason).inc()
        if refusal.may_retry:
            self._sidecar.last_refusal = now
        if now - self._last_logged.get(refusal.reason, 0) >= _LOG_INTERVAL:
            self._last_logged[refusal.reason] = now
            logs.warning("a request was refused", reason=refusal.reason, cause=str(refusal))

    def close(self) -> None:
        """Answer the requests that wait, and take no more."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self.thread.join()

    def _run(self) -> None:
        while requests := self._take():
            self._answer(requests)

    def _take(self) -> list[_PendingExport]:
        """Wait for requests, and return those to write together. The list is empty only once the intake is closing."""
        with self._changed:
            senders_overlap = self._last_count > 1 or bool(self._waiting)
            self._changed.wait_for(lambda: self._waiting or self._is_closing)
            # While senders overlap, a short wait for more spreads the fixed cost. A lone sender never waits.
            end = time.monotonic() + _LONGEST_GATHERING
            while senders_overlap and self._waiting_bytes < _BYTES_AT_ONCE and not self._is_closing:
                if (left := end - time.monotonic()) <= 0 or not self._changed.wait(min(left, _LONGEST_GAP)):
                    break
            count = size = 0
            while count < len(self._waiting) and size < _BYTES_AT_ONCE:
                count, size = count + 1, size + len(self._waiting[count].body)
            taken, self._waiting = self._waiting[:count], self._waiting[count:]
            self._waiting_bytes, self._last_count = self._waiting_bytes - size, count
        return taken

    def _answer(self, requests: Sequence[_PendingExport]) -> None:
        try:
            receipts = self._keep(requests)
        except (sqlite3.Error, OSError, MemoryError) as error:
            for request in requests:
                request.answer.set_exception(Refusal("storage", f"the store cannot be written: {error}"))
        except (Exception, pl.exceptions.PanicException) as error:
            if len(requests) > 1:  # halve them, to find the one at fault
                self._answer(requests[: len(requests) // 2])
                self._answer(requests[len(requests) // 2 :])
            else:
                requests[0].answer.set_exception(self._undecodable(error))
        else:
            for request, receipt in zip(requests, receipts, strict=True):
                request.answer.set_result(receipt)

    def _undecodable(self, error: BaseException) -> Refusal:
        if isinstance(error, RecursionError):
            error = Refusal("undecodable", "values are nested too deeply")
        elif not isinstance(error, Refusal):
            # Its text may quote the request, which has not been redacted.
            error = Refusal("undecodable", f"it could not be decoded ({type(error).__name__})")
        self.note_loss(error)
        return error

    def note_loss(self, refusal: Refusal) -> None:
        """Record in the store that spans were sent and lost, so that it does not pass for clean."""
        with suppress(sqlite3.Error):
            self._sidecar.store.note_problem("received requests", f"a request was refused as {refusal.reason}")

    def _keep(self, requests: Sequence[_PendingExport]) -> list[Receipt]:
        """Decode the requests, and store their rows and their copies for forwarding in one transaction."""
        sidecar, receipts = self._sidecar, [Receipt() for _ in requests]
        if shutil.disk_usage(sidecar.store.folder).free < _FREE_DISK:
            raise OSError("the disk is nearly full")
        pieces = [_pieces(request, str(at), receipts[at]) for at, request in enumerate(requests)]
        batches = list(reader.decode([piece for each in pieces for piece in each]))
        receipt_at = {piece.place: receipt for own, receipt in zip(pieces, receipts, strict=True) for piece in own}
        for damage in (damage for batch in batches for damage in batch.damage):
            receipt_at[damage.place].note(damage)
        forwarded = [
            (RECORDS[request.signal], relayed(RECORDS[request.signal], request.body, each, sidecar.redactor))
            for request, each in zip(requests, pieces, strict=True)
            if sidecar.config.forward
        ]
        rows = pl.concat([batch.rows for batch in batches or [Batch()]])
        sidecar.accept(rows, [each for each in forwarded if each[1]])
        for request, receipt in zip(requests, receipts, strict=True):
            if receipt.rejected:
                sidecar.metrics.rejected.labels(request.signal).inc(receipt.rejected)
                with suppress(sqlite3.Error):
                    sidecar.store.note_problem(f"received {request.signal}", "a request held invalid records")
        return receipts


def _pieces(request: _PendingExport, place: str, receipt: Receipt) -> list[ProtoPiece | JsonPiece]:
    """Cut a request into pieces to decode. Their places begin with `place`, which no other request shares."""
    if not request.is_json:
        return [ProtoPiece(RECORDS[request.signal], request.body, place)]
    pieces: list[ProtoPiece | JsonPiece] = []
    for piece in document_pieces(request.body, place, 1):
        if isinstance(piece, JsonPiece):
            pieces.append(piece)
        elif isinstance(piece, Damage):
            receipt.note(piece)
        else:
            raise Refusal("undecodable", piece.cause if isinstance(piece, Foreign) else "this is not JSON")
    return pieces
