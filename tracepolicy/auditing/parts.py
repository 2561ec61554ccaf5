"""This module judges one part of the input, which is a set of whole episodes.

Only small tables come out, so the part's spans can be freed before the next is loaded.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import polars as pl

from tracepolicy.accounting import count
from tracepolicy.accounting.counts import added_up
from tracepolicy.auditing.challenges.runs import ChallengedRun, challenged_runs
from tracepolicy.auditing.gaps import BlindSpots, blind_spots
from tracepolicy.auditing.traces import ReportScope
from tracepolicy.engine import Judgement, judge
from tracepolicy.events import Events, Needs
from tracepolicy.events.coverage import judged_among
from tracepolicy.policy import Policy, Rule
from tracepolicy.support.identity_cache import identity_cache

_OF_A_RELEASE = ("service", "service_version", "environment")
_EPISODE_LABELS = (*_OF_A_RELEASE, "agent", "user", "tenant", "scenario", "model")


@dataclass(frozen=True)
class Part:
    """The events and spans of one part, as an `extract` function is given them."""

    policy: Policy
    events: pl.DataFrame  # those within --since, --until and --sample, in order
    rows: pl.DataFrame  # the span table of their traces, and maybe of others; events have the `attributes` if needed


Extract = Callable[[Part], Mapping[str, pl.DataFrame]]


@dataclass(frozen=True)
class PartitionTask:
    """The work to do on every part: the policy to judge by, and what else to compute."""

    policy: Policy
    needs: Needs
    scope: ReportScope = field(default_factory=ReportScope)
    extract: Extract | None = None
    judged_already: frozenset[str] = frozenset()  # the ids of the rules whose findings come from another task

    @property
    def rules(self) -> list[Rule]:
        return [rule for rule in self.policy.rules if rule.id not in self.judged_already]


class Loadable(Protocol):
    """A part of the input that can be loaded when its turn comes, from memory, scratch files or a cache."""

    @property
    def weight(self) -> int:
        """Return about how many bytes of memory it takes to judge this part."""

    def load(self, task: PartitionTask) -> tuple[Events, pl.DataFrame]:
        """Return the events of whole episodes, the same each time, and the span rows that `extract` is given."""


@dataclass(frozen=True)
class PartitionResult:
    """What is kept of one part once it has been judged."""

    judgement: Judgement
    spans: int
    episodes: pl.DataFrame
    extracted: Mapping[str, pl.DataFrame]
    blind_spots: BlindSpots
    counts: pl.DataFrame  # for the account
    challenged: Sequence[ChallengedRun] = ()


def judge_part(
    task: PartitionTask, events: Events, rows: pl.DataFrame, rules: Sequence[Rule] | None = None
) -> PartitionResult:
    """Judge one part's events by `rules`, or by all the task's, and run the task's `extract` on them."""
    policy, covered = task.policy, judged_among(events.table, task.scope.covers(events.table))
    in_scope = events.table if covered is None else events.table.filter(covered)
    suspects = task.scope.within(events.suspects)
    return PartitionResult(
        judge(policy, events, rules=task.rules if rules is None else rules, reported=covered),
        events.spans,
        _episodes(in_scope),
        task.extract(Part(policy, in_scope, rows)) if task.extract else {},
        blind_spots(policy, events, in_scope),
        added_up([count(policy, replace(events, suspects=suspects), reported=covered)]),
        challenged_runs(policy, events, task.scope, covered),
    )


@identity_cache
def _episodes(events: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each episode, with its start, end, counts and labels."""

    def number_of(kind: str, also: pl.Expr | bool = True) -> pl.Expr:
        return ((pl.col("kind") == kind) & also).sum().cast(pl.Int64)

    present = [name for name in _EPISODE_LABELS if events[name].null_count() < len(events)]
    moment = pl.Datetime("ns", "UTC")
    counts = events.group_by("episode_no").agg(
        pl.col("episode", "incomplete").first(),
        pl.col([name for name in present if name not in _OF_A_RELEASE]).first(ignore_nulls=True),
        *(_of_the_agent(name) for name in _OF_A_RELEASE if name in present),
        start=pl.col("start_ns").min(),
        end=pl.col("end_ns").max(),
        calls=number_of("call"),
        model_calls=number_of("model"),
    )
    return counts.select(
        "episode",
        pl.col("start", "end").cast(moment),
        "calls",
        "model_calls",
        *(pl.col(name) if name in present else pl.lit(None, pl.String).alias(name) for name in _EPISODE_LABELS),
        "incomplete",
    )


def _of_the_agent(label: str) -> pl.Expr:
    """Return an episode's label as its calls have it, since another service may have recorded a decision first."""
    of_calls = pl.when(pl.col("kind").is_in(["call", "model"])).then(pl.col(label))
    return pl.coalesce(of_calls.first(ignore_nulls=True), pl.col(label).first(ignore_nulls=True)).alias(label)
