"""This module runs one round: it judges some traces again, with everything else in their episodes.

A round has three steps. `Judge.judge` does most of the work, in any thread. `Judge.complete` adds what turns on other
rounds, and so runs in the one thread that commits them. Nothing is written until `Round.write`.
"""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from tracepolicy.policy import Policy
from tracepolicy.sidecar.evaluate import views
from tracepolicy.sidecar.evaluate.finding_ids import FindingIds
from tracepolicy.sidecar.evaluate.policy_rounds import PolicyJudge, PolicyRound
from tracepolicy.sidecar.evaluate.tally import RoundTally
from tracepolicy.sidecar.evaluate.views import PolicyView
from tracepolicy.store import accounts, findings, history, judging_queue, related, reservations
from tracepolicy.store.earlier_spans import EarlierSpans
from tracepolicy.store.findings import Changes
from tracepolicy.store.policies import read_policies
from tracepolicy.store.windows import EpisodeWindow


class MoreTraces(Exception):
    """An error for a round that lacks some of its episodes' traces, which only building its events can show."""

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
    spans: pl.DataFrame  # the trace's and the span's id of each span that it saw
    logged: pl.DataFrame  # the `episode`, `call_id` and `end_ns` of the calls that only a coding agent recorded
    ids: FindingIds
    by_policy: list[PolicyRound]

    def write(self, database: sqlite3.Connection, changes: Changes) -> int:
        """Write the outcome, note its effect on settled findings in `changes`, and return how many episodes are new."""
        keys, progress = self.tally.keys, self.progress
        expired = judging_queue.gone(database, keys)  # retention goes on beside a slow round
        judging_queue.finish(database, progress.finished, progress.last_batch, progress.since, progress.strikes)
        new_episodes = self.tally.write(database)
        accounts.clear(database, keys)
        accounts.note_uncovered(database, keys.difference(*(each.traces for each in self.by_policy)))
        for outcome in self.by_policy:
            outcome.write(database, changes, self.started)
        reservations.end(database, self.spans)
        reservations.end_logged(database, self.logged)
        if any(each.revisable is not None for each in self.by_policy):
            judging_queue.drop_deadlines(database, progress.finished, self.horizon)
        if expired:
            history.drop_traces(database, expired)
        return new_episodes


class Judge:
    """The judge of the policies in force.

    It reads the store through connections of its own, so that it holds up no acknowledgement.
    """

    def __init__(
        self, policies: Sequence[Policy], settle: int, database: sqlite3.Connection, earlier: EarlierSpans
    ) -> None:
        self.policies, self._database, self._earlier = tuple(policies), database, earlier
        self._judges = {policy.name: PolicyJudge(policy, settle, database, earlier.last_batch) for policy in policies}
        self._has_had_others = len(read_policies(database)) > 1

    def judge(
        self,
        database: sqlite3.Connection,
        window: EpisodeWindow,
        progress: Progress,
        horizon: int,
        now: int,
        related_traces: Sequence[Collection[str]] = (),
    ) -> Round:
        """Judge a window's rows. `database` is the calling thread's connection. Raises `MoreTraces`.

        `related_traces` parts the traces into those that share episodes, so that a policy is spared the others.
        """
        window = replace(window, rows=self._earlier.redacted(window.rows))
        keys, is_only_policy = [trace.trace_key for trace in window.traces], len(self.policies) == 1
        with_findings = {} if is_only_policy else findings.traces_by_policy(database, keys)
        wanted = views.traces_by_policy(self.policies, window, related_traces or [keys], with_findings)
        own = [
            PolicyView.of(judge.policy, judge.needs, views.narrowed(window, wanted[name]), horizon, now)
            for name, judge in self._judges.items()
            if name in wanted
        ]
        tally = RoundTally(database, window, views.merge(own, window, horizon, now, is_only_policy=is_only_policy), now)
        _require_all_traces(database, tally)
        for view in (each for each in own if each.window is not window):
            names, traces = set(view.table["episode"].unique()), view.traces
            if any(episode in names and key not in traces for episode, key in tally.links):
                raise MoreTraces(tally.links)
        ids = FindingIds(self._judges, has_had_others=self._has_had_others)
        by_policy = [self._judges[view.policy.name].judge(database, view, tally.keys, ids, now) for view in own]
        spans = window.rows.filter(record="span").select("trace_id", "span_id")
        return Round(now, horizon, progress, tally, spans, _logged_calls(own), ids, by_policy)

    def complete(self, outcome: Round, batch_arrivals: Mapping[int, int]) -> None:
        """Give a round's findings their waits, and add those of the limits across episodes. Raises `MoreTraces`."""
        _require_all_traces(self._database, outcome.tally)  # another round may have come between
        for each in outcome.by_policy:
            self._judges[each.policy].complete(each, outcome.tally, batch_arrivals, outcome.ids, outcome.started)


def _logged_calls(own: Sequence[PolicyView]) -> pl.DataFrame:
    tables = [view.table for view in own if view.table["identity"].count()]
    calls = [
        each["episode", "call_id", "end_ns", "kind", "identity"].filter(kind="call").drop_nulls() for each in tables
    ]
    return pl.concat(calls).drop("kind", "identity") if calls else pl.DataFrame()


def _require_all_traces(database: sqlite3.Connection, tally: RoundTally) -> None:
    if related.has_more(database, tally.keys, {episode for episode, _ in tally.links}):
        raise MoreTraces(tally.links)
