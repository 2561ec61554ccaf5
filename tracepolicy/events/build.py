"""A `Build` is the state that the passes in `pipeline.py` hand from one to the next."""

from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.events.edits import Edit
from tracepolicy.events.kept import Kept, RowWork
from tracepolicy.events.needs import Needs
from tracepolicy.events.records import Records
from tracepolicy.events.transcripts.conversation import TrackedProposal
from tracepolicy.events.tree import Rows
from tracepolicy.model.span_records import STILL_OPEN, SpanKey
from tracepolicy.policy import Policy
from tracepolicy.sql.frames import empty_of

# A call that a model asked for and that has no outcome on record. `row` is the model call's record.
UNACCOUNTED_PROPOSALS = pl.Schema({"row": pl.Int64(), "tool": pl.String(), "call_id": pl.String()})
# A span that records the same call as another record, with the `row` of the one that stands for both.
FOLDED = pl.Schema({"trace_id": pl.String(), "span_id": pl.String(), "row": pl.Int64()})
_SUSPECTS = pl.Schema({"row": pl.Int64(), "tool": pl.String(), "name": pl.String(), "signal": pl.String()})


@dataclass
class Build:
    """One span table on its way to events. Each pass is a function that takes this and changes it."""

    records: Records
    policy: Policy
    needs: Needs
    deciding_rows: list[int] = field(default_factory=list)  # the spans of the calls on which the guard is ruling
    unreported: Collection[SpanKey] = ()  # open spans that may have ended, for all that the guard knows
    kept: Kept | None = None  # from earlier builds of the same spans
    hooked: dict[int, int] = field(default_factory=dict)  # from a coding agent's record of a call to its hook's
    folded: pl.DataFrame = field(default_factory=empty_of(FOLDED))
    # The rows of spans that record the same model call as another, with the rows of those that stand for them.
    merged_models: list[tuple[Rows, Rows]] = field(default_factory=list)
    facts: pl.DataFrame = field(default_factory=empty_of({}))  # a row for each record: see `schema.FACTS`
    events: pl.DataFrame = field(default_factory=empty_of({}))  # see `schema.EVENTS`; empty until `collect_events`
    # The events that have no record to themselves, such as an approval that was read from a model's input.
    extra_events: list[Edit] = field(default_factory=list)
    default_episodes: pl.Series = field(default_factory=pl.Series)  # for each record, before the policy's `episode`
    is_wanted: pl.Series = field(default_factory=pl.Series)  # for each record, whether its episode is to be built
    pauses: list[Edit] = field(default_factory=list)  # the `tool`, `call_id` and `args` of each pause for approval
    args_from_proposals: list[int] = field(default_factory=list)  # the rows of the calls that took their proposal's
    # The proposals that have no outcome before signals are applied.
    open_proposals: list[TrackedProposal] = field(default_factory=list)
    unaccounted_proposals: pl.DataFrame = field(default_factory=empty_of(UNACCOUNTED_PROPOSALS))  # if `needs.account`
    unanswered_pauses: int = 0
    loose_evaluations: int = 0
    undecided_signals: dict[int, int] = field(default_factory=dict)  # by the signal's position in the policy
    is_unread: pl.Series = field(default_factory=pl.Series)  # for each record, whether no dialect gave it a kind
    suspects: pl.DataFrame = field(default_factory=empty_of(_SUSPECTS))  # see `suspects.py`

    def by_row(self, work: RowWork, inputs: pl.DataFrame) -> pl.DataFrame:
        """Return `work(inputs)`, where `inputs` has a row for each record. Rows that are kept are not worked again."""
        if self.kept is None:
            return work(inputs)
        is_open = self.records.rows["end"] == STILL_OPEN  # such a span changes, so nothing is kept from it on
        return self.kept.by_row(work, inputs, (is_open.arg_max() or 0) if is_open.any() else len(inputs))
