"""This module does one policy's part of a round: its findings, its limits across episodes and its account."""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import duckdb
import polars as pl

from tracepolicy.accounting import count
from tracepolicy.accounting import stored as stored_counts
from tracepolicy.engine import judge
from tracepolicy.engine.cross_episode import spans_episodes, within_episodes
from tracepolicy.engine.evaluation import failure
from tracepolicy.events import Needs
from tracepolicy.model.errors import Problem
from tracepolicy.policy import Policy
from tracepolicy.sidecar.evaluate import limit_groups
from tracepolicy.sidecar.evaluate.changeable_findings import ChangeableFindings, Naming
from tracepolicy.sidecar.evaluate.finding_ids import FindingIds
from tracepolicy.sidecar.evaluate.group_members import Members, find_members
from tracepolicy.sidecar.evaluate.missing_history import with_missing_until
from tracepolicy.sidecar.evaluate.tally import RoundTally
from tracepolicy.sidecar.evaluate.views import PolicyView
from tracepolicy.sidecar.evaluate.waits import Waits, with_early_verdicts
from tracepolicy.spans.table import SOURCE
from tracepolicy.store import accounts, episodes, findings, settled
from tracepolicy.store.accounts import TraceCounts
from tracepolicy.store.findings import Changes
from tracepolicy.store.policies import rule_digests
from tracepolicy.store.rule_digests import RuleDigests
from tracepolicy.store.settled import JudgedFinding, StoredFinding


@dataclass
class PolicyRound:
    """What one policy has found in a round."""

    digests: RuleDigests
    traces: set[str]  # those whose findings and counts it replaces
    judged: pl.DataFrame  # the engine's findings, with each one's `trace_key` and `batch`
    revisable: dict[str, str] | None  # the findings that it replaces, with their rules; None for all on its traces
    failures: dict[str, Problem]
    account: tuple[list[TraceCounts], dict[int, str]]  # each trace's counts, and their keys
    members: dict[str, Members] = field(default_factory=dict)  # by rule
    found: list[JudgedFinding] = field(default_factory=list)
    group_updates: dict[str, limit_groups.GroupUpdate] = field(default_factory=dict)  # by rule
    undone: list[StoredFinding] = field(default_factory=list)  # an earlier version's, by spans since the upgrade

    @property
    def policy(self) -> str:
        return self.digests.name

    def write(self, database: sqlite3.Connection, changes: Changes, started: int) -> None:
        accounts.write(database, self.policy, *self.account, started)
        # A rule that could not be run keeps its findings. A limit across episodes lists those it replaces.
        others = [*self.failures, *self.group_updates]
        if self.revisable is None:
            earlier = findings.standing_ids(database, self.policy, self.traces, others)
        else:
            earlier = [each for each, rule in self.revisable.items() if rule not in others]
        for update in self.group_updates.values():
            update.write(database)
            earlier += update.earlier
        settled.attach(database, self.undone, self.digests)
        findings.revise(database, earlier, self.found, changes, self.digests, self.failures)


class PolicyJudge:
    """One policy's judge. `database` is the connection of the thread that commits rounds."""

    def __init__(self, policy: Policy, settle: int, database: sqlite3.Connection, upgraded_after: int) -> None:
        self._upgraded_after = upgraded_after
        self.policy, self.needs, self._database = policy, Needs.of(policy) | Needs.only(account=True), database
        self._digests, self._counted_as = rule_digests(policy), stored_counts.rule_digests(policy)
        self._waits = Waits(policy, self._digests, settle, database)

    def judge(
        self, database: sqlite3.Connection, view: PolicyView, traces: Collection[str], ids: FindingIds, now: int
    ) -> PolicyRound:
        """Judge a view, in any thread. `database` is that thread's connection, and `traces` are the round's own."""
        policy, window, events, table = self.policy, view.window, view.events, view.table
        named = partial(ids.assign, database, policy.name)
        names = table["episode"].unique().to_list()
        partly_seen = episodes.trimmed(database, names) if window.is_whole else names
        sees_all = window.is_whole and not partly_seen
        changeable = None if sees_all else ChangeableFindings(database, policy, window, table, partly_seen)
        reported = changeable.reported if changeable and window.is_past_limit else None
        doubted = with_missing_until(database, policy, window, events)
        judged = judge(policy, doubted, rules=within_episodes(policy), reported=reported, prepared=True)
        found = judged.findings.hstack(table.select("trace_key", "batch")[judged.findings["seq"]])
        found = with_early_verdicts(policy, found, table)
        found, revisable = changeable.narrow(found, named) if changeable else (named(found), None)
        own = view.traces.intersection(traces)
        outcome = PolicyRound(self._digests, own, found, revisable, dict(judged.failures), self._account(view, own))
        if self._upgraded_after and window.is_whole:
            outcome.undone = self._undone_since_upgrade(database, view, found, named, now)
        for rule in filter(spans_episodes, policy.rules):
            try:
                outcome.members[rule.id] = find_members(policy, rule, events, reported)
            except duckdb.Error as error:
                outcome.failures[rule.id] = failure(rule, error)
        return outcome

    def complete(
        self, outcome: PolicyRound, tally: RoundTally, batch_arrivals: Mapping[int, int], ids: FindingIds, now: int
    ) -> None:
        """Give the findings their waits, and add those of the limits across episodes."""
        database, policy = self._database, self.policy
        arrived = pl.col("batch").replace_strict(batch_arrivals, default=None, return_dtype=pl.Int64)
        outcome.found = self._waits.add_to(outcome.judged.with_columns(batch_arrived=arrived), tally.arrivals, now)
        for rule in policy.rules:
            if (members := outcome.members.get(rule.id)) is None:
                continue
            try:
                update = limit_groups.update_groups(
                    database, policy, rule, members, outcome.traces, tally.partial & outcome.traces
                )
            except duckdb.Error as error:
                outcome.failures[rule.id] = failure(rule, error)
                continue
            if update.judgement and update.judgement.failures:
                outcome.failures |= update.judgement.failures
                continue
            outcome.group_updates[rule.id] = update
            if update.judgement:
                found = ids.assign(database, policy.name, update.judgement.findings)
                outcome.found += self._waits.add_to(found, tally.arrivals, now)

    def _undone_since_upgrade(
        self, database: sqlite3.Connection, view: PolicyView, found: pl.DataFrame, named: Naming, now: int
    ) -> list[StoredFinding]:
        """Return an earlier version's findings that this one makes on the spans from before the upgrade, and not now.

        One that it does not make on those spans either is gone only because the version changed, and so stands.
        """
        rows = view.window.rows
        is_earlier = rows["batch"] <= self._upgraded_after
        if is_earlier.all() or not is_earlier.any():
            return []
        still = set(found["id", "verdict"].rows())
        stored = settled.of_earlier_version(database, self.policy.name, view.traces)
        gone = {key: each for each in stored if (key := (each.row.id, each.row.verdict)) not in still}
        names = {each.row.rule for each in gone.values()}
        if not (rules := [rule for rule in within_episodes(self.policy) if rule.id in names]):
            return []
        window = replace(view.window, rows=rows.filter(is_earlier))
        before = PolicyView.of(self.policy, self.needs, window, view.events.horizon, now)
        then = named(judge(self.policy, before.events, rules=rules, prepared=True).findings)
        return [gone[key] for key in then["id", "verdict"].rows() if key in gone]

    def _account(self, view: PolicyView, wanted: Collection[str]) -> tuple[list[TraceCounts], dict[int, str]]:
        events = view.events
        counts = count(self.policy, events, sources=view.table["trace_key"], prepared=True)
        # An evaluation may come days later, and must not stretch its trace into another period.
        first, last = pl.col("began").min(), pl.col("began").filter(~pl.col("is_evaluation")).max()
        periods = events.records.group_by(SOURCE).agg(start_ns=first, end_ns=pl.coalesce(last, first))
        traces, keys = stored_counts.packed(counts, periods, self._counted_as)
        return [each for each in traces if each.trace_key in wanted], keys
