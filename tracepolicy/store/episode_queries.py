"""This module searches and counts episodes as some services have them, whether or not they have a finding.

Everywhere, `services` are the names that the reader may see, and None is all of them.
"""

import sqlite3
from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from tracepolicy.store.episodes import EPISODES
from tracepolicy.store.sql import FOREVER, each_of, listed

Services = Collection[str] | None

# Its values come from `_scope`.
_IS_OWN = f"(coalesce(service, '') IN {each_of('services')} OR :all)"
_SPELLINGS = each_of("spellings")
_SHORTEST_PREFIX = 8  # of a trace's id


class FoundEpisode(NamedTuple):
    """An episode in the results of a search."""

    episode: str
    end_ns: int
    calls: int
    origins: list[tuple[str, str, int]]  # each service and environment, with its calls
    users: list[str]
    findings: dict[str, int]  # by verdict


def _scope(services: Services) -> dict[str, object]:
    return {"services": listed(services or ()), "all": services is None}


def service_names(database: sqlite3.Connection) -> list[str]:
    """Return the name of every service that the store has anything of. A missing name is empty."""
    query = """
        SELECT DISTINCT coalesce(service, '') FROM findings INDEXED BY findings_by_time
        UNION SELECT DISTINCT service FROM episode_services
        UNION SELECT service FROM services"""
    return [row[0] for row in database.execute(query)]


def has_calls(database: sqlite3.Connection, services: Services, since: int | None, until: int | None = None) -> bool:
    """Tell whether an episode of this period has a call."""
    query = f"""SELECT 1 FROM episode_services
        WHERE calls AND end_ns >= :since AND start_ns < :until AND {_IS_OWN} LIMIT 1"""
    period = {"since": since or 0, "until": until or FOREVER}
    return database.execute(query, _scope(services) | period).fetchone() is not None


def read_parts(database: sqlite3.Connection, services: Services, since: int | None) -> pl.DataFrame:
    """Return a row for each episode since then, which sums up these services' part in it."""
    schema = {name: EPISODES[name] for name in ("episode", "service", "start_ns", "end_ns", "calls", "model_calls")}
    query = f"""
        SELECT episode, nullif(min(service), ''), min(start_ns), max(end_ns), sum(calls), sum(model_calls)
        FROM episode_services WHERE end_ns >= :since AND {_IS_OWN} GROUP BY episode"""
    rows = database.execute(query, _scope(services) | {"since": since or 0}).fetchall()
    return pl.DataFrame(rows, schema, orient="row")


def search(
    database: sqlite3.Connection, services: Services, text: str, spellings: Collection[str], skip: int, most: int
) -> list[FoundEpisode]:
    """Return the episodes that a text names, an exact id first and then the newest. An empty text names all.

    The text is a part of an episode's id, the start of a trace's, or a whole id of a finding or a user. `spellings`
    are the forms in which the store may have the whole text.
    """
    query = f"""
        WITH named_traces AS (
            SELECT trace_key FROM users WHERE user IN {_SPELLINGS}
            UNION SELECT trace_key FROM traces WHERE trace_key >= :trace AND trace_key < :trace || 'g'
        ), named_episodes AS (
            SELECT episode FROM named_traces CROSS JOIN traces USING (trace_key) CROSS JOIN links USING (trace_key)
            WHERE {_IS_OWN}
            UNION SELECT episode FROM findings
            WHERE (id = :text OR user IN {_SPELLINGS} OR trace_key = :trace) AND {_IS_OWN}
        )
        SELECT episode, max(end_ns), sum(calls) FROM episode_services
        WHERE {_IS_OWN}
            AND (instr(lower(episode), lower(:text)) OR episode IN {_SPELLINGS} OR episode IN named_episodes)
        GROUP BY episode ORDER BY episode NOT IN {_SPELLINGS}, max(end_ns) DESC, episode LIMIT :most OFFSET :skip"""
    trace = text.lower() if len(text) >= _SHORTEST_PREFIX else None
    values = {"text": text, "trace": trace, "spellings": listed(spellings), "most": most, "skip": skip}
    rows = database.execute(query, _scope(services) | values).fetchall()
    return [_described(database, services, *row) for row in rows]


def _described(database: sqlite3.Connection, services: Services, episode: str, end_ns: int, calls: int) -> FoundEpisode:
    def own(query: str) -> sqlite3.Cursor:
        return database.execute(query, _scope(services) | {"episode": episode})

    where = f"WHERE episode = :episode AND {_IS_OWN}"
    origins = own(f"SELECT service, environment, calls FROM episode_services {where}")
    # Where services share a trace, the store does not know which of them named a user.
    users = own(
        f"""SELECT DISTINCT user FROM links CROSS JOIN users USING (trace_key) WHERE episode = :episode
            AND NOT EXISTS (SELECT 1 FROM episode_services WHERE episode = :episode AND NOT {_IS_OWN}) LIMIT 3"""
    )
    findings = own(f"SELECT verdict, count(*) FROM findings {where} AND state != 'withdrawn' GROUP BY verdict")
    return FoundEpisode(episode, end_ns, calls, origins.fetchall(), [row[0] for row in users], dict(findings))


def count_unjudged(database: sqlite3.Connection, services: Services) -> int:
    """Return how many traces wait to be judged."""
    query = f"SELECT count(*) FROM traces WHERE dirty IS NOT NULL AND {_IS_OWN}"
    return int(database.execute(query, _scope(services)).fetchone()[0])
