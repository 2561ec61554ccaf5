"""This module keeps what a target remembers of a release, such as that a controller has fetched its verdict.

Each value is a row of `properties`, whose name is a prefix and then the target, the release and a key as JSON.
"""

import sqlite3

import msgspec

from tracepolicy.model.decisions import Release
from tracepolicy.store.trigger_state import encode

HOLD_PAGE = "page about a hold"  # the key of the latest page that told of a held change
_PREFIX = "target:"


def read(database: sqlite3.Connection, target: str, release: Release, key: str) -> str | None:
    row = database.execute("SELECT value FROM properties WHERE name = ?", [_name(target, release, key)]).fetchone()
    return row[0] if row else None


def write(database: sqlite3.Connection, target: str, release: Release, key: str, value: str) -> None:
    database.execute("INSERT OR REPLACE INTO properties VALUES (?, ?)", [_name(target, release, key), value])


def forget(database: sqlite3.Connection, target: str, version: str | None) -> set[Release]:
    """Drop what a target remembers of a version, or of every version, and return those releases."""
    forgotten = set()
    for (name,) in database.execute("SELECT name FROM properties WHERE name GLOB ?", [f"{_PREFIX}*"]).fetchall():
        owner, release, _ = msgspec.json.decode(name.removeprefix(_PREFIX), type=tuple[str, Release, str])
        if owner == target and version in (None, release.service_version):
            database.execute("DELETE FROM properties WHERE name = ?", [name])
            forgotten.add(release)
    return forgotten


def _name(target: str, release: Release, key: str) -> str:
    return _PREFIX + encode((target, release, key))
