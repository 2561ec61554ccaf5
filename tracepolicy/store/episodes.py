"""This module keeps a summary of each episode that has been judged."""

import sqlite3
from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from tracepolicy.store import clock, repairs
from tracepolicy.store.services import read_services
from tracepolicy.store.sql import EACH, FOREVER, listed, select_where

# An episode's `stage`: a late root may still rename it; its name is final; no span has come for a while.
UNNAMED, COUNTED, QUIET = range(3)

RELEASE = ("service", "service_version", "environment")
_COUNTS = ("calls", "model_calls", "approvals", "refusals")
_BY_SERVICE = ("episode", "service", "environment")
SUMMED_UP = ("episode", "trace_key", "kind", "decision", "start_ns", "end_ns", *RELEASE)  # the columns of events
EPISODES = pl.Schema(
    {
        "number": pl.Int64(),  # in the order that they were first seen
        **dict.fromkeys(("episode", *RELEASE), pl.String()),
        **dict.fromkeys(("start_ns", "end_ns", *_COUNTS, "arrived"), pl.Int64()),
    }
)
_PARTS = pl.Schema({name: kind for name, kind in EPISODES.items() if name != "number"})
_MOST_AGENTS = 50


class Summaries(NamedTuple):
    """Rows of the tables `episodes` and `episode_services`."""

    whole: pl.DataFrame
    by_service: pl.DataFrame

    def of(self, episodes: pl.Series) -> "Summaries":
        return Summaries._make(each.filter(pl.col("episode").is_in(episodes.implode())) for each in self)


def summarize(events: pl.DataFrame, arrivals: pl.DataFrame) -> Summaries:
    """Sum up each episode, and each service's part in it.

    `events` has a column `trace_key`, and `arrivals` says when each trace `arrived`.
    """
    is_decision = pl.col("kind") == "approval"
    events = events.select(SUMMED_UP).join(arrivals, on="trace_key", maintain_order="left")
    totals = {
        "start_ns": pl.col("start_ns").min(),
        "end_ns": pl.col("end_ns").max(),
        "calls": (pl.col("kind") == "call").sum(),
        "model_calls": (pl.col("kind") == "model").sum(),
        "approvals": is_decision.sum(),
        "refusals": (is_decision & (pl.col("decision") == "denied")).sum(),
        "arrived": pl.col("arrived").max(),
    }
    named = events.with_columns(pl.col("service", "environment").fill_null(""))
    return Summaries(
        events.group_by("episode").agg(pl.col(RELEASE).last(), **totals),
        named.group_by(_BY_SERVICE).agg(pl.col("service_version").last(), **totals),
    )


def continued(database: sqlite3.Connection, seen: Summaries, new: Summaries) -> Summaries:
    """Return the summaries of episodes that were seen only in part, by adding their `new` events to what is stored."""
    names = seen.whole["episode"].to_list()
    return Summaries(
        _continued(["episode"], read_episodes(database, episode=names), seen.whole, new.whole),
        _continued(list(_BY_SERVICE), read_by_service(database, names), seen.by_service, new.by_service),
    )


def _continued(keys: list[str], stored: pl.DataFrame, seen: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    earlier = pl.concat(
        [each.select(*keys, "start_ns", "end_ns", *_COUNTS) for each in (stored, new)], how="vertical_relaxed"
    )
    totals = earlier.group_by(keys).agg(pl.col("start_ns").min(), pl.col("end_ns").max(), pl.col(_COUNTS).sum())
    return (
        seen.join(totals, on=keys, how="left")
        .with_columns(
            pl.min_horizontal("start_ns", "start_ns_right"),
            *(pl.max_horizontal(name, f"{name}_right") for name in ("end_ns", *_COUNTS)),
        )
        .select(seen.columns)
    )


def record(database: sqlite3.Connection, earlier: Collection[str], summaries: Summaries) -> None:
    """Put these summaries in place of the episodes `earlier`."""
    database.execute(f"DELETE FROM episode_services WHERE episode IN {EACH}", [listed(earlier)])
    for table, rows in zip(("episodes", "episode_services"), summaries, strict=True):
        names = rows.columns
        database.executemany(
            f"""
            INSERT INTO {table} ({", ".join(names)}) VALUES ({", ".join("?" * len(names))})
            ON CONFLICT DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in names[1:])}
            """,
            rows.iter_rows(),
        )
    gone = {*earlier} - {*summaries.whole["episode"]}
    database.execute(f"DELETE FROM episodes WHERE episode IN {EACH}", [listed(gone)])


def read_by_service(database: sqlite3.Connection, episodes: Collection[str]) -> pl.DataFrame:
    """Return a row for each service and environment in these episodes. A name that its spans lack is empty."""
    query = f"SELECT {', '.join(_PARTS)} FROM episode_services WHERE episode IN {EACH}"
    return pl.DataFrame(database.execute(query, [listed(episodes)]).fetchall(), _PARTS, orient="row")


def read_parts(
    database: sqlite3.Connection, since: int | None, until: int | None, episodes: Collection[str]
) -> pl.DataFrame:
    """Return each service's part in the episodes of a period, only of `episodes` if any are given.

    Unlike in `read_by_service`, a name that the spans lack is null.
    """
    query, tests = f"SELECT {', '.join(_PARTS)} FROM episode_services", {"end_ns >= ?": since, "start_ns < ?": until}
    rows = select_where(database, query, tests, {"episode": episodes}, "end_ns", None)
    return pl.DataFrame(rows, _PARTS, orient="row").with_columns(pl.col("service", "environment").replace("", None))


def latest_of_agents(database: sqlite3.Connection, arrived_since: int, most_each: int) -> pl.DataFrame:
    """Return rows like those of `read_by_service`: the latest of each service that makes calls."""
    query = f"""SELECT {", ".join(_PARTS)} FROM episode_services
        WHERE service = ? AND environment = ? AND arrived >= ? ORDER BY arrived DESC LIMIT ?"""
    tables = [pl.DataFrame(schema=_PARTS)]
    for each in (each for each in read_services(database, _MOST_AGENTS) if each.last_call):
        rows = database.execute(query, [each.service, each.environment, arrived_since, most_each]).fetchall()
        tables.append(pl.DataFrame(rows, _PARTS, orient="row"))
    return pl.concat(tables)


def mark_named(database: sqlite3.Connection, episodes: Collection[str]) -> int:
    """Note that no late root will rename these episodes. Returns how many had not been counted."""
    query = f"UPDATE episodes SET stage = {COUNTED} WHERE episode IN {EACH} AND +stage = {UNNAMED}"
    return database.execute(query, [listed(episodes)]).rowcount


def mark_quiet(database: sqlite3.Connection, silent_since: int) -> list[tuple[int, int, int]]:
    """Mark the episodes that have newly gone quiet, and return their `stage`, `approvals` and `refusals`."""
    where = f"WHERE stage IN ({UNNAMED}, {COUNTED}) AND arrived <= ?"
    quiet = database.execute(f"SELECT stage, approvals, refusals FROM episodes {where}", [silent_since]).fetchall()
    if quiet:
        database.execute(f"UPDATE episodes SET stage = {QUIET} {where}", [silent_since])
    return quiet


def unnamed(database: sqlite3.Connection, episodes: Collection[str]) -> set[str]:
    """Return those of these episodes that a late root may still rename."""
    query = f"SELECT episode FROM episodes WHERE episode IN {EACH} AND +stage = {UNNAMED}"
    return {row[0] for row in database.execute(query, [listed(episodes)])}


def trimmed(database: sqlite3.Connection, episodes: Collection[str]) -> list[str]:
    """Return those of these episodes that have lost spans to retention, to `forget` or to damage."""
    query = f"SELECT episode FROM episodes WHERE episode IN {EACH} AND trimmed"
    marked = {row[0] for row in database.execute(query, [listed(episodes)])}
    return list(marked | repairs.damaged_episodes(database, episodes))


def last_repair(database: sqlite3.Connection) -> int:
    """Return when `store repair` last lost spans, by the wall clock, or the end of time if that is not on record."""
    (arrived,) = database.execute("SELECT max(arrived) FROM problems WHERE place = ?", [repairs.PLACE]).fetchone()
    return clock.read_timeline(database).to_wall(arrived) if arrived else FOREVER


def read_episodes(
    database: sqlite3.Connection,
    *,
    arrived_since: int | None = None,
    since: int | None = None,
    until: int | None = None,
    after: int = 0,
    limit: int | None = None,
    newest_first: bool = False,
    **among: Collection[str],
) -> pl.DataFrame:
    """Return episodes in the order that they were first seen.

    `arrived` is when their latest span came. `among` narrows by any column of text.
    """
    tests = {
        "number > ?": after or None,
        "end_ns >= ?": since,
        "start_ns < ?": until,
        f"stage IN ({UNNAMED}, {COUNTED}, {QUIET}) AND arrived >= ?": arrived_since,  # spelled for the index
    }
    assert among.keys() <= EPISODES.keys()
    order = "number DESC" if newest_first else "number"
    rows = select_where(database, f"SELECT {', '.join(EPISODES)} FROM episodes", tests, among, order, limit)
    return pl.DataFrame(rows, schema=EPISODES, orient="row")
