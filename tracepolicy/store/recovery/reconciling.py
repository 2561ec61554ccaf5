"""This module makes a sound database agree with the files, and records what is lost."""

import sqlite3
import time
from dataclasses import dataclass, field
from pathlib import Path

from tracepolicy.model.text import counted
from tracepolicy.store import acknowledged, index, layout, privacy, problems, properties, repairs
from tracepolicy.store.clock import read_timeline
from tracepolicy.store.recovery import operations, reindexing
from tracepolicy.store.recovery.aside import DamagedFiles
from tracepolicy.store.recovery.reindexing import Batches
from tracepolicy.store.recovery.relisting import Relisted, relist
from tracepolicy.store.recovery.salvage import Salvaged
from tracepolicy.store.schema import TABLE_NAMES, TABLES_BY_TRACE
from tracepolicy.store.sql import EACH, listed
from tracepolicy.support.durations import SECOND

_DOUBTED_BEFORE_A_LOSS = 3600 * SECOND  # an episode that had been quiet for longer, and stays so, is taken to be whole
_TRIGGER_TABLES = {"trigger_hits", "trigger_pages", "trigger_members", "trigger_blames", "decisions", "deliveries"}
# Each column names a row of another table, and its own row means nothing without that one.
_REFERENCES = (
    *((table, "trace_key", "traces", "trace_key") for table in TABLES_BY_TRACE),
    ("uncounted", "finding", "findings", "id"),
    ("triaged", "finding", "findings", "id"),
    ("trigger_members", "page", "trigger_pages", "page"),
    ("trigger_members", "finding", "trigger_hits", "finding"),
    ("decision_findings", "decision", "decisions", "number"),
    ("deliveries", "decision", "decisions", "number"),
)


@dataclass
class Reconciled:
    """What a repair found to be lost, and what it did about the rest."""

    relisted: Relisted
    damaged_tables: frozenset[str]
    is_stale: bool  # the database lacked its latest commits, whatever they were
    lost_records: dict[str, int] = field(default_factory=dict)  # by trace
    lost_episodes: list[str] = field(default_factory=list)  # those that are known to have lost spans
    lost_batches: list[Batches] = field(default_factory=list)  # of which nothing is known
    is_end_unknown: bool = False  # whether more batches came after the last one that is held
    requeued: int = 0  # traces that are to be judged again
    has_muted_history: bool = False
    skipped_deliveries: int = 0
    has_new_key: bool = False

    @property
    def span_losses(self) -> list[str]:
        """The sentences that say which spans are lost. The store keeps them, so they name no episode."""
        records, traces = counted(sum(self.lost_records.values()), "record"), counted(len(self.lost_records), "trace")
        runs = ", ".join(
            f"{first:,}" if first == last else f"{first:,} to {last:,}" for first, last in self.lost_batches
        )
        batches = counted(sum(last - first + 1 for first, last in self.lost_batches), "commit")
        losses = {
            f"lost {records} of {traces}, in {counted(len(self.lost_episodes), 'episode')}": self.lost_records,
            f"lost the spans of {batches} (batch {runs}), whose episodes are unknown": self.lost_batches,
            "lost any spans that were in no Parquet file yet; their number is unknown": self.is_end_unknown,
            f"left out {counted(self.relisted.conflicting, 'record')} whose batch numbers other records have": (
                self.relisted.conflicting
            ),
        }
        return [loss for loss, applies in losses.items() if applies]


def reconcile(database: sqlite3.Connection, folder: Path, salvaged: Salvaged, aside: DamagedFiles) -> Reconciled:
    """Mend the database in the caller's transaction. The caller then moves the rejected files aside."""
    wall, timeline = time.time_ns(), read_timeline(database)
    known, noted = _last_known_batch(database), acknowledged.last_batch(folder)
    relisted = relist(database, folder, aside, lambda changed: timeline.from_wall(min(changed, wall)))
    last = max(known, noted or 0, *relisted.damaged_from, *(file.last_batch for file in relisted.adopted))
    database.execute("DELETE FROM sqlite_sequence WHERE name = 'tail'")
    database.execute("INSERT INTO sqlite_sequence VALUES ('tail', ?)", [last])  # no number is used twice
    is_stale = salvaged.is_stale or last > known or relisted.has_rewritten_files
    done = Reconciled(relisted, salvaged.damaged_tables, is_stale)

    horizon = reindexing.count_held(database, folder, wall)
    gaps = reindexing.gaps(database, last)
    done.lost_records = reindexing.take_losses(database, gaps)
    done.lost_batches = _unexplained(gaps, 0 if "traces" in done.damaged_tables else known, last, relisted)
    done.is_end_unknown = done.is_stale and noted is None
    _mark_episodes(database, done, last)

    done.requeued = reindexing.reindex(database, folder, everything=bool(done.damaged_tables - {"tail", "files"}))
    if done.damaged_tables:
        _drop_orphans(database, done.damaged_tables)
        operations.mend(database, done.damaged_tables)
    if done.requeued:
        properties.write(database, "horizon", horizon)
    may_page_anew = "findings" in done.damaged_tables and operations.has_kept_findings_from_paging(database)
    if done.is_stale or done.damaged_tables & _TRIGGER_TABLES or may_page_anew:
        _mute_history(database, done, last, horizon, wall)
    if done.is_stale or done.damaged_tables & {"properties", "findings"}:
        # A client of the API asks for the changes after a revision. This is above any that it can have seen.
        properties.write(database, "revision", max(wall // 1000, properties.read(database, "revision", 0)))
    done.has_new_key = _mend_key(database, folder, aside)
    for loss in done.span_losses:
        problems.note(database, repairs.PLACE, loss, None, timeline.from_wall(wall))
    operations.log_repair(database, done.damaged_tables, wall, is_stale=done.is_stale)
    return done


def _last_known_batch(database: sqlite3.Connection) -> int:
    query = """
        WITH latest (batch) AS (
            SELECT max(last_batch) FROM traces UNION ALL SELECT max(last_batch) FROM files
            UNION ALL SELECT max(batch) FROM tail)
        SELECT coalesce(max(batch), 0) FROM latest"""
    return max(index.last_batch(database), int(database.execute(query).fetchone()[0]))


def _unexplained(gaps: list[Batches], known: int, last: int, relisted: Relisted) -> list[Batches]:
    """Return the missing batches that the index knew nothing of. The oldest are taken to have expired."""
    if gaps and gaps[0][0] == 1 and (end := gaps[0][1]) < last:
        first_damaged = min(relisted.damaged_from, default=end + 1)
        gaps = [(first_damaged, end), *gaps[1:]]
    return [(low, high) for first, high in gaps if (low := max(first, known + 1)) <= high]


def _mark_episodes(database: sqlite3.Connection, done: Reconciled, last: int) -> None:
    """Mark the episodes that lost spans. If not all of them are known, any that was going on is in doubt."""
    lost, linked = [listed(done.lost_records)], index.likely_episodes(database, done.lost_records)
    database.execute(
        f"UPDATE episodes SET trimmed = {repairs.LOST_TO_DAMAGE} WHERE episode IN {EACH}", [listed(linked)]
    )
    marked = {
        row[0] for row in database.execute(f"SELECT episode FROM episodes WHERE episode IN {EACH}", [listed(linked)])
    }
    conversations = linked - done.lost_records.keys()  # any other is a lone trace, and has a row only if it had events
    done.lost_episodes = sorted(marked | conversations)
    unjudged = database.execute(f"SELECT 1 FROM traces WHERE dirty NOT NULL AND trace_key IN {EACH} LIMIT 1", lost)
    starts = [first for first, _ in done.lost_batches]
    if unjudged.fetchall() or conversations - marked or done.damaged_tables & {"links", "episodes"}:
        starts += [first for first, _ in index.ranges_of(database, done.lost_records).values()]
    if done.is_end_unknown:
        starts.append(last + 1)
    if done.relisted.conflicting:
        starts.append(0)
    if starts:
        since = _last_arrival_before(database, min(starts)) - _DOUBTED_BEFORE_A_LOSS
        properties.write(database, "in_doubt_through", last)
        properties.write(database, "in_doubt_since", min(since, properties.read(database, "in_doubt_since", since)))


def _last_arrival_before(database: sqlite3.Connection, batch: int) -> int:
    query = """
        WITH earlier (arrived) AS (
            SELECT last_arrived FROM files WHERE last_batch < ?1 UNION ALL SELECT arrived FROM tail WHERE batch < ?1)
        SELECT coalesce(max(arrived), 0) FROM earlier"""
    return int(database.execute(query, [batch]).fetchone()[0])


def _drop_orphans(database: sqlite3.Connection, damaged: frozenset[str]) -> None:
    """Delete the rows that refer to lost ones. Judging works out anew what it can."""
    for table, column, other, key in _REFERENCES:
        database.execute(f"DELETE FROM {table} WHERE {column} NOT IN (SELECT {key} FROM {other} WHERE {key} NOT NULL)")
    database.execute(
        "DELETE FROM episodes WHERE NOT trimmed AND episode NOT IN (SELECT episode FROM links WHERE episode NOT NULL)"
    )
    database.execute("DELETE FROM episode_services WHERE episode NOT IN (SELECT episode FROM episodes)")
    if "account_keys" in damaged:
        database.execute("DELETE FROM accounts")
    limit_tables = {table for table in TABLE_NAMES if table.startswith("limit_")}
    if damaged & {*limit_tables, "traces"}:
        for table in limit_tables:
            database.execute(f"DELETE FROM {table}")


def _mute_history(database: sqlite3.Connection, done: Reconciled, last: int, horizon: int, wall: int) -> None:
    """Keep the triggers from acting again on what they may have acted on, now that the record of it is lost."""
    done.has_muted_history = True
    properties.write(database, "triggered_through", last)
    properties.write(database, "triggered_until", horizon)
    if done.is_stale:
        database.execute("DELETE FROM uncounted")
        done.skipped_deliveries = database.execute(
            """UPDATE deliveries SET status = 'skipped', due_ns = NULL, time_ns = ?,
                detail = 'the store was repaired, and this may have been delivered before'
            WHERE status = 'pending'""",
            [wall],
        ).rowcount


def _mend_key(database: sqlite3.Connection, folder: Path, aside: DamagedFiles) -> bool:
    """Give the store a key that it can go on with. Return whether its tokens were made with another."""
    if not privacy.check_key(database, folder):
        return False
    if privacy.key_damage(folder, {}):
        aside.keep(folder / layout.KEY)
    privacy.renew_key(database, folder)
    return True
