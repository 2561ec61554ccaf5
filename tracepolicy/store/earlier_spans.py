"""This module marks the spans that an earlier version of tracepolicy stored, and redacts them as this one would."""

import sqlite3
from dataclasses import dataclass

import polars as pl

from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.store import index, policies, properties, reservations, settled


@dataclass(frozen=True)
class EarlierSpans:
    """The spans from before the latest upgrade, which are those up to `last_batch`.

    A new version may redact more values. An approval that holds one in the clear would not equal its call, which holds
    a token, so the earlier spans are redacted again each time that they are judged. Their files never change.
    """

    last_batch: int
    redactor: StorageRedactor

    def redacted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return stored rows in the same order, with the earlier ones redacted again."""
        if not self.last_batch or not (is_earlier := rows["batch"] <= self.last_batch).any():
            return rows
        numbered = rows.with_row_index("place")
        parts = [self.redactor.rows(numbered.filter(is_earlier)), numbered.filter(~is_earlier)]
        return pl.concat(parts).sort("place").drop("place")


def mark(database: sqlite3.Connection, redactor: StorageRedactor) -> EarlierSpans:
    """Note what the store holds if another version judged it last. Call this before a policy is put in force."""
    if policies.is_new_version(database):
        properties.write(database, "upgraded_after", index.last_batch(database))
        settled.detach_version(database)
        reservations.rewrite(database, redactor.rows)
    return EarlierSpans(properties.read(database, "upgraded_after", 0), redactor)
