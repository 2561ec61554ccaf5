"""This module judges a proposed call by the limits that reach across episodes.

It reads what judging reads: the groups' small rows and totals. To those it adds the reservations, the call's own
episode, and the spans of its user or tenant that await judging.
"""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from weakref import WeakValueDictionary

import duckdb
import polars as pl

from tracepolicy.engine import Judgement
from tracepolicy.engine.cross_episode import spans_episodes
from tracepolicy.engine.evaluation import failure
from tracepolicy.engine.findings import FINDINGS
from tracepolicy.engine.rendering import Tense
from tracepolicy.engine.verbs.limit.groups import BEFORE_ENVIRONMENT
from tracepolicy.events import Events, Needs, build_events
from tracepolicy.guard.own_events import own_event
from tracepolicy.guard.rules import counts_a_run, is_enforced
from tracepolicy.model.errors import Problem
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.model.span_records import SpanKey
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.digest import digest_of
from tracepolicy.sidecar.decide.call_history import (
    MOST_RESERVED_BYTES,
    MOST_UNJUDGED_BYTES,
    CallHistory,
    read_history,
    read_unjudged,
)
from tracepolicy.sidecar.decide.proposed_calls import IDS
from tracepolicy.sidecar.evaluate.group_members import (
    KNOWN,
    Members,
    find_members,
    keep_known_groups,
    stored_on_spans,
    to_parts,
    to_rows,
)
from tracepolicy.sidecar.evaluate.group_periods import GroupPlan, LimitGroup
from tracepolicy.sidecar.evaluate.limit_groups import in_place_of_reservations, judge_plans
from tracepolicy.spans.table import Batch
from tracepolicy.store import judging_queue, people, reservations
from tracepolicy.store.limit_groups import Parts
from tracepolicy.store.masking import IS_MASKED
from tracepolicy.store.policies import limit_digest
from tracepolicy.store.reservations import RESERVED
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store

_RECOUNTED_AT_ONCE = 500


class Limits:
    """One policy's limits across episodes, of those that can stop a call."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.rules = [rule for rule in filter(spans_episodes, policy.rules) if is_enforced(rule)]
        self.needs = Needs.of(policy.model_copy(update={"rules": tuple(self.rules)}))
        self.digests = {rule.id: limit_digest(policy, rule) for rule in self.rules}

    def members(self, events: Events, rules: Iterable[Rule], failures: dict[str, Problem]) -> dict[str, Members]:
        """Return the members of these rules, and note in `failures` the rules that cannot be run.

        An event whose values were masked to save memory is left out, since the store has it whole.
        """
        reported, found = ~events.records[IS_MASKED].gather(events.table["row"]), {}
        for rule in rules:
            try:
                found[rule.id] = find_members(self.policy, rule, events, reported)
            except duckdb.Error as error:
                failures[rule.id] = failure(rule, error)
        return found

    def parts_of_call(self, members: dict[str, Members], events: Events, seq: int) -> dict[str, Parts]:
        """Return what one call adds to known groups, by the limit's digest."""
        place = events.table["trace_id", "start_ns", "span_id"].row(seq)
        return {
            self.digests[rule]: {
                key: part for key, part in found.parts.items() if key[1:] == place and key.group_key.startswith(KNOWN)
            }
            for rule, found in members.items()
        }

    def parts_of_calls(self, rows: pl.DataFrame, calls: Collection[SpanKey]) -> dict[SpanKey, dict[str, Parts]]:
        events = build_events(rows, self.policy, self.needs)
        members, table = self.members(events, self.rules, {}), events.table.filter(kind="call")
        seqs = {call: own_event(rows, table, call, events.folded) for call in calls}
        return {call: self.parts_of_call(members, events, seq) for call, seq in seqs.items() if seq is not None}


class AllLimits:
    """The limits of every policy in force. A reservation counts toward all of them."""

    def __init__(self, policies: Sequence[Policy], store: Store, snapshot: Callable[[], Snapshot]) -> None:
        self.snapshot, self._store, self._recounting = snapshot, store, threading.Lock()
        self.by_policy = {policy.name: Limits(policy) for policy in policies}
        self.digest = digest_of(*(digest for each in self.by_policy.values() for digest in each.digests.values()))
        # Whether a call that no rule selects can count toward any of them.
        self.count_any_call = any(_has_unselected(rule) for each in self.by_policy.values() for rule in each.rules)

    def recount(self) -> bool:
        """Put in their groups some reservations that were made under other policies. Returns whether none is left."""
        with self._recounting, self.snapshot() as snapshot:
            database = snapshot.database
            held, left_out = reservations.under_other_limits(
                database, self.digest, _RECOUNTED_AT_ONCE, MOST_RESERVED_BYTES
            )
            if not held:
                return True
            traces, parts = {trace_id for trace_id, _ in held}, defaultdict[SpanKey, dict[str, Parts]](dict)
            if with_rules := [each for each in self.by_policy.values() if each.rules]:
                own = pl.concat([Batch().rows, *held.values()])
                rows = read_history(database, snapshot.folder, traces, (), own, MOST_UNJUDGED_BYTES).rows
                for limits in with_rules:
                    for call, added in limits.parts_of_calls(rows, held).items():
                        parts[call] |= added
            with self._store.transaction() as writing:
                for call in held:
                    reservations.count_in_groups(writing, call, self.digest, parts[call])
                # An earlier release may have left the reservation of a span that has been judged. This ends it.
                judging_queue.add(writing, traces, self._store.clock())
            return left_out is None


class GroupLocks:
    """A lock for each group that is in use, so that two calls cannot both take the last of its budget."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, str, str], threading.Semaphore] = WeakValueDictionary()
        self._mutex = threading.Lock()

    def hold(self, groups: Iterable[tuple[str, str, str]], until: ExitStack) -> None:
        for group in sorted(groups):
            with self._mutex:
                lock = self._locks.setdefault(group, threading.Semaphore())
            until.enter_context(lock)


class CallInGroups:
    """One policy's groups of one call. From its first use, it holds their locks and a snapshot until `held` closes."""

    def __init__(self, every: AllLimits, policy: str, locks: GroupLocks, history: CallHistory, held: ExitStack) -> None:
        self.parts: dict[str, Parts] = {}  # what the call adds to each limit, by its digest
        self.is_past_limit = False
        self._every, self._limits = every, every.by_policy[policy]
        self._locks, self._history, self._held = locks, history, held
        self._members: dict[str, list[Members]] = {}
        self._failures: dict[str, Problem] = {}
        self._database: sqlite3.Connection | None = None

    def judge(self, rules: Collection[Rule], events: Events, seq: int, *, as_blocked: bool) -> list[Judgement]:
        """Judge the call `seq` and the later events of its groups, as they would be if it ran or was blocked."""
        database = self._database or self._read(rules, events, seq)
        judged = (self._judge(database, rule, events, seq, as_blocked) for rule in rules)
        return [each for each in judged if each]

    def _read(self, rules: Collection[Rule], events: Events, seq: int) -> sqlite3.Connection:
        limits, ids = self._limits, {rule.id for rule in rules}
        # A call can count toward a limit that does not select it, as when it starts the clock.
        counting = [rule for rule in limits.rules if rule.id in ids or _has_unselected(rule)]
        members = limits.members(events, counting, self._failures)
        self.parts = limits.parts_of_call(members, events, seq)
        self._members = {rule: [found] for rule, found in members.items()}
        groups = [(rule, key.group_key) for rule in rules for key in self.parts.get(limits.digests[rule.id], ())]
        self.is_past_limit = bool(groups) and not self._every.recount()
        self._locks.hold({(limits.policy.name, rule.id, key) for rule, key in groups}, self._held)
        snapshot = self._held.enter_context(self._every.snapshot())
        whose = {bits for rule, key in groups if (bits := _whose(limits.policy, rule, key)) is not None}
        rows = read_unjudged(snapshot.database, snapshot.folder, whose, self._history.covered)
        self.is_past_limit |= rows is None
        if rows is not None and len(rows):
            others = build_events(rows, limits.policy, limits.needs)
            for rule, found in limits.members(others, rules, self._failures).items():
                self._members.setdefault(rule, []).insert(0, found)
        self._database = snapshot.database
        self._leave_out_counted(snapshot.database, events, seq)
        for run in (each for each in rules if counts_a_run(each) and each.id in members):
            if own := self.parts[digest := limits.digests[run.id]]:  # it may yet fail, so it ends no run
                unknown = to_rows(own.values(), members[run.id].schema).with_columns(outcome=pl.lit(UNKNOWN))
                self.parts[digest] = to_parts(limits.policy, run, unknown)
        return snapshot.database

    def _leave_out_counted(self, database: sqlite3.Connection, events: Events, seq: int) -> None:
        """Add nothing to a limit toward which the same call counts already, by another process's reservation."""
        if len(inner := events.folded.filter(row=events.table["row"][seq])):
            spans = pl.concat([inner[IDS], events.table[IDS][seq]])
            self.parts |= {digest: {} for digest in self.parts if reservations.parts_of(database, digest, spans)}

    def _judge(
        self, database: sqlite3.Connection, rule: Rule, events: Events, seq: int, as_blocked: bool
    ) -> Judgement | None:
        if rule.id in self._failures:
            return Judgement(pl.DataFrame(schema=FINDINGS), 0, {rule.id: self._failures[rule.id]})
        policy, digest, found = self._limits.policy, self._limits.digests[rule.id], self._members[rule.id]
        place, schema = events.table["trace_id", "start_ns", "span_id"].row(seq), found[-1].schema
        own = {key: part for key, part in found[-1].parts.items() if key[1:] == place}
        if not own:
            return None
        old: Parts = {}
        fresh: Parts = {}
        for members in found:  # the call's own episode is the last, and so has the last word
            stored = stored_on_spans(database, digest, members, members.spans["trace_key"].unique().to_list())
            known = keep_known_groups(stored | fresh, members.parts)
            old |= stored | reservations.parts_of(database, digest, in_place_of_reservations(members, known))
            seen = set(members.spans.iter_rows())
            fresh = {key: part for key, part in fresh.items() if key[1:] not in seen} | known
        if as_blocked:
            fresh |= to_parts(policy, rule, to_rows(own.values(), schema).with_columns(outcome=pl.lit("blocked")))
        assert rule.limit
        keys = [group_key := next(iter(own)).group_key, RESERVED + group_key]
        removed, added = ({key: part for key, part in each.items() if key.group_key in keys} for each in (old, fresh))
        plan = GroupPlan(LimitGroup(database, digest, keys, removed, added), rule.limit, [place[1]])
        self.is_past_limit = plan.is_past_limit = plan.is_past_limit or self.is_past_limit
        return judge_plans(policy, rule, [plan], schema, Tense.CONDITIONAL)


def _has_unselected(rule: Rule) -> bool:
    return bool(rule.declared.grouping and rule.declared.grouping.unselected_kinds)


def _whose(policy: Policy, rule: Rule, group_key: str) -> int | None:
    """Return the bits of the person whom a trace must name to be in this group, or None if no other trace can be."""
    assert rule.declared.grouping
    if (per := rule.declared.grouping.per) == "trace":
        return None
    role, name = str(per).lower(), group_key.removeprefix(KNOWN)
    name = name.rpartition(BEFORE_ENVIRONMENT)[0] if policy.applies_to else name
    return people.bits_of(role, name) if role in people.ROLES else people.ANYONE
