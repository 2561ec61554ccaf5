"""This module keeps the key with which a sidecar signs browsers' sessions and forms, so both outlast a restart."""

import secrets
import sqlite3

from tracepolicy.store import properties


def session_key(database: sqlite3.Connection) -> bytes:
    """Return the store's key, which is made on first use."""
    if not (key := properties.read(database, "session_key")):
        properties.write(database, "session_key", key := secrets.token_urlsafe(32))
    return str(key).encode()
