"""This module keeps the findings. Each first waits for late spans, then settles, and may later be withdrawn."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import polars as pl

from tracepolicy.engine.findings import FINDINGS
from tracepolicy.store import properties
from tracepolicy.store.clock import Timeline
from tracepolicy.store.rule_digests import RuleDigests
from tracepolicy.store.settled import (
    JudgedFinding,
    SettledFindings,
    StoredFinding,
    as_it_settled,
    is_of_another_policy,
    read_stored,
)
from tracepolicy.store.sql import EACH, listed, select_where

State = Literal["waiting", "settled", "withdrawn"]
STATES: tuple[State, ...] = ("waiting", "settled", "withdrawn")
STANDING: tuple[State, ...] = ("waiting", "settled")  # these are what an audit finds

# `seq` and `related_seq` number the events of one batch, and mean nothing after it.
_BODY = pl.Schema(
    {
        name: pl.Int64() if name == "time" else kind
        for name, kind in FINDINGS.items()
        if name not in ("seq", "related_seq", "policy_digest")
    }
)
_AS_FINDINGS = [
    pl.col(name).cast(kind) if name in _BODY else pl.lit(None, kind).alias(name) for name, kind in FINDINGS.items()
]
_NONE = pl.DataFrame(schema=FINDINGS)
_MOMENT = pl.Datetime("ns", "UTC")
_KEPT = pl.Schema(
    {
        **dict.fromkeys(("body", "user", "policy", "policy_digest", "state"), pl.String()),
        **dict.fromkeys(("revision", "settled_at"), pl.Int64()),
        **dict.fromkeys(("triage", "triage_note", "triaged_by"), pl.String()),
        "triaged_at": pl.Int64(),
        "silence": pl.String(),
    }
)
# The SQL for a finding's body. One from before format 4 names no policy, and a policy may have been renamed.
NAMED_BODY = "json_set(body, '$.policy', policy)"
_REWORDED = ("episode", "trace_key", "time_ns", "severity", "service", "service_version", "environment", "shadow")
# These may change with no new revision.
_UNSEEN = ("body", "deadline_ns", "group_key", "policy_digest", "rule_digest", "policy", "user")
# What was said of one verdict must not hide another.
_TRIAGE = {"triage": "'open'", **dict.fromkeys(("triage_note", "triaged_by", "triaged_at"), "NULL")}


@dataclass
class Changes:
    """What one transaction did to settled findings. The frames have the engine's columns, and are read last."""

    now: int  # by the store's clock
    timeline: Timeline
    settled_bodies: list[str] = field(default_factory=list)
    withdrawn_bodies: list[str] = field(default_factory=list)
    changed_bodies: list[str] = field(default_factory=list)
    silenced: set[str] = field(default_factory=set)  # the ids of the settled ones that a silence keeps from all targets

    def __bool__(self) -> bool:
        return bool(self.settled_bodies or self.withdrawn_bodies or self.changed_bodies)

    @property
    def wall(self) -> int:
        return self.timeline.to_wall(self.now)

    @cached_property
    def settled(self) -> pl.DataFrame:
        return from_bodies(self.settled_bodies)

    @cached_property
    def withdrawn(self) -> pl.DataFrame:
        """The withdrawn findings, as they had settled.

        One whose verdict changed is among them, and settles anew, perhaps in this same transaction.
        """
        return from_bodies(self.withdrawn_bodies)

    @cached_property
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
        return _NONE.clone()
    found = texts.str.json_decode(pl.Struct(_BODY)).struct.unnest()
    return found.select(_AS_FINDINGS)


def standing_ids(
    database: sqlite3.Connection, policy: str, traces: Collection[str], rules: Collection[str]
) -> list[str]:
    """Return the ids of a policy's waiting and settled findings on these traces, leaving out those of `rules`."""
    query = f"""SELECT id FROM findings
        WHERE trace_key IN {EACH} AND +policy = ? AND rule NOT IN {EACH} AND state != 'withdrawn'"""
    return [row[0] for row in database.execute(query, [listed(traces), policy, listed(rules)])]


def traces_by_policy(database: sqlite3.Connection, traces: Collection[str]) -> dict[str, set[str]]:
    """Return those of these traces in which each policy has a waiting or settled finding."""
    query = f"SELECT DISTINCT policy, trace_key FROM findings WHERE trace_key IN {EACH} AND state != 'withdrawn'"
    found: dict[str, set[str]] = {}
    for policy, trace_key in database.execute(query, [listed(traces)]):
        found.setdefault(policy, set()).add(trace_key)
    return found


def owners(database: sqlite3.Connection, ids: Collection[str]) -> dict[str, str]:
    """Return the policy of each of these findings that the store has."""
    return dict(database.execute(f"SELECT id, policy FROM findings WHERE id IN {EACH}", [listed(ids)]))


def count_waiting(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT count(*) FROM findings WHERE state = 'waiting'").fetchone()[0])


def drop_deadlines(database: sqlite3.Connection, policy: str, rule: str) -> None:
    """Remove the deadlines of a rule that cannot be run, which would otherwise come due in every round."""
    query = "UPDATE findings SET deadline_ns = NULL WHERE deadline_ns > 0 AND rule = ? AND policy = ?"
    database.execute(query, [rule, policy])


def drop_undecided(database: sqlite3.Connection, policy: str) -> None:
    """Drop the waiting findings and the deadlines of a policy that has been removed. Its settled findings stand."""
    database.execute("UPDATE findings SET deadline_ns = NULL WHERE deadline_ns > 0 AND policy = ?", [policy])
    database.execute("DELETE FROM findings WHERE state = 'waiting' AND settled_at IS NULL AND policy = ?", [policy])
    waiting = database.execute("SELECT id FROM findings WHERE state = 'waiting' AND policy = ?", [policy]).fetchall()
    with Revisions(database) as revisions:
        rows = [(next(revisions), finding) for (finding,) in waiting]
        database.executemany("UPDATE findings SET state = 'withdrawn', revision = ? WHERE id = ?", rows)


def revise(
    database: sqlite3.Connection,
    earlier: Collection[str],
    judged: Sequence[JudgedFinding],
    changes: Changes,
    digests: RuleDigests,
    failed_rules: Collection[str],
) -> None:
    """Put what one policy finds now in place of the findings with the ids `earlier`, but for those that stand."""
    known = read_stored(database, {*earlier, *(each.id for each in judged)})
    settled = SettledFindings(database, judged, digests, failed_rules)
    repeated = settled.with_predecessors(each for each in judged if each.id not in known)
    with Revisions(database) as revisions:
        for finding in judged:
            stored = known.pop(finding.id, None)
            if stored is None:
                if finding.id not in repeated:
                    _wait(database, finding, next(revisions), keeps_its_wait=False)
            elif stored.row.verdict == finding.verdict:
                _confirm(database, stored, finding, changes, revisions, digests)
            elif stored.state == "waiting":
                # A span that is dated after a step of the clock does not show that the time for a follow-up is over.
                is_rushed = stored.row.deadline_ns is not None and stored.row.arrived < changes.timeline.last_step
                _wait(database, finding, next(revisions), keeps_its_wait=is_rushed)
            elif settled.outlasts_verdict(stored, finding):
                _update(database, stored, stored.row._replace(deadline_ns=None))
            else:
                changes.withdrawn_bodies.append(stored.row.body)
                _wait(database, finding, next(revisions), keeps_its_wait=False)
        for gone, stored in known.items():
            if stored.state == "settled" and settled.outlasts_absence(stored):
                _update(database, stored, stored.row._replace(deadline_ns=None))
            elif stored.settled_at is None:
                database.execute("DELETE FROM findings WHERE id = ?", [gone])
            else:
                changes.withdrawn_bodies += [stored.row.body] if stored.state == "settled" else []
                query = "UPDATE findings SET state = 'withdrawn', deadline_ns = NULL, revision = ? WHERE id = ?"
                database.execute(query, [next(revisions), gone])


def _confirm(
    database: sqlite3.Connection,
    stored: StoredFinding,
    new: JudgedFinding,
    changes: Changes,
    revisions: "Revisions",
    digests: RuleDigests,
) -> None:
    """Bring a finding up to date that has got the same verdict again."""
    old = stored.row
    is_as_stored = old.body == new.body or _only_gained_fields(old.body, new.body)
    if stored.state == "settled" and is_of_another_policy(stored, new, digests):
        kept = as_it_settled(stored, new, digests)
        new, is_as_stored = (kept._replace(body=new.body), True) if is_as_stored else (kept, kept.body == old.body)
    if stored.state == "waiting" and new.ready_at < old.ready_at and json.loads(new.body)["evaluated"]:
        _update(database, stored, new, ("ready_at",))  # the answer that it waited for has come
    if is_as_stored:
        _update(database, stored, new)
    elif stored.state == "waiting":
        _wait(database, new, next(revisions), keeps_its_wait=True)
    else:
        changes.changed_bodies.append(new.body)
        _update(database, stored, new, _REWORDED)
        database.execute("UPDATE findings SET revision = ? WHERE id = ?", [next(revisions), new.id])


def _update(database: sqlite3.Connection, stored: StoredFinding, new: JudgedFinding, more: Sequence[str] = ()) -> None:
    if names := [name for name in (*_UNSEEN, *more) if getattr(new, name) != getattr(stored.row, name)]:
        query = f"UPDATE findings SET {', '.join(f'{name} = ?' for name in names)} WHERE id = ?"
        database.execute(query, [*(getattr(new, name) for name in names), new.id])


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
    settings = [f"{name} = excluded.{name}" for name in renewed]
    settings += [f"{name} = iif(verdict = excluded.verdict, {name}, {blank})" for name, blank in _TRIAGE.items()]
    database.execute(
        f"""
        INSERT INTO findings (state, revision, {", ".join(JudgedFinding._fields)})
        VALUES ('waiting', ?{", ?" * len(finding)})
        ON CONFLICT (id) DO UPDATE SET {", ".join(settings)}, silence = NULL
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


class Revisions:
    """A source of revision numbers. None is used twice, even after the finding that had it is gone."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._first = self._last = int(properties.read(database, "revision", 0))

    def __enter__(self) -> "Revisions":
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
    """Return findings by revision, with the engine's columns and those of their state, triage and silence.

    `among` narrows by any text column of the table, such as `rule`. `since` and `until` are the events' own times.
    """
    tests = {"revision > ?": after or None, "time_ns >= ?": since, "time_ns < ?": until}
    assert among.keys() <= {*JudgedFinding._fields, *_KEPT}
    query, order = f"SELECT {', '.join(_KEPT)} FROM findings", "revision DESC" if newest_first else "revision"
    rows = select_where(database, query, tests, among | {"state": states}, order, limit)
    kept = pl.DataFrame(rows, schema=_KEPT, orient="row").cast({"settled_at": _MOMENT, "triaged_at": _MOMENT})
    return from_bodies(kept["body"]).with_columns(kept.drop("body"))
