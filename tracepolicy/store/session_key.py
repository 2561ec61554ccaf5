"""This module keeps the key with which a sidecar signs browsers' sessions and forms."""

import secrets
import sqlite3


def session_key(database: sqlite3.Connection) -> bytes:
    """Return the store's key, which is made on first use."""
    database.execute("INSERT OR IGNORE INTO properties VALUES ('session_key', ?)", [secrets.token_urlsafe(32)])
    return str(database.execute("SELECT value FROM properties WHERE name = 'session_key'").fetchone()[0]).encode()
