"""This module decodes OTLP requests and stores their rows, in batches of a bounded size.

Small requests are stored together, since one alone costs as much as many. A large one is stored in steps.
"""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.evaluate.loop import Sidecar
from tracepolicy.sidecar.forward.request import relayed
from tracepolicy.sidecar.ingest.answers import Receipt, Refusal
from tracepolicy.sidecar.ingest.fair_queue import Export
from tracepolicy.sidecar.ingest.own_services import only_own, require_own
from tracepolicy.sidecar.otlp import RECORDS
from tracepolicy.spans import reader
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.pieces import Foreign, JsonPiece, ProtoPiece
from tracepolicy.spans.splitting import TooManyValues, split_json, split_protobuf
from tracepolicy.spans.table import Batch
from tracepolicy.store.arrivals import services_of
from tracepolicy.store.row_sizes import row_sizes
from tracepolicy.store.segments import memory_of

BATCH_BYTES = 8 << 20  # of rows
MOST_VALUES = 1_000_000
LARGEST_RECORD = 24 << 20  # storing one takes about ten times its size
MOST_ROW_BYTES = 512 << 20  # of one request

_FREE_DISK = 64 << 20  # left for judging and retention, which must write in order to free anything


class NotTogether(Exception):
    """An error for requests that cannot be stored in one step. A lone one then has to be stored as a large one."""


class _Decoded:
    """The rows of some small requests, and a receipt for each request. Raises `Refusal` if any is to be refused."""

    def __init__(self, exports: Sequence[Export], bodies: Sequence[bytes]) -> None:
        self._records, self._bodies = [RECORDS[each.signal] for each in exports], bodies
        self._callers = [each.caller for each in exports]
        self.receipts = [Receipt() for _ in exports]
        self._pieces = [_pieces(each, bodies[at], str(at), self.receipts[at]) for at, each in enumerate(exports)]
        batches = list(reader.decode([piece for each in self._pieces for piece in each]))
        receipt_at = {piece.place: self.receipts[at] for at, own in enumerate(self._pieces) for piece in own}
        for damage in (damage for batch in batches for damage in batch.damage):
            receipt_at[damage.place].note(damage)
        self._check_services(batches)
        self.rows = pl.concat([batch.rows for batch in batches or [Batch()]])
        self.size = memory_of(self.rows)  # this rougher estimate will do for rows that are far from being cut
        self._ends = np.full(max(1, len(self.rows)), self.size)
        if self.size > BATCH_BYTES // 8:
            self._ends = row_sizes(self.rows).cum_sum().to_numpy()
            self.size = int(self._ends[-1])

    def _check_services(self, batches: Sequence[Batch]) -> None:
        senders = zip(self._callers, self._pieces, strict=True)
        scoped = {piece.place: caller for caller, own in senders if caller.services is not None for piece in own}
        for batch in batches if scoped else ():
            resources: dict[Caller, set[str]] = {}
            for origin, resource in pl.DataFrame([batch.origins, batch.rows["resource"]]).unique().iter_rows():
                if caller := scoped.get(batch.places[origin]):
                    resources.setdefault(caller, set()).add(resource)
            for caller, own in resources.items():
                require_own(caller, pl.Series(list(own), dtype=pl.String))

    def store(self, sidecar: Sidecar) -> Iterator[int]:
        """Store one batch at each step, and yield its size. The copies for forwarding go with the last."""
        requests = zip(self._records, self._bodies, self._pieces, self._callers, strict=True)
        copies = [
            (record, copy)
            for record, body, pieces, caller in requests
            if sidecar.config.forward
            and (copy := only_own(caller, record, relayed(record, body, pieces, sidecar.redactor)))
        ]
        del requests
        self._pieces.clear()
        start = stored = 0
        while start < len(self._ends):
            end = max(start + 1, int(np.searchsorted(self._ends, stored + BATCH_BYTES, side="right")))
            _check_disk(sidecar)
            sidecar.accept(self.rows[start:end], copies if end == len(self._ends) else [])
            yield int(self._ends[end - 1]) - stored
            start, stored = end, int(self._ends[end - 1])


def store_together(sidecar: Sidecar, exports: Sequence[Export]) -> tuple[list[Receipt], int]:
    """Store small requests in one transaction. Returns their receipts, and the size of their rows."""
    decoded = _Decoded(exports, [each.body for each in exports])
    if decoded.size > BATCH_BYTES:
        raise NotTogether
    if behind := sidecar.services_behind:
        services = services_of(decoded.rows)
        if len(exports) > 1 and services & behind:
            raise NotTogether
        _check_not_behind(services, behind)
    for _ in decoded.store(sidecar):
        pass
    for export, receipt in zip(exports, decoded.receipts, strict=True):
        _note_rejected(sidecar, export, receipt)
    return decoded.receipts, decoded.size


def store_in_steps(sidecar: Sidecar, export: Export) -> Iterator[Receipt | int]:
    """Store a large request. Each step yields the size of the rows that it stored, and the last yields the receipt.

    All of it is decoded once before any is stored, so that nothing is kept of a request that is refused for good.
    """
    receipt, size, services = Receipt(), 0, set[str]()
    most = max(MOST_ROW_BYTES, 2 * sidecar.config.max_request_size)
    largest = max(LARGEST_RECORD, sidecar.config.max_request_size // 4)
    for part in _parts(export):
        if len(part) > largest:
            raise Refusal("too_large", f"one span or log record may have {largest:,} bytes")
        decoded = _Decoded([export], [part])
        # A resource counts once for each of its records, as it does in memory.
        if (size := size + max(decoded.size, len(part))) > most:
            raise Refusal(
                "too_large", f"a request may take {most:,} bytes when it is decoded; send fewer records in one"
            )
        services.update(services_of(decoded.rows))
        receipt.add(decoded.receipts[0])
        del decoded, part
        yield 0
    _check_not_behind(services, sidecar.services_behind)
    for part in _parts(export):
        steps = _Decoded([export], [part]).store(sidecar)
        del part
        yield from steps
    _note_rejected(sidecar, export, receipt)
    yield receipt


def _parts(export: Export) -> Iterator[bytes]:
    try:
        if export.is_json:
            yield from split_json(export.body, MOST_VALUES)
        else:
            yield from split_protobuf(RECORDS[export.signal], export.body, MOST_VALUES)
    except TooManyValues as error:
        raise Refusal("too_large", str(error)) from None


def _pieces(export: Export, body: bytes, place: str, receipt: Receipt) -> list[ProtoPiece | JsonPiece]:
    """Cut a request into pieces to decode. Their places begin with `place`, which no other request shares."""
    if not export.is_json:
        return [ProtoPiece(RECORDS[export.signal], body, place)]
    from tracepolicy.spans.json_pieces import document_pieces  # it brings in the decoder of every format

    pieces: list[ProtoPiece | JsonPiece] = []
    for piece in document_pieces(body, place, 1):
        if isinstance(piece, JsonPiece):
            pieces.append(piece)
        elif isinstance(piece, Damage):
            receipt.note(piece)
        else:
            raise Refusal("undecodable", piece.cause if isinstance(piece, Foreign) else "this is not JSON")
    return pieces


def _check_disk(sidecar: Sidecar) -> None:
    if shutil.disk_usage(sidecar.store.folder).free < _FREE_DISK:
        raise OSError("the disk is nearly full")


def _check_not_behind(services: set[str], behind: frozenset[str]) -> None:
    if services and services <= behind:
        raise Refusal("overloaded", "this service's spans are coming faster than they can be judged", services)


def _note_rejected(sidecar: Sidecar, export: Export, receipt: Receipt) -> None:
    if receipt.rejected:
        sidecar.metrics.rejected.labels(export.signal).inc(receipt.rejected)
        with suppress(sqlite3.Error):
            sidecar.store.note_problem(f"received {export.signal}", "a request held invalid records")
