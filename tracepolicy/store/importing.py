"""This module adds recorded spans to a store that no sidecar is writing."""

from collections.abc import Iterable

import polars as pl

from tracepolicy.model.inbox import INBOX_RESOURCE
from tracepolicy.store import history
from tracepolicy.store.privacy import redactor_of
from tracepolicy.store.segments import memory_of
from tracepolicy.store.writer import Store


def add_rows(store: Store, batches: Iterable[pl.DataFrame]) -> int:
    """Redact and keep the rows that the store lacks, and return how many. The next `serve` judges them."""
    redactor, added, in_tail = redactor_of(store), 0, 0
    for batch in map(_as_any_senders, batches):
        if batch.is_empty() or (fresh := store.unseen(redactor.rows(batch))).is_empty():
            continue
        store.append(fresh, is_history=True)
        added, in_tail = added + len(fresh), in_tail + memory_of(fresh)
        if in_tail >= history.FILE_MEMORY:
            history.flush(store)
            in_tail = 0
    history.flush(store)
    return added


def _as_any_senders(rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows with no mark of an inbox, since this store's inbox did not record them."""
    plain = INBOX_RESOURCE.replace(" ", "")
    return rows.with_columns(pl.col("resource").str.replace(INBOX_RESOURCE, plain, literal=True)) if len(rows) else rows
