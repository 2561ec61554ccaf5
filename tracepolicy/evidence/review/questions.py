"""This module draws calls for people to answer a question about, and measures a model's answers against theirs.

The calls that the model flagged and those that it passed are two strata, and each is drawn at its own share.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from tracepolicy.assessing.selecting import CallQuestion, Unaskable, read_questions
from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.traces import Traces
from tracepolicy.engine.rendering import shortened
from tracepolicy.evidence.review.labels import ANSWER, LabelFile
from tracepolicy.evidence.review.sampling import Quota
from tracepolicy.evidence.statistics import CONFIDENCE, lower_bound, upper_bound
from tracepolicy.model.errors import Error, suggest
from tracepolicy.model.statuses import exit_status
from tracepolicy.policy import Policy
from tracepolicy.policy.questions import PolicyQuestion
from tracepolicy.support.sampling import draw

_LONGEST_CELL = 30_000  # a spreadsheet's cell holds 32,767 characters
_ITEMS = pl.Schema({"at": pl.Int64(), **dict.fromkeys(("item", "episode", "tool", "said", "why"), pl.String())})


class MeasuredShare(NamedTuple):
    """A share with its 95% interval. The `estimate` is None if the labels do not give one."""

    estimate: float | None
    low: float
    high: float


class CallStratum(NamedTuple):
    """The calls that got one answer, how many have a label, and how many of those should have been flagged."""

    calls: int
    labelled: int
    to_flag: int

    @property
    def estimate(self) -> float | None:
        """How many of all its calls should have been flagged."""
        return self.calls * self.to_flag / self.labelled if self.labelled else None if self.calls else 0.0

    def bounds(self, confidence: float) -> tuple[float, float]:
        """Return two bounds on that number, each of this one-sided confidence. A labelled call counts as it is."""
        rest = self.calls - self.labelled
        # The rest's own rate varies too, so the labels say less about it than about an endless supply of calls.
        weight = rest / max(self.calls, 1)
        count, size = self.to_flag * weight, self.labelled * weight
        low, high = lower_bound(count, size, confidence), upper_bound(count, size, confidence)
        return self.to_flag + rest * low, self.to_flag + rest * high


def measures(flagged: CallStratum, passed: CallStratum) -> dict[str, MeasuredShare]:
    """Return the agreement, precision and recall of a model's answers.

    Each end of the intervals of agreement and recall rests on a bound in both strata, which share its chance of error.
    """

    def share(part: float | None, rest: float | None) -> float | None:
        return None if part is None or rest is None or not part + rest else part / (part + rest)

    def agreement(found: float | None, missed: float | None) -> float | None:
        if found is None or missed is None:
            return None
        return share(found + passed.calls - missed, flagged.calls - found + missed)

    def measured(estimate: float | None, low: float | None, high: float | None) -> MeasuredShare:
        return MeasuredShare(estimate, low or 0.0, 1.0 if high is None else high)

    found, missed, error = flagged.estimate, passed.estimate, 1 - CONFIDENCE
    (few_found, many_found), (few_missed, many_missed) = flagged.bounds(1 - error / 4), passed.bounds(1 - error / 4)
    right = (found, *flagged.bounds(1 - error / 2))
    return {
        "agreement": measured(
            agreement(found, missed), agreement(few_found, many_missed), agreement(many_found, few_missed)
        ),
        "precision": measured(*(None if each is None else share(each, flagged.calls - each) for each in right)),
        "recall": measured(share(found, missed), share(few_found, many_missed), share(many_found, few_missed)),
    }


@dataclass(frozen=True)
class QuestionReview:
    """Everything that `review --question` worked out."""

    question: PolicyQuestion
    calls: list[CallQuestion]
    audit: Audit
    quota: Quota
    label_file: LabelFile | None

    @cached_property
    def _items(self) -> pl.DataFrame:
        """The calls that have an answer. An item's id holds for any model, and changes with the wording."""
        rows = [
            (at, _item(each), *(each.call[name] for name in ("episode", "tool", "label", "explanation")))
            for at, each in enumerate(self.calls)
            if each.call["label"] in ("yes", "no")
        ]
        items = pl.DataFrame(rows, _ITEMS, orient="row").unique("item", keep="first", maintain_order=True)
        return items.with_columns(flagged=pl.col("said") != self.question.expect)

    @property
    def unanswered(self) -> int:
        """The number of selected calls that have no answer, about which the measures say nothing."""
        return sum(each.call["label"] not in ("yes", "no") for each in self.calls)

    @cached_property
    def drawn(self) -> pl.DataFrame:
        """The calls to label, the same on every run. They come in an order that does not give the answers away."""
        items = self._items.with_columns(
            pl.Series(name, [draw(item, name) for item in self._items["item"]], pl.Float64)
            for name in ("draw", "order")
        )
        parts = []
        for is_flagged, share in ((True, self.quota.flagged), (False, self.quota.routine)):
            own = items.filter(flagged=is_flagged).sort("draw")
            parts.append(own.head(math.ceil(round(len(own) * share, 9))))
        return pl.concat(parts).sort("order")

    @property
    def queue(self) -> pl.DataFrame:
        """Return the sheet to fill in. It has what the model saw, and not what it said, which would sway people."""
        records = pl.Series([_record(self.calls[at]) for at in self.drawn["at"]], dtype=pl.String)
        empty = pl.lit(None, pl.String)
        return self.drawn.with_columns(record=records).select(
            "item",
            empty.alias(ANSWER),
            note=empty,
            question=pl.lit(self.question.ask),
            record=shortened(pl.col("record"), _LONGEST_CELL),
            episode="episode",
        )

    @cached_property
    def _labelled(self) -> tuple[pl.DataFrame, list[str]]:
        """The items with whether each is `to_flag` by its label, and warnings."""
        items, warnings = self._items.with_columns(label=pl.lit(None, pl.Boolean)), list[str]()
        if self.label_file:
            items, warnings = self.label_file.apply(self._items, pl.DataFrame())
        return items.with_columns(to_flag=pl.col("label") != (self.question.expect == "yes")), warnings

    @cached_property
    def strata(self) -> dict[str, CallStratum]:
        labels = {
            name: self._labelled[0].filter(flagged=name == "flagged")["to_flag"] for name in ("flagged", "passed")
        }
        return {name: CallStratum(len(own), own.count(), int(own.sum())) for name, own in labels.items()}

    @property
    def labelled(self) -> int:
        return sum(each.labelled for each in self.strata.values())

    @property
    def measures(self) -> dict[str, MeasuredShare]:
        return measures(**self.strata)

    @property
    def disputed(self) -> pl.DataFrame:
        """Return the calls on which the model and the label disagree."""
        differing = self._labelled[0].filter(pl.col("flagged") != pl.col("to_flag")).sort("episode", "item")
        return differing.select("item", "episode", "tool", "flagged", model_answer="said", explanation="why")

    @property
    def warnings(self) -> list[str]:
        return [*self._labelled[1], *self.audit.notes]

    @property
    def exit_status(self) -> int:
        found = self.labelled if self.label_file else len(self.drawn)
        return exit_status(damaged=self.audit.errors, unverified=not found or (self.audit.strict and self.warnings))


def _item(each: CallQuestion) -> str:
    """Return an id that starts with a letter, so that no spreadsheet takes it for a number or a date."""
    return "c" + hashlib.sha256(repr(tuple(each.key)).encode()).hexdigest()[:15]


def _record(each: CallQuestion) -> str:
    try:
        return each.record()
    except Unaskable:
        return f"A call to {each.call['tool']}. `tracepolicy events --episode` shows what there is of its episode."


def review_question(
    traces: Traces, policy: Policy, name: str, quota: Quota, labels: LabelFile | None
) -> QuestionReview:
    """Read the traces, which include the answers, for a review of one question."""
    questions = {each.id: each for each in policy.questions}
    if name not in questions:
        hint = suggest(name, questions) if questions else "it has no `questions`"
        raise Error(f"{policy.source.name}: there is no question `{name}`; {hint}")
    calls, audit = read_questions(traces, [policy])
    audit = replace(audit, policy=policy)  # with its rules, whose patterns are hidden in timelines
    return QuestionReview(questions[name], [each for each in calls if each.question.id == name], audit, quota, labels)
