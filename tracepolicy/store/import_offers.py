"""This module passes a batch of `import` through the store to the sidecar that writes it, and the answer back.

The sidecar stores a batch and answers in one transaction, so a crash of either side neither loses nor repeats it.
"""

import json
import sqlite3
from typing import NamedTuple

import polars as pl

from tracepolicy.sql.ipc import pack, unpack
from tracepolicy.store import properties
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND

RECENT = 3600 * SECOND


class OfferState(NamedTuple):
    """Whether the sidecar has answered an offer, and why it refused it if it did."""

    is_answered: bool
    error: str | None


def basis_of(database: sqlite3.Connection) -> str:
    """Return what a batch's redaction and sifting depend on. If that changes, the batch has to be made again."""
    return json.dumps([properties.read(database, "redaction"), properties.read(database, "times_forgotten")])


def offer(database: sqlite3.Connection, rows: pl.DataFrame, basis: str) -> int | None:
    """Offer redacted rows, and return the offer's number, or None if their basis no longer holds."""
    if basis != basis_of(database):
        return None
    return database.execute("INSERT INTO imports (basis, rows) VALUES (?, ?)", [basis, pack(rows)]).lastrowid


def state_of(database: sqlite3.Connection, number: int) -> OfferState | None:
    """Return what has become of an offer, or None if it was dropped and has to be made again."""
    row = database.execute("SELECT rows IS NULL, error FROM imports WHERE number = ?", [number]).fetchone()
    return OfferState(*row) if row else None


def withdraw(database: sqlite3.Connection) -> None:
    """Remove every offer. The caller has the turn, so any but its own is that of an import that was killed."""
    database.execute("DELETE FROM imports")


def is_waiting(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM imports WHERE rows NOT NULL LIMIT 1").fetchone() is not None


def accept(database: sqlite3.Connection) -> pl.DataFrame | None:
    """Answer the offer that waits, and return its rows, which the caller stores in this transaction."""
    database.execute("DELETE FROM imports WHERE rows NOT NULL AND basis != ?", [basis_of(database)])
    if not (row := database.execute("SELECT number, rows FROM imports WHERE rows NOT NULL").fetchone()):
        return None
    database.execute("UPDATE imports SET rows = NULL WHERE number = ?", [row[0]])
    return unpack(row[1])


def refuse(database: sqlite3.Connection, cause: str) -> None:
    database.execute("UPDATE imports SET rows = NULL, error = ? WHERE rows NOT NULL", [cause])


def is_recent(now: int) -> pl.Expr:
    """Return the test for rows that are judged as live ones are. The others wait behind those, as history."""
    return (pl.max_horizontal("start", "end") >= now - RECENT).fill_null(False)


def append(store: Store, rows: pl.DataFrame) -> pl.DataFrame:
    """Store imported rows as one batch, and return them as `Store.append` does."""
    return store.append(rows, is_history=not rows.select(is_recent(store.clock.wall()).any()).item())
