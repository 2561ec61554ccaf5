"""This module reads and writes the single values that a store keeps by name."""

import sqlite3
from typing import Any, Literal

from tracepolicy.store.sql import user_version

Name = Literal[
    "horizon",  # the latest end of a span that was not in the future when it came
    "revision",  # the last number that was given to a change of a finding
    "redaction",  # how spans are redacted, as JSON
    "times_forgotten",  # how often `forget` has deleted something, so that an import under way notices
    "log_head",  # the number and the hash of the last entry of the audit log
    "session_key",  # with which browsers' sessions and forms are signed
    "has_old_digests",  # a migration sets this when the way of working out digests has changed
    "judged_by",  # the version of tracepolicy that last put a policy in force
    "upgraded_after",  # the last batch that an earlier version stored
    "included_files",  # the paths of all the files that a policy has included, as JSON
    "clock",  # the store's clock when it was last written, as JSON
    "expiring",  # the last batch of the file that retention has begun to drop, whose traces leave the index first
    "superseded",  # the Parquet files that were taken off the list and may be deleted
    "in_doubt_through",  # after a repair, an episode may have lost spans if it began by this batch,
    "in_doubt_since",  # and had a span that arrived at or after this time
    "triggered_through",  # after a repair, the triggers may have acted on the traces that began by this batch,
    "triggered_until",  # for the events that ended by this time
]


def read(database: sqlite3.Connection, name: Name, default: Any = None, *, table: str = "properties") -> Any:
    row = database.execute(f"SELECT value FROM {table} WHERE name = ?", [name]).fetchone()
    return row[0] if row else default


def write(database: sqlite3.Connection, name: Name, value: object, *, table: str = "properties") -> None:
    database.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", [name, value])


def table_in(database: sqlite3.Connection) -> str:
    """Return the name of the table of properties, for a store that may not have been upgraded."""
    return "facts" if user_version(database) == 1 else "properties"
