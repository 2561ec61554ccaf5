"""This module keeps the audit log: who changed a policy, triaged, silenced, paused, rolled back or erased, and when.

Entries are only ever added. Each has a hash of itself and of the one before, so that none can be changed or taken out
unnoticed. What a person wrote, and the ids of users, are an entry's `private` part. The chain holds only a salted hash
of that, so `forget` can erase it and leave the chain whole.
"""

import hashlib
import json
import re
import secrets
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from tracepolicy.model.decisions import rfc3339
from tracepolicy.store import properties
from tracepolicy.store.sql import select_where, user_version

Action = Literal[
    "policy_added",
    "policy_changed",
    "policy_removed",
    "triage",
    "approval",
    "silence",
    "silence_ended",
    "pause",
    "resume",
    "reset",
    "rollback",
    "forget",
    "repair",
]
SIDECAR = "the sidecar"  # who did what no person asked for
SINCE_FORMAT = 4


class Head(NamedTuple):
    """An entry's number and hash, which vouch for it and for all before it. That of an empty log is the default."""

    number: int = 0
    hash: str = ""

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"


class Entry(NamedTuple):
    """A row of the table `audit_log`."""

    number: int
    time_ns: int  # by the wall clock
    who: str
    action: str
    subject: str  # the policy, finding, silence, target or request for approval
    service: str | None  # set if it concerns only one
    detail: str  # as JSON
    private_hash: str | None
    private: str | None  # as JSON, with a `salt`; null once it is erased
    hash: str

    def as_data(self) -> dict[str, Any]:
        private = {key: value for key, value in as_object(self.private or "{}").items() if key != "salt"}
        own = {name: getattr(self, name) for name in ("who", "action", "subject", "service")}
        own = {name: value and str(value) for name, value in own.items()}  # an altered one may be of any type
        erased = bool(self.private_hash) and self.private is None
        detail = as_object(self.detail) | private
        return {
            "number": self.number,
            "time": rfc3339(self.time_ns) if isinstance(self.time_ns, int) else str(self.time_ns),
            **own,
            "detail": detail,
            "erased": erased,
            "hash": str(self.hash),
        }


def as_object(text: str) -> dict[str, Any]:
    """Read a part of an entry. One that was altered may be any text, and is still to be shown."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {"unreadable": str(text)}


def chained(previous: str, entry: Entry) -> str:
    """Return the hash that an entry must have if it follows the one with the hash `previous`."""
    covered = [previous, *entry[: Entry._fields.index("private")]]
    return hash_of(json.dumps(covered, separators=(",", ":")))


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def head(database: sqlite3.Connection) -> Head:
    """Return the number and the hash of the last entry, as noted apart from the log, so that a cut end shows."""
    number, _, last = str(properties.read(database, "log_head", "0 ")).partition(" ")
    return Head(int(number), last) if re.fullmatch("[0-9]{1,18}", number) else Head()


def note_last_as_head(database: sqlite3.Connection) -> None:
    """Note the head anew, after damage has taken the note. The caller logs that the end is in doubt."""
    for entry in read_log(database, limit=1, newest_first=True):
        properties.write(database, "log_head", f"{entry.number} {entry.hash}")


def heads_after(database: sqlite3.Connection, number: int, most: int) -> list[Head]:
    query = "SELECT number, hash FROM audit_log WHERE number > ? ORDER BY number LIMIT ?"
    return list(map(Head._make, database.execute(query, [number, most])))


def size_after(database: sqlite3.Connection, number: int) -> tuple[int, int]:
    """Return the last number, and about how many bytes the entries after `number` take."""
    query = """SELECT coalesce(max(number), ?1),
            total(200 + length(who) + length(subject) + length(detail) + coalesce(length(private), 0))
        FROM audit_log WHERE number > ?1"""
    last, size = database.execute(query, [number]).fetchone()
    return last, int(size)


def is_kept(database: sqlite3.Connection) -> bool:
    """Tell whether the store has a log. One of an earlier format has none until it is upgraded."""
    return user_version(database) >= SINCE_FORMAT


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
    until: int | None = None,
    limit: int | None = None,
    newest_first: bool = False,
    **among: Collection[str],
) -> list[Entry]:
    """Return entries by number. `among` narrows by `who`, `action`, `subject` or `service`."""
    assert among.keys() <= set(Entry._fields)
    tests = {"number > ?": after or None, "number < ?": before, "time_ns >= ?": since, "time_ns < ?": until}
    order = "number DESC" if newest_first else "number"
    with reading_any_bytes(database):
        return list(map(Entry._make, select_where(database, "SELECT * FROM audit_log", tests, among, order, limit)))


@contextmanager
def reading_any_bytes(database: sqlite3.Connection) -> Iterator[None]:
    """Read texts that are not UTF-8 too, so that one altered entry does not hide the rest."""
    usual, database.text_factory = database.text_factory, lambda data: data.decode(errors="replace")
    try:
        yield
    finally:
        database.text_factory = usual
