"""Put episodes before people, and weigh the rules by what they say."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from tracepolicy.engine.censor import Censor
from tracepolicy.engine.rendering import describe, shortened
from tracepolicy.events import Needs
from tracepolicy.model.quantities import parse_share
from tracepolicy.offline.audit import BAD_INPUT, CLEAN, DEFAULT_POLICY, UNVERIFIED, Report, load_enforceable, traces_of
from tracepolicy.offline.evidence.gathering import Evidence, Questions, gather
from tracepolicy.offline.evidence.labels import LABEL, Estimate, LabelFile, misses, precision, read_labels
from tracepolicy.offline.evidence.queue import REASONS, Quota, draw_queue, items
from tracepolicy.offline.traces import Traces
from tracepolicy.policy import Policy
from tracepolicy.spans import Source

_LONGEST_STORY = 4000  # a spreadsheet's cell holds 32,767 characters, and a reader far fewer
_COLUMNS = (
    *("item", LABEL, "note", "reason", "workflow", "rule", "verdict", "severity", "message", "task_passed"),
    *("story", "episode", "start", "finding"),
)


@dataclass(frozen=True)
class Review:
    """Everything that `review` worked out. Users of the Python API get a `ReviewReport` of it."""

    evidence: Evidence
    quota: Quota
    label_file: LabelFile | None

    @cached_property
    def _items(self) -> pl.DataFrame:
        return items(self.evidence.runs, self.evidence.audit.findings)

    @cached_property
    def drawn(self) -> pl.DataFrame:
        return draw_queue(self._items, self.quota)

    @cached_property
    def queue(self) -> pl.DataFrame:
        """With empty columns for the answers, and each episode's story so that it can be judged from the sheet."""
        audit, empty = self.evidence.audit, pl.lit(None, pl.String)
        events = audit.events_of(self.drawn["episode"].unique().to_list())
        told = self.drawn.join(_stories(events, audit.policy), on="episode", how="left", maintain_order="left")
        told = told.join(audit.episodes.select("episode", "start"), on="episode", maintain_order="left")
        return told.with_columns(empty.alias(LABEL), note=empty, task_passed="passed").select(_COLUMNS)

    @cached_property
    def strata(self) -> pl.DataFrame:
        """For each workflow and reason, its `episodes` and how many were `drawn`."""
        episodes = self._items.unique("episode").with_columns(
            drawn=pl.col("episode").is_in(self.drawn["episode"].implode())
        )
        counts = episodes.group_by("workflow", "reason").agg(episodes=pl.len(), drawn=pl.col("drawn").sum())
        return counts.cast({pl.UInt32: pl.Int64}).sort("workflow", pl.col("reason").cast(pl.Enum(REASONS)))

    @cached_property
    def _labelled(self) -> tuple[pl.DataFrame, list[str]]:
        if self.label_file is None:
            return self._items.with_columns(label=pl.lit(None, pl.Boolean)), []
        return self.label_file.apply(self._items, self.evidence.episode_names)

    @property
    def labelled(self) -> int:
        return self._labelled[0]["label"].count()

    @cached_property
    def precision(self) -> pl.DataFrame:
        return precision(self._labelled[0], self.evidence.audit.policy)

    @cached_property
    def misses(self) -> Estimate:
        return misses(self._labelled[0])

    @cached_property
    def disputed(self) -> pl.DataFrame:
        """The items on which the label and the policy differ: where a rule wants mending."""
        found = pl.col("verdict").eq_missing("violation")
        differing = self._labelled[0].filter(
            pl.when(found).then(~pl.col("label")).otherwise(pl.col("label") & ~pl.col("violating"))
        )
        return differing.select("episode", "rule", "verdict", "message", "finding", pl.col("label").alias(LABEL)).sort(
            LABEL, "rule", "episode"
        )

    @property
    def warnings(self) -> list[str]:
        return [*self.evidence.scores.warnings, *self._labelled[1]]

    @property
    def exit_status(self) -> int:
        if self.evidence.audit.errors:
            return BAD_INPUT
        return CLEAN if (self.labelled if self.label_file else len(self.drawn)) else UNVERIFIED


def _stories(events: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """What the user said and what the agent did, on one line."""
    events = Censor(policy).events(events.filter(pl.col("kind") != "model").sort("episode", "seq"))
    ending = pl.when(pl.col("outcome") != "ok").then(pl.format(" [{}]", "outcome")).fill_null("")
    steps = events.select("episode", step=pl.lit(describe(events)).str.replace_all(r"\s+", " ") + ending)
    joined = steps.group_by("episode").agg(story=pl.col("step").str.join(" > "))
    return joined.with_columns(story=shortened(pl.col("story"), _LONGEST_STORY))


class ReviewReport:
    """A queue for people, and what their labels say of the rules."""

    def __init__(self, done: Review) -> None:
        self._review = done

    @property
    def queue(self) -> pl.DataFrame:
        """A row for each incident of each episode drawn, or one for the episode. `is_violation` awaits the label."""
        return self._review.queue

    @property
    def precision(self) -> pl.DataFrame:
        """By `rule`, with its interval. The row with no `rule` is for episodes with any violation."""
        return self._review.precision

    @property
    def misses(self) -> pl.DataFrame:
        """One row: how many of the `total` episodes with no violation found are estimated to hold one."""
        return pl.DataFrame([self._review.misses._asdict()])

    @property
    def disputed(self) -> pl.DataFrame:
        """The labelled false alarms and misses."""
        return self._review.disputed

    @property
    def warnings(self) -> list[str]:
        """Labels and scores that were left out."""
        return self._review.warnings

    @property
    def audit(self) -> Report:
        return Report(self._review.evidence.audit)

    @property
    def exit_status(self) -> int:
        """2 for an error; else 3 if there was nothing to draw, or no label in `labels`; else 0."""
        return self._review.exit_status

    def __repr__(self) -> str:
        return f"ReviewReport(drawn={len(self._review.drawn)}, labelled={self._review.labelled})"


def review(
    traces: Source | Iterable[Source],
    *,
    policy: str | os.PathLike[str] = DEFAULT_POLICY,
    flagged: str | float = "5%",
    routine: str | float = "1%",
    min_per_workflow: int = 0,
    labels: str | os.PathLike[str] | None = None,
    label: str | None = None,
    scores: str | os.PathLike[str] | None = None,
    score: str | None = None,
    pass_at: float = 1.0,
    **reading: Any,
) -> ReviewReport:
    """Draw a queue for people, and weigh their `labels`. The keywords are the options of `tracepolicy review`.

    `reading` takes those of `audit`, such as `since` and `memory_limit`, and it raises what `audit` does.
    """
    quota = Quota(parse_share(flagged), parse_share(routine), min_per_workflow)
    questions = Questions(scores=scores, score=score, pass_at=pass_at)
    label_file = None if labels is None else read_labels(labels, label)
    return ReviewReport(
        run_review(traces_of(traces, **reading), load_enforceable(policy), questions, quota, label_file)
    )


def run_review(traces: Traces, policy: Policy, questions: Questions, quota: Quota, labels: LabelFile | None) -> Review:
    return Review(gather(traces, policy, questions, needs=Needs.only(messages=True)), quota, labels)
