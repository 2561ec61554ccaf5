"""A row for each episode that has been judged."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.store.layout import EACH, listed, page

UNNAMED, COUNTED, QUIET = range(3)  # an episode's `stage`

_SAID = ("service", "service_version", "environment")
_COUNTS = ("calls", "model_calls", "approvals", "refusals")
EPISODES = pl.Schema(
    {
        "number": pl.Int64(),  # in the order that they were first seen
        **dict.fromkeys(("episode", *_SAID), pl.String()),
        **dict.fromkeys(("start_ns", "end_ns", *_COUNTS, "arrived"), pl.Int64()),
    }
)


def summarize(events: pl.DataFrame, arrivals: pl.DataFrame) -> pl.DataFrame:
    """`events` has a column `strand`, and `arrivals` says when each of those `arrived`."""
    is_decision = pl.col("kind") == "approval"
    events = events.select("episode", "strand", "kind", "decision", "start_ns", "end_ns", *_SAID)
    events = events.join(arrivals, on="strand", maintain_order="left")
    return events.group_by("episode").agg(
        pl.col(_SAID).last(),
        pl.col("start_ns").min(),
        pl.col("end_ns").max(),
        calls=(pl.col("kind") == "call").sum(),
        model_calls=(pl.col("kind") == "model").sum(),
        approvals=is_decision.sum(),
        refusals=(is_decision & (pl.col("decision") == "denied")).sum(),
        arrived=pl.col("arrived").max(),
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


def name(database: sqlite3.Connection, episodes: Collection[str]) -> int:
    """Note that no late root will rename these episodes. Returns how many had not been counted."""
    query = f"UPDATE episodes SET stage = {COUNTED} WHERE episode IN {EACH} AND +stage = {UNNAMED}"
    return database.execute(query, [listed(episodes)]).rowcount


def quieten(database: sqlite3.Connection, silent_since: int) -> list[tuple[int, int, int]]:
    """The `stage`, `approvals` and `refusals` of the episodes that have gone quiet for the first time."""
    where = f"WHERE stage IN ({UNNAMED}, {COUNTED}) AND arrived <= ?"
    quiet = database.execute(f"SELECT stage, approvals, refusals FROM episodes {where}", [silent_since]).fetchall()
    if quiet:
        database.execute(f"UPDATE episodes SET stage = {QUIET} {where}", [silent_since])
    return quiet


def trimmed(database: sqlite3.Connection, episodes: Collection[str]) -> list[str]:
    query = f"SELECT episode FROM episodes WHERE episode IN {EACH} AND trimmed"
    return [row[0] for row in database.execute(query, [listed(episodes)])]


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
    """Episodes by number. `arrived` is when their latest span came. `among` narrows by any column of text."""
    tests = {
        "number > ?": after or None,
        "end_ns >= ?": since,
        "start_ns < ?": until,
        f"stage IN ({UNNAMED}, {COUNTED}, {QUIET}) AND arrived >= ?": arrived_since,  # spelled for the index
    }
    assert among.keys() <= EPISODES.keys()
    order = "number DESC" if newest_first else "number"
    rows = page(database, f"SELECT {', '.join(EPISODES)} FROM episodes", tests, among, order, limit)
    return pl.DataFrame(rows, schema=EPISODES, orient="row")
