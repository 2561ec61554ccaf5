"""This module keeps the audit log: who changed a policy, triaged, silenced, paused, rolled back or erased, and when.

Entries are only ever added. Each has a hash of itself and of the one before, so that none can be changed or taken out
unnoticed. What a person wrote, and the ids of users, are an entry's `private` part. The chain holds only a salted hash
of that, so `forget` can erase it and leave the chain whole.
"""

import hashlib
import json
import secrets
import sqlite3
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from tracepolicy.model.decisions import rfc3339
from tracepolicy.store import properties
from tracepolicy.store.sql import select_where

Action = Literal[
    "policy_added",
    "policy_changed",
    "policy_removed",
    "triage",
    "silence",
    "silence_ended",
    "pause",
    "resume",
    "reset",
    "rollback",
    "forget",
]


class Entry(NamedTuple):
    """A row of the table `audit_log`."""

    number: int
    time_ns: int  # by the wall clock
    who: str
    action: str
    subject: str  # the policy, finding, silence or target
    service: str | None  # set if it concerns only one
    detail: str  # as JSON
    private_hash: str | None
    private: str | None  # as JSON, with a `salt`; null once it is erased
    hash: str

    def as_data(self) -> dict[str, Any]:
        private = {key: value for key, value in json.loads(self.private or "{}").items() if key != "salt"}
        own = {name: getattr(self, name) for name in ("who", "action", "subject", "service")}
        erased = bool(self.private_hash) and self.private is None
        detail = json.loads(self.detail) | private
        return {
            "number": self.number,
            "time": rfc3339(self.time_ns),
            **own,
            "detail": detail,
            "erased": erased,
            "hash": self.hash,
        }


def chained(previous: str, entry: Entry) -> str:
    """Return the hash that an entry must have if it follows the one with the hash `previous`."""
    covered = [previous, *entry[: Entry._fields.index("private")]]
    return hash_of(json.dumps(covered, separators=(",", ":")))


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def head(database: sqlite3.Connection) -> tuple[int, str]:
    """Return the number and the hash of the last entry, as noted apart from the log, so that a cut end shows."""
    number, _, last = str(properties.read(database, "log_head", "0 ")).partition(" ")
    return int(number), last


def append(
    database: sqlite3.Connection,
    time_ns: int,
    who: str,
    action: Action,
    subject: str,
    detail: Mapping[str, object],
    service: str | None = None,
    private: Mapping[str, object] | None = None,
) -> Entry:
    """Add an entry in the caller's transaction, so that it is stored together with what it records, or not at all."""
    number, previous = head(database)
    (highest,) = database.execute("SELECT coalesce(max(number), 0) FROM audit_log").fetchone()
    secret = json.dumps({**private, "salt": secrets.token_hex(16)}) if private else None
    own = (time_ns, who, action, subject, service, json.dumps(detail), secret and hash_of(secret), secret)
    entry = Entry(max(number, highest) + 1, *own, hash="")
    entry = entry._replace(hash=chained(previous, entry))
    database.execute(f"INSERT INTO audit_log VALUES ({', '.join('?' * len(entry))})", entry)
    properties.write(database, "log_head", f"{entry.number} {entry.hash}")
    return entry


def read_log(
    database: sqlite3.Connection,
    *,
    after: int = 0,
    before: int | None = None,
    since: int | None = None,
    limit: int | None = None,
    newest_first: bool = False,
    **among: Collection[str],
) -> list[Entry]:
    """Return entries by number. `among` narrows by `who`, `action`, `subject` or `service`."""
    assert among.keys() <= set(Entry._fields)
    tests = {"number > ?": after or None, "number < ?": before, "time_ns >= ?": since}
    order = "number DESC" if newest_first else "number"
    return list(map(Entry._make, select_where(database, "SELECT * FROM audit_log", tests, among, order, limit)))
