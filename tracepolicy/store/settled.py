"""This module decides whether a settled finding stands, though judging its episode again gives another result.

Only spans that came late may undo a settled finding. A changed policy, a new version of tracepolicy, spans that the
store has lost and a clock that was set back may not.
"""

import json
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from tracepolicy.store import episodes, repairs
from tracepolicy.store.rule_digests import RuleDigests
from tracepolicy.store.sql import EACH, listed

_EVENT = itemgetter("kind", "span_id", "call_id")  # with the trace and the time, these tell one event from another
_FROM_LATE_SPANS = ("episode", "incomplete", "inferred", "user", "tenant", "agent")
_DETACH = "UPDATE findings SET rule_digest = substr(rule_digest, 1, instr(rule_digest, ' '))"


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
    policy_digest: str | None
    rule_digest: str | None
    policy: str
    service: str | None
    service_version: str | None
    environment: str | None
    user: str | None
    shadow: bool


@dataclass
class StoredFinding:
    """A finding as the store has it."""

    state: str
    settled_at: int | None
    row: JudgedFinding

    @cached_property
    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = json.loads(self.row.body)
        return data


def read_stored(database: sqlite3.Connection, ids: Iterable[str]) -> dict[str, StoredFinding]:
    """Return the waiting and settled findings among these ids."""
    return {each.row.id: each for each in _select(database, f"id IN {EACH} AND state != 'withdrawn'", listed(ids))}


def _select(database: sqlite3.Connection, where: str, *values: object) -> list[StoredFinding]:
    query = f"SELECT state, settled_at, {', '.join(JudgedFinding._fields)} FROM findings WHERE {where}"
    return [StoredFinding(row[0], row[1], JudgedFinding._make(row[2:])) for row in database.execute(query, values)]


class SettledFindings:
    """The settled findings, as against what one round has found. `failed` are the rules that it could not run."""

    def __init__(
        self,
        database: sqlite3.Connection,
        judged: Collection[JudgedFinding],
        digests: RuleDigests,
        failed: Collection[str],
    ) -> None:
        self._database, self._judged, self._digests, self._failed = database, judged, digests, failed
        self._is_trimmed = cache(lambda episode: bool(episodes.trimmed(database, [episode])))
        self._is_damaged = cache(lambda episode: bool(repairs.damaged_episodes(database, [episode])))

    def outlasts_absence(self, stored: StoredFinding) -> bool:
        """Tell whether a settled finding stands though the round did not find it."""
        old = stored.row
        for rule in self._digests.successors(old.rule, old.rule_digest):
            if self._digests.of(rule, stored.data["tool"]) != old.rule_digest:
                continue
            if rule != old.rule and (
                rule in self._failed
                or self._digests.rules[rule].declared.grouping  # only a part of its groups is judged in a round
                or (rule, old.verdict, old.trace_key, old.time_ns) in self._found
            ):
                return True
            return self._may_have_lost_evidence(stored)
        return True

    def outlasts_verdict(self, stored: StoredFinding, new: JudgedFinding) -> bool:
        """Tell whether a settled finding stands though the round gave it another verdict."""
        if stored.row.verdict == "unverifiable" and new.verdict == "violation":
            return False  # to leave it undecided would hide a violation
        is_pending_again = new.deadline_ns is not None and json.loads(new.body)["end_ns"] == stored.data["end_ns"]
        return _is_earlier(stored, self._digests) or is_pending_again or self._may_have_lost_evidence(stored)

    def with_predecessors(self, fresh: Iterable[JudgedFinding]) -> set[str]:
        """Return the ids of the findings that have settled already under another id, as a renamed rule's have."""
        by_trace: dict[str, dict[int, list[JudgedFinding]]] = {}
        for new in fresh:
            by_trace.setdefault(new.trace_key, {}).setdefault(new.time_ns, []).append(new)
        where, found = "trace_key = ? AND time_ns BETWEEN ? AND ? AND state = 'settled' AND +policy = ?", set()
        for trace_key, by_time in by_trace.items():
            settled = {
                (rule, stored.row.verdict, stored.row.time_ns, *_EVENT(stored.data))
                for stored in _select(self._database, where, trace_key, min(by_time), max(by_time), self._digests.name)
                if stored.row.time_ns in by_time and _is_earlier(stored, self._digests)
                for rule in self._digests.successors(stored.row.rule, stored.row.rule_digest)
            }
            for new in chain(*by_time.values()) if settled else ():
                if (new.rule, new.verdict, new.time_ns, *_EVENT(json.loads(new.body))) in settled:
                    found.add(new.id)
        return found

    @cached_property
    def _found(self) -> set[tuple[str, str, str, int]]:
        return {(each.rule, each.verdict, each.trace_key, each.time_ns) for each in self._judged}

    def _may_have_lost_evidence(self, stored: StoredFinding) -> bool:
        """Tell whether a finding may rest on a span that retention, `forget` or damage has taken."""
        row = stored.row
        if self._is_damaged(row.episode):
            return True
        rests_on_its_own_span = stored.data["on_absence"] or row.verdict == "unverifiable"
        return self._is_trimmed(row.episode) and (not rests_on_its_own_span or row.arrived < self._kept_since)

    @cached_property
    def _kept_since(self) -> int:
        query = """SELECT coalesce((SELECT first_arrived FROM files ORDER BY first_batch LIMIT 1),
                                   (SELECT arrived FROM tail ORDER BY batch LIMIT 1), 0)"""
        return int(self._database.execute(query).fetchone()[0])


def _is_earlier(stored: StoredFinding, digests: RuleDigests) -> bool:
    """Tell whether something that decides a finding has changed since it was last found."""
    digest = digests.of(stored.row.rule, stored.data["tool"])
    return digest is None or digest != stored.row.rule_digest


def is_of_another_policy(stored: StoredFinding, new: JudgedFinding, digests: RuleDigests) -> bool:
    """Tell whether another policy or version made a finding. A move to another tool changes its digest too."""
    old = stored.row
    return old.policy_digest != new.policy_digest or (
        old.rule_digest != new.rule_digest and _is_earlier(stored, digests)
    )


def as_it_settled(stored: StoredFinding, new: JudgedFinding, digests: RuleDigests) -> JudgedFinding:
    """Return a finding that another policy made, with only what a late root tells of it taken from the new one.

    It gets the new `rule_digest`. The rule in force has found it too, so if that ceases to, late spans are the cause.
    """
    fresh = json.loads(new.body)
    data = stored.data | {name: fresh[name] for name in (*_FROM_LATE_SPANS, "policy") if name in stored.data}
    return stored.row._replace(
        body=stored.row.body if data == stored.data else json.dumps(data, ensure_ascii=False),
        episode=new.episode,
        user=new.user,
        policy=new.policy,
        deadline_ns=new.deadline_ns,
        group_key=new.group_key,
        rule_digest=digests.of(new.rule, stored.data["tool"]),
    )


def of_earlier_version(database: sqlite3.Connection, policy: str, traces: Collection[str]) -> list[StoredFinding]:
    """Return the settled findings on these traces that only an earlier version has found, and a late span may undo."""
    where = f"""trace_key IN {EACH} AND +policy = ? AND state = 'settled' AND group_key IS NULL
        AND coalesce(rule_digest, ' ') LIKE '% ' AND (verdict = 'unverifiable' OR json_extract(body, '$.on_absence'))"""
    return _select(database, where, listed(traces), policy)


def attach(database: sqlite3.Connection, found_again: Iterable[StoredFinding], digests: RuleDigests) -> None:
    """Note that the rules in force have made these findings too, so that late spans can undo them."""
    rows = [(digests.of(each.row.rule, each.data["tool"]), each.row.id) for each in found_again]
    database.executemany("UPDATE findings SET rule_digest = ? WHERE id = ?", rows)


def detach_version(database: sqlite3.Connection) -> None:
    """Mark the settled findings as an earlier version's, by leaving only the first word of their digests."""
    database.execute(f"{_DETACH} WHERE state = 'settled' AND rule_digest NOT NULL")


def detach_limit(database: sqlite3.Connection, policy: str, rule: str) -> None:
    """Have a limit's findings stand while its groups are filled anew, and so count too few events."""
    where = "rule = ? AND group_key IS NOT NULL AND state = 'settled' AND policy = ?"
    database.execute(f"{_DETACH} WHERE {where}", [rule, policy])
