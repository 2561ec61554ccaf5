"""This module defines what the judge of a verb is given (`RuleContext`) and what it returns (`OUTCOMES`)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.engine.evidence import EVIDENCE_LINE
from tracepolicy.engine.rendering import Tense
from tracepolicy.events import Events
from tracepolicy.events.coverage import judged_events_sql
from tracepolicy.policy import Policy, Rule
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.frames import with_schema
from tracepolicy.sql.lookbacks import select
from tracepolicy.sql.query import Query
from tracepolicy.support import cutoffs

# One row for each event that is not plainly fine. A verb may leave out all but `seq`, `selected` and `broken`.
OUTCOMES = pl.Schema(
    {
        "seq": pl.Int64(),
        "selected": pl.Boolean(),  # null if unknown
        "broken": pl.Boolean(),  # null if unknown
        "close": pl.Boolean(),  # a near miss, if it is not broken
        "reason": pl.String(),
        "detail": pl.String(),  # ends the sentence "<call> ran ..."
        "is_clause": pl.Boolean(),  # `detail` is a clause of its own, which follows a colon
        "unknown_reason": pl.String(),  # what is unknown, where the verb can tell; a key of `UNKNOWN_REASONS`
        "evidence": pl.List(EVIDENCE_LINE),
        "related_seq": pl.Int64(),  # another event that decided it
        "related_role": pl.String(),
        "on_absence": pl.Boolean(),  # the finding rests on an event not being there, so a late span may undo it
        # Of the broken outcomes that share this event, only the first is reported. Its id is made from this event.
        "anchor_seq": pl.Int64(),
    }
)
# What a verb found for an event, for `explain`. A row says `text`, and then describes the event `related_seq`, if any.
GROUNDS = pl.Schema({"seq": pl.Int64(), "text": pl.String(), "related_seq": pl.Int64()})


class RuleFailure(Exception):
    """A rule could not be run. That is reported, and is never a pass."""


@dataclass
class RuleContext:
    """Everything that a verb needs to judge one rule on one table of events."""

    rule: Rule
    policy: Policy
    events: Events
    space: Workspace
    query: Query = field(default_factory=Query)
    tools: Sequence[str | None] = ()  # those in the table that the rule may select
    reported: pl.Series | None = None  # marks the only events whose outcomes are wanted; a verb may skip the others
    # The events were gathered from several tables, and carry the outcome of `when` there in the column `selected`.
    preselected: bool = False
    tense: Tense = Tense.PAST

    @property
    def judged_events(self) -> str:
        """The SQL for the events that the rule may select or count. Those of other services are only context."""
        return judged_events_sql(self.events.table)

    def subjects(self) -> str:
        """Add a step with the subjects, the events that the rule selects or may select, and return its name."""
        if self.preselected:
            return self.query.step("subjects", "SELECT * FROM events WHERE selected IS NOT false")
        return select(self.query, self.rule.when, self.rule.kinds, source=self.judged_events, trust=self.policy.trust)

    def reported_subjects(self) -> str:
        """Add a step with only the subjects whose outcomes are wanted.

        It suits a verb whose verdict on one event does not depend on which others are selected.
        """
        if self.reported is None or self.preselected:
            return self.subjects()
        self.query.has_few_probes = self.reported.sum() <= cutoffs.EVENTS_TO_COMPARE_PAIRWISE
        source = "(FROM events WHERE is_reported)"
        return select(self.query, self.rule.when, self.rule.kinds, source=source, trust=self.policy.trust)

    def run(self, sql: str) -> pl.DataFrame:
        """Run the steps added so far, followed by `sql`."""
        return self.space.run(self.query, sql)

    def subject_rows(self, *columns: str) -> pl.DataFrame:
        """Return `seq`, `selected` and these columns of each reported subject, for a verb that works in Python."""
        chosen = self.run(f"SELECT seq, selected FROM {self.reported_subjects()} ORDER BY seq")
        return chosen.hstack(self.events.table[columns][chosen["seq"]])


def conform(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Return a verb's outcomes with every column of `OUTCOMES`."""
    return with_schema(outcomes, OUTCOMES)
