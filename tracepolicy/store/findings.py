"""This module keeps the findings. Each first waits for late spans, then settles, and may later be withdrawn."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import polars as pl

from tracepolicy.engine.findings import FINDINGS
from tracepolicy.store import properties
from tracepolicy.store.sql import EACH, listed, select_where

State = Literal["waiting", "settled", "withdrawn"]
STATES: tuple[State, ...] = ("waiting", "settled", "withdrawn")
STANDING: tuple[State, ...] = ("waiting", "settled")  # these are what an audit finds

# `seq` and `related_seq` number the events of one batch, and mean nothing after it.
_BODY = pl.Schema(
    {
        name: pl.Int64() if name == "time" else kind
        for name, kind in FINDINGS.items()
        if name not in ("seq", "related_seq")
    }
)
_MOMENT = pl.Datetime("ns", "UTC")
_KEPT = pl.Schema({"body": pl.String, "state": pl.String, "revision": pl.Int64, "settled_at": pl.Int64})
_REWORDED = ("body", "episode", "trace_key", "time_ns", "severity", "deadline_ns")
_SETTLED_AT_ONCE = 20_000


class JudgedFinding(NamedTuple):
    """A finding as the engine has just given it."""

    id: str
    rule: str
    verdict: str
    severity: str
    episode: str
    trace_key: str
    time_ns: int
    body: str
    arrived: int
    ready_at: int  # it settles no sooner
    waits_for_root: bool
    deadline_ns: int | None
    group_key: str | None


@dataclass
class Changes:
    """What one transaction did to settled findings. The frames have the engine's columns."""

    now: int
    settled_bodies: list[str] = field(default_factory=list)
    withdrawn_bodies: list[str] = field(default_factory=list)
    changed_bodies: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.settled_bodies or self.withdrawn_bodies or self.changed_bodies)

    @property
    def settled(self) -> pl.DataFrame:
        return from_bodies(self.settled_bodies)

    @property
    def withdrawn(self) -> pl.DataFrame:
        """The withdrawn findings, as they had settled.

        One whose verdict changed is among them, and settles anew, perhaps in this same transaction.
        """
        return from_bodies(self.withdrawn_bodies)

    @property
    def changed(self) -> pl.DataFrame:
        """The settled findings that kept their verdict, but changed their episode, `incomplete` or wording."""
        return from_bodies(self.changed_bodies)


def to_bodies(findings: pl.DataFrame) -> pl.Series:
    """Return each of the engine's findings as the JSON that the store keeps."""
    plain = findings.with_columns(pl.col("time").dt.epoch("ns"))
    return plain.select(body=pl.struct(_BODY.names()).struct.json_encode()).to_series()


def from_bodies(bodies: Iterable[str] | pl.Series) -> pl.DataFrame:
    """Return stored JSON as a frame with the engine's columns."""
    texts = pl.Series(bodies, dtype=pl.String)
    if texts.is_empty():
        return pl.DataFrame(schema=FINDINGS)
    found = texts.str.json_decode(pl.Struct(_BODY)).struct.unnest()
    return found.select(
        pl.col(name).cast(kind) if name in _BODY else pl.lit(None, kind).alias(name) for name, kind in FINDINGS.items()
    )


def standing_ids(database: sqlite3.Connection, traces: Collection[str], rules: Collection[str]) -> list[str]:
    """Return the ids of the waiting and settled findings on these traces, leaving out those of `rules`."""
    query = f"SELECT id FROM findings WHERE trace_key IN {EACH} AND rule NOT IN {EACH} AND state != 'withdrawn'"
    return [row[0] for row in database.execute(query, [listed(traces), listed(rules)])]


def standing_in_group(
    database: sqlite3.Connection, rule: str, group_key: str, since: int, until: int
) -> list[tuple[str, str]]:
    """Return the id and the trace of each waiting or settled finding in a period of one group of a limit."""
    query = """SELECT id, trace_key FROM findings
        WHERE (rule, group_key) = (?, ?) AND time_ns BETWEEN ? AND ? AND state != 'withdrawn'"""
    return database.execute(query, [rule, group_key, since, until]).fetchall()


def count_waiting(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT count(*) FROM findings WHERE state = 'waiting'").fetchone()[0])


def next_ready(database: sqlite3.Connection, after: int) -> int | None:
    """Return the first time after `after` at which a finding's wait ends."""
    query = "SELECT min(ready_at) FROM findings WHERE state = 'waiting' AND ready_at > ?"
    ready_at: int | None = database.execute(query, [after]).fetchone()[0]
    return ready_at


def past_deadline(database: sqlite3.Connection, horizon: int, most: int) -> list[str]:
    """Return the traces that have a finding whose deadline the horizon has reached."""
    query = "SELECT trace_key FROM findings WHERE deadline_ns <= ? LIMIT ?"
    return [row[0] for row in database.execute(query, [horizon, most])]


def drop_deadlines(database: sqlite3.Connection, rule: str) -> None:
    """Remove the deadlines of a rule that cannot be run, which would otherwise come due in every round."""
    database.execute("UPDATE findings SET deadline_ns = NULL WHERE deadline_ns > 0 AND rule = ?", [rule])


def revise(
    database: sqlite3.Connection, earlier: Collection[str], judged: Sequence[JudgedFinding], changes: Changes
) -> None:
    """Put what the engine finds now in place of the findings with the ids `earlier`."""
    query = f"SELECT id, state, verdict, body, group_key, settled_at FROM findings WHERE id IN {EACH}"
    known = {row[0]: row[1:] for row in database.execute(query, [listed({*earlier, *(each.id for each in judged)})])}
    with _Revisions(database) as revisions:
        for finding in judged:
            state, verdict, body, group_key, _ = known.pop(finding.id, ("withdrawn", None, None, None, None))
            if state != "withdrawn" and group_key != finding.group_key:
                database.execute("UPDATE findings SET group_key = ? WHERE id = ?", [finding.group_key, finding.id])
            if state != "withdrawn" and body == finding.body:
                continue
            if state != "withdrawn" and _only_gained_fields(body, finding.body):
                database.execute("UPDATE findings SET body = ? WHERE id = ?", [finding.body, finding.id])
                continue
            if state == "settled" and verdict == finding.verdict:
                changes.changed_bodies.append(finding.body)
                database.execute(
                    f"UPDATE findings SET revision = ?, {', '.join(f'{name} = ?' for name in _REWORDED)} WHERE id = ?",
                    [next(revisions), *(getattr(finding, name) for name in _REWORDED), finding.id],
                )
                continue
            if state == "settled":
                changes.withdrawn_bodies.append(body)
            _wait(database, finding, next(revisions), keeps_its_wait=state == "waiting" and verdict == finding.verdict)
        for gone, (state, _, body, _, settled_at) in known.items():
            if state == "settled":
                changes.withdrawn_bodies.append(body)
            if settled_at is None:
                database.execute("DELETE FROM findings WHERE id = ?", [gone])
            else:
                query = "UPDATE findings SET state = 'withdrawn', deadline_ns = NULL, revision = ? WHERE id = ?"
                database.execute(query, [next(revisions), gone])


def _only_gained_fields(stored: str, judged: str) -> bool:
    """Tell whether a finding differs only in fields that the release which stored it did not have."""
    old, new = json.loads(stored), json.loads(judged)
    return len(old) < len(new) and all(new.get(name) == value for name, value in old.items())


def _wait(database: sqlite3.Connection, finding: JudgedFinding, revision: int, *, keeps_its_wait: bool) -> None:
    """Write a finding as waiting.

    One that was only reworded keeps its wait, or a busy episode would never settle it.
    """
    renewed = [name for name in JudgedFinding._fields if not (keeps_its_wait and name in ("arrived", "ready_at"))]
    renewed += ["state", "revision"]
    database.execute(
        f"""
        INSERT INTO findings (state, revision, {", ".join(JudgedFinding._fields)})
        VALUES ('waiting', ?{", ?" * len(finding)})
        ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in renewed)}
        """,
        [revision, *finding],
    )


def mark_incomplete(database: sqlite3.Connection, trace_key: str) -> None:
    """Flag the waiting findings that rest on a missing span, which a trace that could not be judged may hold."""
    database.execute(
        """
        UPDATE findings SET body = json_set(body, '$.incomplete', json('true'))
        WHERE state = 'waiting' AND json_extract(body, '$.on_absence') AND episode IN (
            SELECT episode FROM links WHERE trace_key = ?1 UNION SELECT episode FROM hints WHERE trace_key = ?1)
        """,
        [trace_key],
    )


def settle(database: sqlite3.Connection, changes: Changes, *, overdue: int, may_retry: bool, by_episode: bool) -> None:
    """Settle the findings whose wait is over, if the spans that came during that wait have been judged.

    A finding also waits while its trace lacks a parent span, or while senders `may_retry` a request, unless it arrived
    by `overdue`. With `by_episode`, an unjudged span holds up only the episode that it names.
    """
    nearby = """(SELECT trace_key FROM links WHERE episode = f.episode UNION ALL
                 SELECT trace_key FROM hints WHERE episode = f.episode)"""
    unjudged = f"{nearby} CROSS JOIN traces USING (trace_key)" if by_episode else "traces"
    ready = database.execute(
        f"""
        SELECT id, body FROM findings f INDEXED BY findings_waiting JOIN traces own USING (trace_key)
        WHERE state = 'waiting' AND ready_at <= ?1 AND CASE
            WHEN NOT waits_for_root THEN true
            WHEN (own.lacks_parent OR ?2) AND f.arrived > ?3 THEN false
            ELSE NOT EXISTS (SELECT 1 FROM {unjudged} WHERE dirty <= ready_at) END
        ORDER BY ready_at LIMIT ?4
        """,
        [changes.now, may_retry, overdue, _SETTLED_AT_ONCE],
    ).fetchall()
    with _Revisions(database) as revisions:
        database.executemany(
            "UPDATE findings SET state = 'settled', settled_at = ?, revision = ? WHERE id = ?",
            [(changes.now, next(revisions), each) for each, _ in ready],
        )
    changes.settled_bodies += [body for _, body in ready]


class _Revisions:
    """A source of revision numbers. None is used twice, even after the finding that had it is gone."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._first = self._last = int(properties.read(database, "revision", 0))

    def __enter__(self) -> "_Revisions":
        return self

    def __next__(self) -> int:
        self._last += 1
        return self._last

    def __exit__(self, *_: object) -> None:
        if self._last != self._first:
            properties.write(self._database, "revision", self._last)


def read_findings(
    database: sqlite3.Connection,
    *,
    states: Collection[str] = STANDING,
    since: int | None = None,
    until: int | None = None,
    after: int = 0,
    limit: int | None = None,
    newest_first: bool = False,
    **among: Collection[str],
) -> pl.DataFrame:
    """Return findings in order of revision, with the engine's columns and `state`, `revision` and `settled_at`.

    `among` narrows by `id`, `rule`, `verdict`, `severity` or `episode`. `since` and `until` are the events' own times.
    """
    tests = {"revision > ?": after or None, "time_ns >= ?": since, "time_ns < ?": until}
    assert among.keys() <= set(JudgedFinding._fields)
    query, order = f"SELECT {', '.join(_KEPT)} FROM findings", "revision DESC" if newest_first else "revision"
    rows = select_where(database, query, tests, among | {"state": states}, order, limit)
    kept = pl.DataFrame(rows, schema=_KEPT, orient="row").cast({"settled_at": _MOMENT})
    return from_bodies(kept["body"]).hstack(kept.drop("body"))
