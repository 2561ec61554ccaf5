"""The record of decisions, and of what became of each at each target."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from tracepolicy.model.decisions import Decision
from tracepolicy.store import trigger_state
from tracepolicy.store.layout import EACH, listed

Status = Literal[
    "pending",
    "delivered",  # or, for a change, made
    "dry_run",
    "held",  # not now: the release's next finding asks again
    "skipped",
    "failed",
]
_TABLES = (
    """CREATE TABLE IF NOT EXISTS decisions (
        number INTEGER PRIMARY KEY, page TEXT NOT NULL, state TEXT NOT NULL, time_ns INTEGER NOT NULL,
        body BLOB NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS decisions_by_page ON decisions (page)",
    """CREATE TABLE IF NOT EXISTS decision_findings (
        finding TEXT, decision INTEGER, PRIMARY KEY (finding, decision)) WITHOUT ROWID""",
    # `release` is set for a change. `due_ns` is set for as long as something is still to be sent.
    """CREATE TABLE IF NOT EXISTS deliveries (
        number INTEGER PRIMARY KEY, decision INTEGER NOT NULL, page TEXT NOT NULL, target TEXT NOT NULL, release TEXT,
        status TEXT NOT NULL, detail TEXT NOT NULL, plan TEXT, attempts INTEGER NOT NULL DEFAULT 0,
        queued_ns INTEGER NOT NULL, time_ns INTEGER NOT NULL, due_ns INTEGER)""",
    "CREATE INDEX IF NOT EXISTS deliveries_due ON deliveries (target, due_ns) WHERE due_ns IS NOT NULL",
    "CREATE INDEX IF NOT EXISTS deliveries_by_page ON deliveries (page, target, status)",
    "CREATE INDEX IF NOT EXISTS deliveries_by_decision ON deliveries (decision)",
    "CREATE INDEX IF NOT EXISTS deliveries_of_changes ON deliveries (target, release, status) WHERE release NOT NULL",
    # These two outlive retention: a version stays bad.
    """CREATE TABLE IF NOT EXISTS accusations (
        target TEXT, release TEXT, page TEXT, PRIMARY KEY (target, release, page)) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS changes (
        target TEXT, release TEXT, time_ns INTEGER NOT NULL, PRIMARY KEY (target, release)) WITHOUT ROWID""",
    "CREATE TABLE IF NOT EXISTS targets (target TEXT PRIMARY KEY, kind TEXT NOT NULL, mode TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS pauses (target TEXT PRIMARY KEY, reason TEXT NOT NULL, time_ns INTEGER NOT NULL)",
    # Settled findings that count toward no threshold until their episode is known.
    "CREATE TABLE IF NOT EXISTS uncounted (finding TEXT PRIMARY KEY, time_ns INTEGER NOT NULL) WITHOUT ROWID",
)
_ERASED = "(erased)"


@dataclass(frozen=True)
class Delivery:
    target: str
    status: Status
    detail: str
    time_ns: int
    attempts: int


@dataclass(frozen=True)
class Notification:
    decision: Decision
    deliveries: list[Delivery]


def prepare(database: sqlite3.Connection) -> None:
    for statement in (*trigger_state.SCHEMA, *_TABLES):
        database.execute(statement)


def is_prepared(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'decisions'").fetchone() is not None


def decode(body: bytes) -> Decision:
    return msgspec.json.decode(body, type=Decision)


def write(database: sqlite3.Connection, decision: Decision) -> int:
    row = (decision.page, decision.state, decision.time_ns, msgspec.json.encode(decision))
    number = database.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0
    database.executemany(
        "INSERT INTO decision_findings VALUES (?, ?)", [(each.id, number) for each in decision.findings]
    )
    return number


def read_record(
    database: sqlite3.Connection, *, limit: int = 100, episode: str | None = None, everything: bool = False
) -> list[Notification]:
    """Newest first. Unless `everything` is asked for, it leaves out updates that changed nothing, and `acted`."""
    if not is_prepared(database):
        return []
    rows = database.execute(
        """
        SELECT number, body FROM decisions d
        WHERE (:episode IS NULL OR page IN (
                SELECT page FROM findings f JOIN decision_findings ON finding = f.id
                JOIN decisions ON number = decision WHERE f.episode = :episode))
            AND (:everything OR state NOT IN ('updated', 'acted')
                OR EXISTS (SELECT 1 FROM deliveries WHERE decision = d.number AND release NOT NULL))
        ORDER BY number DESC LIMIT :limit
        """,
        {"episode": episode, "everything": everything, "limit": limit},
    ).fetchall()
    query = "SELECT target, status, detail, time_ns, attempts FROM deliveries WHERE decision = ? ORDER BY number"
    return [
        Notification(decode(body), [Delivery(*row) for row in database.execute(query, [number])])
        for number, body in rows
    ]


def erase(database: sqlite3.Connection, findings: Collection[str]) -> None:
    """Take these findings, and the summaries that quote them, out of everything. What was decided stays."""
    if not findings or not is_prepared(database):
        return
    gone, ids = set(findings), [listed(findings)]
    query = f"SELECT DISTINCT page FROM decision_findings JOIN decisions ON number = decision WHERE finding IN {EACH}"
    for (page,) in database.execute(query, ids).fetchall():
        rows = database.execute("SELECT number, body FROM decisions WHERE page = ?", [page]).fetchall()
        decisions = {number: decode(body) for number, body in rows}
        quoted = {found.message for each in decisions.values() for found in each.findings if found.id in gone}
        for number, decision in decisions.items():
            body = _without(decision, gone, quoted)
            database.execute("UPDATE decisions SET body = ? WHERE number = ?", [body, number])
        for (body,) in database.execute("SELECT firing FROM trigger_pages WHERE page = ?", [page]).fetchall():
            body = _without(decode(body), gone, quoted)
            database.execute("UPDATE trigger_pages SET firing = ? WHERE page = ?", [body, page])
    for table in ("decision_findings", "trigger_hits", "trigger_members", "uncounted"):
        database.execute(f"DELETE FROM {table} WHERE finding IN {EACH}", ids)


def _without(decision: Decision, gone: Collection[str], quoted: Collection[str]) -> bytes:
    summary = decision.summary
    for message in quoted:
        summary = summary.replace(message, _ERASED)
    kept = tuple(finding for finding in decision.findings if finding.id not in gone)
    return msgspec.json.encode(replace(decision, summary=summary, findings=kept))


def expire(database: sqlite3.Connection, before: int) -> None:
    """Drop pages that have been quiet since `before` and have nothing left to deliver."""
    if not is_prepared(database):
        return
    query = """
        SELECT page FROM decisions GROUP BY page HAVING max(time_ns) < ?
        EXCEPT SELECT page FROM deliveries WHERE due_ns NOT NULL
        EXCEPT SELECT page FROM trigger_pages WHERE kind = 'drift' AND is_open"""
    if old := [page for (page,) in database.execute(query, [before])]:
        decisions = f"SELECT number FROM decisions WHERE page IN {EACH}"
        database.execute(f"DELETE FROM decision_findings WHERE decision IN ({decisions})", [listed(old)])
        for table in ("deliveries", "decisions", "trigger_members", "trigger_pages"):
            database.execute(f"DELETE FROM {table} WHERE page IN {EACH}", [listed(old)])
        # One standing accusation is enough to keep a release known as bad.
        database.execute(
            f"""DELETE FROM accusations WHERE page IN {EACH} AND (target, release, page) NOT IN (
                SELECT target, release, max(page) FROM accusations JOIN trigger_blames USING (page, release)
                GROUP BY target, release)""",
            [listed(old)],
        )
        unused = "(page, release) NOT IN (SELECT page, release FROM accusations)"
        database.execute(f"DELETE FROM trigger_blames WHERE page IN {EACH} AND {unused}", [listed(old)])
    database.execute(
        "DELETE FROM trigger_hits WHERE time_ns < ? AND finding NOT IN (SELECT finding FROM trigger_members)", [before]
    )
