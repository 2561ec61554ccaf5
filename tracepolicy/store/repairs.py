"""This module tells judging and the triggers what `store repair` has left in doubt."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.store import properties
from tracepolicy.store.sql import EACH, listed

LOST_TO_DAMAGE = 2  # as an episode's `trimmed`
PLACE = "store repair"  # of the problems that say what was lost


def losses(database: sqlite3.Connection) -> list[str]:
    """Return what repairs have said to be lost. Each stays on record until the spans of its time have expired."""
    return [cause for (cause,) in database.execute("SELECT cause FROM problems WHERE place = ?", [PLACE])]


def damaged_episodes(database: sqlite3.Connection, episodes: Collection[str]) -> set[str]:
    """Return those of these episodes that have lost spans to damage, or may have."""
    marked = f"SELECT episode FROM episodes WHERE episode IN {EACH} AND trimmed = {LOST_TO_DAMAGE}"
    found = {row[0] for row in database.execute(marked, [listed(episodes)])}
    if through := properties.read(database, "in_doubt_through"):
        older = f"""
            WITH members AS (
                SELECT episode, trace_key FROM links WHERE episode IN {EACH}
                UNION ALL SELECT episode, trace_key FROM hints WHERE episode IN {EACH}
                UNION ALL SELECT trace_key, trace_key FROM traces WHERE trace_key IN {EACH})
            SELECT episode FROM members JOIN traces USING (trace_key)
            GROUP BY episode HAVING min(first_batch) <= ? AND max(arrived) >= ?"""
        since = properties.read(database, "in_doubt_since", 0)
        found |= {row[0] for row in database.execute(older, [*3 * [listed(episodes)], through, since])}
    return found


def without_repeats(database: sqlite3.Connection, settled: pl.DataFrame) -> pl.DataFrame:
    """Leave out the findings on which the triggers may have acted before the record of that was lost.

    Those are on events that had ended by the repair, in traces that the store had by then. One that a trigger still
    remembers stays, since it pages nobody again and may keep its page open.
    """
    if settled.is_empty() or not (through := properties.read(database, "triggered_through")):
        return settled
    ended = pl.coalesce("end_ns", pl.col("time").dt.epoch("ns")) <= properties.read(database, "triggered_until")
    query = f"""
        SELECT id FROM findings JOIN traces USING (trace_key)
        WHERE id IN {EACH} AND first_batch <= ? AND NOT EXISTS (SELECT 1 FROM trigger_hits WHERE finding = id)"""
    repeats = [row[0] for row in database.execute(query, [listed(settled.filter(ended)["id"]), through])]
    return settled.filter(~pl.col("id").is_in(pl.Series(repeats, dtype=pl.String).implode()))
