"""This module keeps a summary of each episode that has been judged."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.store import clock, repairs
from tracepolicy.store.sql import EACH, listed, select_where

# An episode's `stage`: a late root may still rename it; its name is final; no span has come for a while.
UNNAMED, COUNTED, QUIET = range(3)

_RELEASE = ("service", "service_version", "environment")
_COUNTS = ("calls", "model_calls", "approvals", "refusals")
EPISODES = pl.Schema(
    {
        "number": pl.Int64(),  # in the order that they were first seen
        **dict.fromkeys(("episode", *_RELEASE), pl.String()),
        **dict.fromkeys(("start_ns", "end_ns", *_COUNTS, "arrived"), pl.Int64()),
    }
)


def summarize(events: pl.DataFrame, arrivals: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each episode.

    `events` has a column `trace_key`, and `arrivals` says when each trace `arrived`.
    """
    is_decision = pl.col("kind") == "approval"
    events = events.select("episode", "trace_key", "kind", "decision", "start_ns", "end_ns", *_RELEASE)
    events = events.join(arrivals, on="trace_key", maintain_order="left")
    return events.group_by("episode").agg(
        pl.col(_RELEASE).last(),
        pl.col("start_ns").min(),
        pl.col("end_ns").max(),
        calls=(pl.col("kind") == "call").sum(),
        model_calls=(pl.col("kind") == "model").sum(),
        approvals=is_decision.sum(),
        refusals=(is_decision & (pl.col("decision") == "denied")).sum(),
        arrived=pl.col("arrived").max(),
    )


def continued(database: sqlite3.Connection, seen: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Return the summaries of episodes that were seen only in part, by adding their `new` events to what is stored.

    Both are results of `summarize`.
    """
    stored = read_episodes(database, episode=seen["episode"].to_list())
    earlier = pl.concat(
        [each.select("episode", "start_ns", "end_ns", *_COUNTS) for each in (stored, new)], how="vertical_relaxed"
    )
    totals = earlier.group_by("episode").agg(pl.col("start_ns").min(), pl.col("end_ns").max(), pl.col(_COUNTS).sum())
    return (
        seen.join(totals, on="episode", how="left")
        .with_columns(
            pl.min_horizontal("start_ns", "start_ns_right"),
            *(pl.max_horizontal(name, f"{name}_right") for name in ("end_ns", *_COUNTS)),
        )
        .select(seen.columns)
    )


def record(database: sqlite3.Connection, earlier: Collection[str], summaries: pl.DataFrame) -> None:
    """Put the result of `summarize` in place of the episodes `earlier`."""
    names = summaries.columns
    database.executemany(
        f"""
        INSERT INTO episodes ({", ".join(names)}) VALUES ({", ".join("?" * len(names))})
        ON CONFLICT (episode) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in names[1:])}
        """,
        summaries.iter_rows(),
    )
    database.execute(f"DELETE FROM episodes WHERE episode IN {EACH}", [listed({*earlier} - {*summaries["episode"]})])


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
    return clock.read_timeline(database).to_wall(arrived) if arrived else 2**62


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
