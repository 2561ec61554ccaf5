"""This module runs `tracepolicy review`: it makes the queue to label, and scores the rules once labels are given."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from tracepolicy.auditing.traces import ReportScope, Traces
from tracepolicy.engine.rendering import describe, shortened
from tracepolicy.events import Needs
from tracepolicy.evidence.gathering import Evidence, EvidenceOptions, gather
from tracepolicy.evidence.review.estimates import Estimate, misses, precision
from tracepolicy.evidence.review.labels import LABEL, LabelFile
from tracepolicy.evidence.review.sampling import REASONS, Quota, draw_queue, items
from tracepolicy.evidence.review.triage import BY_TRIAGE, Triage, read_triage
from tracepolicy.model.statuses import exit_status
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy

_LONGEST_SUMMARY = 4000  # a spreadsheet's cell holds 32,767 characters, and a reader far fewer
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
    triage: Triage = field(default_factory=Triage)

    @cached_property
    def _items(self) -> pl.DataFrame:
        return items(self.evidence.runs, self.evidence.audit.findings)

    @cached_property
    def drawn(self) -> pl.DataFrame:
        return draw_queue(self._items, self.quota)

    @cached_property
    def queue(self) -> pl.DataFrame:
        """Return the sheet to fill in. Its `story` sums up each episode, so that it can be judged from the sheet."""
        audit, empty = self.evidence.audit, pl.lit(None, pl.String)
        events = audit.events_of(self.drawn["episode"].unique().to_list())
        rows = self.drawn.join(_summaries(events), on="episode", how="left", maintain_order="left")
        rows = rows.join(audit.episodes.select("episode", "start"), on="episode", maintain_order="left")
        return rows.with_columns(empty.alias(LABEL), note=empty, task_passed="passed").select(_COLUMNS)

    @cached_property
    def strata(self) -> pl.DataFrame:
        """Return, for each workflow and reason, the number of `episodes` and how many were `drawn`."""
        episodes = self._items.unique("episode").with_columns(
            drawn=pl.col("episode").is_in(self.drawn["episode"].implode())
        )
        counts = episodes.group_by("workflow", "reason").agg(episodes=pl.len(), drawn=pl.col("drawn").sum())
        return counts.cast({pl.UInt32: pl.Int64}).sort("workflow", pl.col("reason").cast(pl.Enum(REASONS)))

    @cached_property
    def _by_sheet(self) -> tuple[pl.DataFrame, list[str]]:
        if self.label_file is None:
            return self._items.with_columns(label=pl.lit(None, pl.Boolean)), []
        return self.label_file.apply(self._items, self.evidence.episode_names)

    @cached_property
    def _labelled(self) -> tuple[pl.DataFrame, list[str]]:
        """The items with the sheet's label, or else that of their triage, and warnings."""
        audit, (by_sheet, of_sheet) = self.evidence.audit, self._by_sheet
        both, of_triage = self.triage.apply(by_sheet, audit.findings, expect_all=audit.scope == ReportScope())
        if overruled := len(both.filter(pl.col("label") != pl.col(BY_TRIAGE))):
            of_triage.append(f"left out the triage of {counted(overruled, 'incident')}, since the sheet says otherwise")
        return both.with_columns(label=pl.coalesce("label", BY_TRIAGE)), [*of_sheet, *of_triage]

    @property
    def labelled(self) -> int:
        """How many items the sheet has a label for."""
        return self._by_sheet[0]["label"].count()

    @property
    def triaged(self) -> int:
        """How many incidents were resolved, or were false alarms."""
        return self._labelled[0][BY_TRIAGE].count()

    @cached_property
    def precision(self) -> pl.DataFrame:
        return precision(self._labelled[0], self.evidence.audit.policy)

    @cached_property
    def misses(self) -> Estimate:
        return misses(self._by_sheet[0])

    @cached_property
    def disputed(self) -> pl.DataFrame:
        """Return the items on which the label and the policy disagree, which show where a rule needs mending."""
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
        found = self.labelled if self.label_file else len(self.drawn)
        return exit_status(
            damaged=self.evidence.audit.errors, unverified=not found or self.evidence.audit.fails_strictly
        )


def _summaries(events: pl.DataFrame) -> pl.DataFrame:
    """Sum up each episode on one line, from redacted events: what the user said and what the agent did."""
    events = events.filter(pl.col("kind") != "model").sort("episode", "seq")
    ending = pl.when(pl.col("outcome") != "ok").then(pl.format(" [{}]", "outcome")).fill_null("")
    steps = events.select("episode", step=pl.lit(describe(events)).str.replace_all(r"\s+", " ") + ending)
    joined = steps.group_by("episode").agg(story=pl.col("step").str.join(" > "))
    return joined.with_columns(story=shortened(pl.col("story"), _LONGEST_SUMMARY))


def run_review(
    traces: Traces, policy: Policy, options: EvidenceOptions, quota: Quota, labels: LabelFile | None
) -> Review:
    """Audit the traces, with the user's messages, for a review."""
    evidence = gather(traces, policy, options, needs=Needs.only(messages=True))
    return Review(evidence, quota, labels, read_triage(traces.sources, policy))
