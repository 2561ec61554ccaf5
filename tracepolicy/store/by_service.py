"""This module finds episodes and findings by their services and users, and says whose a record is."""

import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import polars as pl

from tracepolicy.events.facts import resource_columns
from tracepolicy.store import index
from tracepolicy.store.episodes import EPISODES, RELEASE
from tracepolicy.store.sql import EACH, listed

Table = Literal["findings", "episode_services", "audit_log", "approvals"]


def services_in(database: sqlite3.Connection, table: Table) -> list[str]:
    """Return the services that the rows of a table name."""
    return [row[0] for row in database.execute(f"SELECT DISTINCT service FROM {table} WHERE service != ''")]


def find_episodes(
    database: sqlite3.Connection,
    *,
    own: Collection[str] | None,
    users: Collection[str] = (),
    arrived_since: int | None = None,
    after: int = 0,
    limit: int = -1,
    **release: Collection[str],
) -> pl.DataFrame:
    """Return the episodes in which one service's part has all of `release`, in the order that they were first seen.

    Only the parts of the services `own` count, unless it is None. With no service given in either way, the version and
    the environment are those of an episode's latest event. The rows are those of the whole episodes.
    """
    assert release.keys() <= set(RELEASE)
    of_part: dict[str, object] = {}
    tests: dict[str, list[object]] = {"number > ?": [after]}
    for name, values in release.items():
        if own is None and "service" not in release:
            tests[f"{name} IN {EACH}"] = [listed(values)]
        else:
            of_part[f"+part.{name} IN {EACH}"] = listed(values)
    if own is not None:
        wanted = set(release.get("service", own))
        of_part[f"+part.service IN {EACH}"] = listed(name for name in own if name in wanted)
    if arrived_since is not None:
        tests["arrived >= ?"] = [arrived_since]
        of_part |= {} if own is None else {"part.arrived >= ?": arrived_since}
    if of_part:
        parts = f"SELECT 1 FROM episode_services part WHERE part.episode = e.episode AND {' AND '.join(of_part)}"
        tests[f"EXISTS ({parts})"] = list(of_part.values())
    if users and own is None:
        theirs = f"SELECT episode FROM users CROSS JOIN links USING (trace_key) WHERE user IN {EACH}"
        tests[f"episode IN ({theirs})"] = [listed(users)]
    elif users and own is not None:
        # Where services share an episode, another's trace must not give away who its user is.
        theirs = f"""
            SELECT episode FROM users CROSS JOIN links USING (trace_key) CROSS JOIN traces USING (trace_key)
            WHERE user IN {EACH} AND (traces.service IN {EACH} OR NOT EXISTS (
                SELECT 1 FROM episode_services other WHERE other.episode = links.episode AND service NOT IN {EACH}))"""
        tests[f"episode IN ({theirs})"] = [listed(users), listed(own), listed(own)]
    query = f"SELECT {', '.join(EPISODES)} FROM episodes e WHERE {' AND '.join(tests)} ORDER BY number LIMIT ?"
    rows = database.execute(query, [*(value for values in tests.values() for value in values), limit]).fetchall()
    return pl.DataFrame(rows, schema=EPISODES, orient="row")


def findings_of_users(database: sqlite3.Connection, users: Collection[str], masks: Collection[str]) -> list[str]:
    """Return the ids of these users' findings, where a finding may show one of `masks` in place of its user."""
    query = f"""SELECT id FROM findings WHERE user IN {EACH}
        UNION SELECT id FROM users CROSS JOIN findings USING (trace_key)
        WHERE users.user IN {EACH} AND +findings.user IN {EACH}"""
    return [row[0] for row in database.execute(query, [listed(users), listed(users), listed(masks)])]


def senders_of(database: sqlite3.Connection, folder: Path, spans: pl.DataFrame) -> pl.DataFrame:
    """Return each `service` that sent a record with the `trace_id` and `span_id` of one of these spans."""
    ids, found = ["trace_id", "span_id"], [spans.clear().with_columns(service=pl.lit(None, pl.String))]
    for rows in index.stored_rows(database, folder, index.ranges_of(database, set(spans["trace_id"])), lost={}):
        named = rows.select(*ids, "resource").join(spans, on=ids, how="semi")
        found.append(named.select(ids).with_columns(resource_columns(named["resource"])["service"]))
    return pl.concat(found).unique()
