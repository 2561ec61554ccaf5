"""This module lists the episodes that a page stands for. A storm's or a threshold's page has many."""

import sqlite3
from typing import NamedTuple

from tracepolicy.store.notifications import ServiceTest
from tracepolicy.store.sql import EACH, listed

_MEMBERS = "trigger_members m CROSS JOIN findings f ON f.id = m.finding WHERE m.page = ?"


class PageEpisode(NamedTuple):
    """An episode on a page, with the earliest of its findings there."""

    time_ns: int
    episode: str
    finding: str
    rule: str
    service: str | None
    triage: str
    findings: int


def count_episodes(database: sqlite3.Connection, page: str, may_see: ServiceTest | None = None) -> int:
    members, values = _members(database, page, may_see)
    return int(database.execute(f"SELECT count(DISTINCT f.episode) FROM {members}", values).fetchone()[0])


def read_episodes(
    database: sqlite3.Connection, page: str, may_see: ServiceTest | None = None, *, skip: int, limit: int
) -> list[PageEpisode]:
    """Return some of a page's episodes, oldest first, under the ids that they have now.

    A finding that was withdrawn, or is a false alarm, is on no page.
    """
    members, values = _members(database, page, may_see)
    query = f"""SELECT min(f.time_ns), f.episode, f.id, f.rule, f.service, f.triage, count(*) FROM {members}
        GROUP BY f.episode ORDER BY 1, 2 LIMIT ? OFFSET ?"""
    return list(map(PageEpisode._make, database.execute(query, [*values, limit, skip])))


def findings_in(database: sqlite3.Connection, page: str, episode: str) -> list[str]:
    """Return the ids of an episode's findings that a page has or once had."""
    query = """SELECT DISTINCT f.id FROM findings f CROSS JOIN decision_findings ON finding = f.id
        CROSS JOIN decisions d ON d.number = decision WHERE f.episode = ? AND d.page = ? ORDER BY 1"""
    return [finding for (finding,) in database.execute(query, [episode, page])]


def _members(database: sqlite3.Connection, page: str, may_see: ServiceTest | None) -> tuple[str, list[str]]:
    """Return the SQL for those of a page's findings that may be seen, and its values."""
    if may_see is None:
        return _MEMBERS, [page]
    services = database.execute(f"SELECT DISTINCT f.service FROM {_MEMBERS}", [page])
    seen = listed(service or "" for (service,) in services if may_see(service))
    return f"{_MEMBERS} AND coalesce(f.service, '') IN {EACH}", [page, seen]
