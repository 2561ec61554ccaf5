"""This module keeps the requests of the approval inbox."""

import hashlib
import sqlite3
from collections.abc import Collection
from dataclasses import replace

import msgspec

from tracepolicy.model.inbox import Request, RequestedAction
from tracepolicy.store.sql import EACH, listed, select_where

_DROPPED_AT_ONCE = 100


def digest_of(action: RequestedAction) -> str:
    return hashlib.sha256(msgspec.json.encode(action)).hexdigest()


def write(database: sqlite3.Connection, request: Request) -> None:
    """Add a request, or store its new state."""
    action = request.action
    changed = request.changed and digest_of(replace(action, arguments=request.changed))
    fixed = (request.id, digest_of(action), request.sender, action.service or "", action.episode, action.user)
    database.execute(
        """INSERT INTO approvals VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
        changed_action = excluded.changed_action, status = excluded.status,
        matters_until_ns = excluded.matters_until_ns, body = excluded.body""",
        [*fixed, action.tool, changed, request.status, request.matters_until_ns, msgspec.json.encode(request).decode()],
    )


def _decoded(body: str) -> Request:
    return msgspec.json.decode(body, type=Request)


def find(database: sqlite3.Connection, name: str) -> Request | None:
    row = database.execute("SELECT body FROM approvals WHERE id = ?", [name]).fetchone()
    return _decoded(row[0]) if row else None


def latest_for(database: sqlite3.Connection, action: RequestedAction, now: int) -> Request | None:
    """Return the latest request that still matters and that was opened for this action, or changed to it."""
    query = """SELECT body FROM approvals WHERE episode = ?1 AND ?2 IN (action, changed_action)
        AND (matters_until_ns > ?3 OR status = 'pending') ORDER BY number DESC LIMIT 1"""
    row = database.execute(query, [action.episode, digest_of(action), now]).fetchone()
    return _decoded(row[0]) if row else None


def tools_that_matter(database: sqlite3.Connection, now: int) -> frozenset[str]:
    query = """SELECT tool FROM approvals WHERE matters_until_ns > ?
        UNION SELECT tool FROM approvals WHERE status = 'pending'"""
    return frozenset(tool for (tool,) in database.execute(query, [now]))


def count_open(database: sqlite3.Connection, sender: str, episode: str, now: int) -> tuple[int, int, int]:
    """Count the requests that wait or were just withdrawn: all, the sender's, and the sender's in this episode."""
    query = """SELECT count(*), total(sender = ?1), total(sender = ?1 AND episode = ?2) FROM approvals
        WHERE status IN ('pending', 'withdrawn') AND matters_until_ns > ?3"""
    everyone, own, in_episode = database.execute(query, [sender, episode, now]).fetchone()
    return int(everyone), int(own), int(in_episode)


def waiting(database: sqlite3.Connection, services: Collection[str] | None = None) -> tuple[int, int | None]:
    """Return how many requests wait, of all services or of these, and when the oldest was opened."""
    among = {"service": services or ()}
    query = "SELECT number FROM approvals"
    if services is not None and not services:
        return 0, None
    if not (rows := select_where(database, query, {"status = ?": "pending"}, among, "1", None)):
        return 0, None
    (body,) = database.execute("SELECT body FROM approvals WHERE number = ?", rows[0]).fetchone()
    return len(rows), _decoded(body).opened_ns


def overdue(database: sqlite3.Connection, now: int, most: int) -> list[Request]:
    query = "SELECT body FROM approvals WHERE status = 'pending' AND matters_until_ns <= ? LIMIT ?"
    return [_decoded(body) for (body,) in database.execute(query, [now, most])]


def read(
    database: sqlite3.Connection, *, after: int = 0, limit: int, newest_first: bool = False, **among: Collection[str]
) -> dict[int, Request]:
    """Return requests by their numbers. `among` narrows by `status`, `service`, `episode` or `tool`."""
    assert among.keys() <= {"status", "service", "episode", "tool"}
    order = "number DESC" if newest_first else "number"
    rows = select_where(database, "SELECT number, body FROM approvals", {"number > ?": after}, among, order, limit)
    return {number: _decoded(body) for number, body in rows}


def expire(database: sqlite3.Connection, before: int) -> int:
    """Drop some of the closed requests that have not mattered since this time, and return how many."""
    query = """DELETE FROM approvals WHERE number IN (
        SELECT number FROM approvals WHERE matters_until_ns < ? AND status != 'pending'
        ORDER BY matters_until_ns LIMIT ?)"""
    return database.execute(query, [before, _DROPPED_AT_ONCE]).rowcount


def expire_beyond(database: sqlite3.Connection, now: int, most: int) -> int:
    """Drop some of the requests that no longer matter, if all requests together take more than so many bytes."""
    (size,) = database.execute("SELECT total(length(body)) FROM approvals").fetchone()
    return expire(database, now) if size > most else 0


def of_people(database: sqlite3.Connection, episodes: Collection[str], users: Collection[str]) -> list[Request]:
    """Return the requests of these episodes and users."""
    query = f"SELECT body FROM approvals WHERE episode IN {EACH} OR user IN {EACH}"
    return [_decoded(body) for (body,) in database.execute(query, [listed(episodes), listed(users)])]


def with_reasons(database: sqlite3.Connection) -> list[Request]:
    """Return the requests to which a person added words of their own."""
    query = """SELECT body FROM approvals WHERE EXISTS (
        SELECT 1 FROM json_each(body, '$.answers') WHERE json_extract(value, '$.reason') != '')"""
    return [_decoded(body) for (body,) in database.execute(query)]


def remove(database: sqlite3.Connection, names: Collection[str]) -> None:
    database.execute(f"DELETE FROM approvals WHERE id IN {EACH}", [listed(names)])
