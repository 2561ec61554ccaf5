"""This module runs one round: it judges some traces again, with everything else in their episodes.

Nothing is written until `Round.write`.
"""

import sqlite3
from collections.abc import Collection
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
from tracepolicy.sidecar.evaluate import limit_groups
from tracepolicy.sidecar.evaluate.counters import Counted, count_new
from tracepolicy.sidecar.evaluate.waits import Waits
from tracepolicy.spans.table import SOURCE
from tracepolicy.store import accounts, episodes, findings, index, judging_queue
from tracepolicy.store.accounts import TraceCounts
from tracepolicy.store.findings import Changes, JudgedFinding
from tracepolicy.store.judging_queue import JudgedTrace
from tracepolicy.store.recent import Recent

_ARRIVALS = pl.Schema({"trace_key": pl.String, "arrived": pl.Int64, "queued": pl.Int64})


@dataclass
class Round:
    """The outcome of judging some whole episodes."""

    started: int
    last_batch: int  # the traces' later batches were not seen
    traces: list[JudgedTrace]
    links: set[tuple[str, str]]  # each an episode and a trace in it
    users: list[tuple[str, str]]  # each a trace and a user that it names
    summaries: pl.DataFrame
    named: list[str]  # the episodes that no late root will rename
    found: list[JudgedFinding]
    counts: dict[Counted, int]
    failures: dict[str, Problem]
    account: tuple[list[TraceCounts], dict[int, str]]  # each trace's counts, and their keys
    group_updates: dict[str, limit_groups.GroupUpdate] = field(default_factory=dict)  # by rule

    def write(self, database: sqlite3.Connection, changes: Changes) -> int:
        """Write the outcome, note its effect on settled findings in `changes`, and return how many episodes are new."""
        keys = [trace.trace_key for trace in self.traces]
        judging_queue.finish(database, self.traces, self.last_batch, self.started)
        episodes.record(database, index.relink(database, keys, self.links), self.summaries)
        index.add_users(database, self.users)
        accounts.write(database, *self.account, self.started)
        # A rule that could not be run keeps its findings. A limit across episodes lists those it replaces.
        earlier = findings.standing_ids(database, keys, [*self.failures, *self.group_updates])
        for update in self.group_updates.values():
            update.write(database)
            earlier += update.earlier
        findings.revise(database, earlier, self.found, changes)
        return episodes.mark_named(database, self.named)


class Judge:
    """One policy's judge.

    It reads the store through a connection of its own, so that it holds up no acknowledgement.
    """

    def __init__(self, policy: Policy, settle: int, database: sqlite3.Connection) -> None:
        self.policy, self._database = policy, database
        self._needs, self._waits = Needs.of(policy) | Needs.only(account=True), Waits(policy, settle, database)
        self._digests = rule_digests(policy)

    def judge(self, touched: Collection[str], recent: Recent, horizon: int, now: int) -> Round:
        """Judge the `touched` traces and all that share an episode with them."""
        traces, events = self._events(touched, recent, now)
        events = replace(events, horizon=horizon)
        known = judging_queue.progress_of(self._database, traces, now)
        arrivals = pl.DataFrame(
            [(each.trace_key, each.arrived, each.queued) for each in known], _ARRIVALS, orient="row"
        )
        table = events.table.hstack(events.records.select("trace_key", "batch")[events.table["row"]])
        counted, counts = count_new(table, {each.trace_key: each.counted for each in known})
        links = _links(events)
        by_trace = events.records.group_by("trace_key").agg(pl.col("is_span").sum(), pl.col("lacks_parent").any())
        unrooted = set(by_trace["trace_key"].filter(by_trace["lacks_parent"]))
        spans = dict(by_trace.drop("lacks_parent").iter_rows())
        judged = judge(self.policy, events, rules=within_episodes(self.policy), prepared=True)
        found = judged.findings.hstack(table.select("trace_key", "batch")[judged.findings["seq"]]).with_columns(
            batch_arrived=pl.col("batch").replace_strict(recent.arrivals, default=None, return_dtype=pl.Int64)
        )
        outcome = Round(
            started=now,
            last_batch=recent.last,
            traces=[JudgedTrace(key, spans.get(key, 0), key in unrooted, counted.get(key)) for key in traces],
            links=links,
            users=events.records.select("trace_key", "user").drop_nulls().unique().rows(),
            summaries=episodes.summarize(table, arrivals),
            named=[episode for episode, trace_key in links if episode != trace_key or trace_key not in unrooted],
            found=self._waits.add_to(found, arrivals, now),
            counts=counts,
            failures=dict(judged.failures),
            account=self._account(events, table["trace_key"]),
        )
        for rule in filter(spans_episodes, self.policy.rules):
            try:
                update = limit_groups.judge_groups(self._database, self.policy, rule, events, traces)
            except duckdb.Error as error:
                outcome.failures[rule.id] = failure(rule, error)
                continue
            if update.judgement and update.judgement.failures:
                outcome.failures |= update.judgement.failures
                continue
            outcome.group_updates[rule.id] = update
            outcome.found += self._waits.add_to(update.judgement.findings, arrivals, now) if update.judgement else []
        return outcome

    def _account(self, events: Events, trace_keys: pl.Series) -> tuple[list[TraceCounts], dict[int, str]]:
        counts = count(self.policy, events, sources=trace_keys, prepared=True)
        periods = events.records.group_by(SOURCE).agg(start_ns=pl.col("began").min(), end_ns=pl.col("began").max())
        return packed(counts, periods, self._digests)

    def _events(self, touched: Collection[str], recent: Recent, now: int) -> tuple[set[str], Events]:
        """Return the traces that must be judged together, and their events.

        Only building events tells for sure which episodes a trace is in. Now and then that shows more traces to be
        needed.
        """
        traces = set(touched)
        while True:
            traces = index.connected(self._database, traces)
            rows = recent.rows(index.ranges_of(self._database, traces), now)
            rows = rows.with_columns(rows["trace_key"].alias(SOURCE), is_span=rows["record"] == "span", began="start")
            events = build_events(rows, self.policy, self._needs, now=now)
            if not (others := index.traces_of(self._database, {episode for episode, _ in _links(events)}) - traces):
                return traces, events
            traces |= others


def _links(events: Events) -> set[tuple[str, str]]:
    """Return the pairs of an episode and a trace in it.

    A policy's `episode` may put an event that was read from a span's content in another episode than the span.
    """
    own = events.records.select("episode", "trace_key")
    differs = events.table["episode"] != own["episode"].gather(events.table["row"])
    others = events.table.select("episode", own["trace_key"].gather(events.table["row"])).filter(differs)
    return set(pl.concat([own, others]).unique().iter_rows())
