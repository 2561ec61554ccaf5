"""This module runs one round: it judges some traces again, with everything else in their episodes.

A round has three steps. `Judge.judge` does most of the work, in any thread. `Judge.complete` adds what turns on other
rounds, and so runs in the one thread that commits them. Nothing is written until `Round.write`.
"""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import duckdb
import polars as pl

from tracepolicy.accounting import count
from tracepolicy.accounting.stored import packed, rule_digests
from tracepolicy.engine import judge
from tracepolicy.engine.cross_episode import spans_episodes, within_episodes
from tracepolicy.engine.evaluation import failure
from tracepolicy.events import Events, Needs, build_events
from tracepolicy.model.errors import Problem
from tracepolicy.policy import Policy
from tracepolicy.sidecar.evaluate import limit_groups, partial
from tracepolicy.sidecar.evaluate.counters import Counted
from tracepolicy.sidecar.evaluate.scope import Scope
from tracepolicy.sidecar.evaluate.tally import RoundTally
from tracepolicy.sidecar.evaluate.waits import Waits
from tracepolicy.spans.table import SOURCE
from tracepolicy.store import accounts, episodes, findings, history, judging_queue, related, reservations
from tracepolicy.store.accounts import TraceCounts
from tracepolicy.store.findings import Changes, JudgedFinding
from tracepolicy.store.windows import EpisodeWindow

_ARRIVALS = pl.Schema({"trace_key": pl.String, "arrived": pl.Int64, "queued": pl.Int64})


class MoreTraces(Exception):
    """A round has to be planned again. Only building events tells for sure which episodes a trace is in."""

    def __init__(self, links: set[tuple[str, str]]) -> None:
        self.links = links  # each an episode and a trace in it


@dataclass
class Progress:
    """What a round does to the queue."""

    finished: Collection[str]  # the traces that it takes off, but for their rows after `last_batch`
    last_batch: int
    since: int  # when those later rows came
    strikes: int = 0  # what the finished traces keep of theirs


@dataclass
class Round:
    """The outcome of judging some episodes."""

    started: int
    horizon: int
    progress: Progress
    tally: RoundTally
    arrivals: pl.DataFrame
    judged: pl.DataFrame  # the engine's findings, with each one's `trace_key` and `batch`
    revisable: dict[str, str] | None  # the findings that it replaces, with their rules; None for all on its traces
    failures: dict[str, Problem]
    account: tuple[list[TraceCounts], dict[int, str]]  # each trace's counts, and their keys
    spans: pl.DataFrame  # the trace's and the span's id of each span that it saw
    members: dict[str, limit_groups.Members] = field(default_factory=dict)  # by rule
    found: list[JudgedFinding] = field(default_factory=list)
    group_updates: dict[str, limit_groups.GroupUpdate] = field(default_factory=dict)  # by rule

    @property
    def counts(self) -> dict[Counted, int]:
        return self.tally.counts

    def write(self, database: sqlite3.Connection, changes: Changes) -> int:
        """Write the outcome, note its effect on settled findings in `changes`, and return how many episodes are new."""
        keys, progress = self.tally.keys, self.progress
        expired = judging_queue.gone(database, keys)  # retention goes on beside a slow round
        judging_queue.finish(database, progress.finished, progress.last_batch, progress.since, progress.strikes)
        new_episodes = self.tally.write(database)
        accounts.write(database, *self.account, self.started)
        # A rule that could not be run keeps its findings. A limit across episodes lists those it replaces.
        others = [*self.failures, *self.group_updates]
        if self.revisable is None:
            earlier = findings.standing_ids(database, keys, others)
        else:
            earlier = [each for each, rule in self.revisable.items() if rule not in others]
        for update in self.group_updates.values():
            update.write(database)
            earlier += update.earlier
        reservations.end(database, self.spans)
        findings.revise(database, earlier, self.found, changes)
        if self.revisable is not None:
            judging_queue.drop_deadlines(database, progress.finished, self.horizon)
        if expired:
            history.drop_traces(database, expired)
        return new_episodes


class Judge:
    """One policy's judge. It reads the store through connections of its own, so that it holds up no acknowledgement."""

    def __init__(self, policy: Policy, settle: int, database: sqlite3.Connection) -> None:
        self.policy, self._database = policy, database
        self._needs, self._waits = Needs.of(policy) | Needs.only(account=True), Waits(policy, settle, database)
        self._digests = rule_digests(policy)

    def judge(
        self, database: sqlite3.Connection, window: EpisodeWindow, progress: Progress, horizon: int, now: int
    ) -> Round:
        """Judge a window's rows. `database` is the calling thread's connection. Raises `MoreTraces`."""
        rows = window.rows.with_columns(
            pl.col("trace_key").alias(SOURCE), is_span=pl.col("record") == "span", began="start", own_span="span_id"
        )
        events = replace(build_events(rows, self.policy, self._needs, now=now), horizon=horizon)
        keys = [trace.trace_key for trace in window.traces]
        known = judging_queue.progress_of(database, keys, now)
        arrivals = pl.DataFrame([each[:3] for each in known], _ARRIVALS, orient="row")
        table = events.table.hstack(events.records.select("trace_key", "batch")[events.table["row"]])
        tally = RoundTally(database, window, events, table, known, arrivals)
        _require_all_traces(database, tally)
        names = table["episode"].unique().to_list()
        partly_seen = episodes.trimmed(database, names) if window.is_whole else names
        scope = Scope(database, window, table, partly_seen) if partly_seen or not window.is_whole else None
        reported = scope.reported if scope and window.is_past_limit else None
        doubted = partial.with_missing_until(database, self.policy, window, events)
        judged = judge(self.policy, doubted, rules=within_episodes(self.policy), reported=reported, prepared=True)
        found = judged.findings.hstack(table.select("trace_key", "batch")[judged.findings["seq"]])
        found, revisable = scope.narrow(self.policy, found) if scope else (found, None)
        outcome = Round(
            started=now,
            horizon=horizon,
            progress=progress,
            tally=tally,
            arrivals=arrivals,
            judged=found,
            revisable=revisable,
            failures=dict(judged.failures),
            spans=window.rows.filter(record="span").select("trace_id", "span_id"),
            account=self._account(events, table["trace_key"], tally.keys),
        )
        for rule in filter(spans_episodes, self.policy.rules):
            try:
                outcome.members[rule.id] = limit_groups.find_members(self.policy, rule, events, reported)
            except duckdb.Error as error:
                outcome.failures[rule.id] = failure(rule, error)
        return outcome

    def complete(self, outcome: Round, batch_arrivals: Mapping[int, int]) -> None:
        """Give a round's findings their waits, and add those of the limits across episodes. Raises `MoreTraces`."""
        _require_all_traces(self._database, outcome.tally)  # another round may have come between
        arrived = pl.col("batch").replace_strict(batch_arrivals, default=None, return_dtype=pl.Int64)
        arrivals, now, tally = outcome.arrivals, outcome.started, outcome.tally
        outcome.found = self._waits.add_to(outcome.judged.with_columns(batch_arrived=arrived), arrivals, now)
        for rule in self.policy.rules:
            if (members := outcome.members.get(rule.id)) is None:
                continue
            try:
                update = limit_groups.update_groups(
                    self._database, self.policy, rule, members, tally.keys, tally.partial
                )
            except duckdb.Error as error:
                outcome.failures[rule.id] = failure(rule, error)
                continue
            if update.judgement and update.judgement.failures:
                outcome.failures |= update.judgement.failures
                continue
            outcome.group_updates[rule.id] = update
            outcome.found += self._waits.add_to(update.judgement.findings, arrivals, now) if update.judgement else []

    def _account(
        self, events: Events, trace_keys: pl.Series, wanted: Collection[str]
    ) -> tuple[list[TraceCounts], dict[int, str]]:
        counts = count(self.policy, events, sources=trace_keys, prepared=True)
        periods = events.records.group_by(SOURCE).agg(start_ns=pl.col("began").min(), end_ns=pl.col("began").max())
        traces, keys = packed(counts, periods, self._digests)
        return [each for each in traces if each.trace_key in wanted], keys


def _require_all_traces(database: sqlite3.Connection, tally: RoundTally) -> None:
    if related.has_more(database, tally.keys, {episode for episode, _ in tally.links}):
        raise MoreTraces(tally.links)
