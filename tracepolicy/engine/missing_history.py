"""This module keeps a rule from passing or failing an event on a history of which the caller holds only the end.

Such a caller gives the events a column `MISSING_UNTIL`: events of that episode which ended by then may be missing.
"""

from dataclasses import replace

import polars as pl

from tracepolicy.engine.context import RuleContext, conform
from tracepolicy.policy import Policy, Rule
from tracepolicy.sql.query import Query

MISSING_UNTIL = "missing_until"
REASON = "missing_history"  # of the one finding that stands for all of an episode's passes
MASKED_ROWS = ("record", "trace_id", "span_id", "end")


def last_hidden(policy: Policy, masked: pl.DataFrame, events: pl.DataFrame) -> int | None:
    """Return the latest end of a masked row from which events might have been read, such as a transcript.

    `masked` has the columns `MASKED_ROWS` of the rows whose large values were masked. A call's own masked arguments and
    result hide no event, unless a signal reads them. Rules know that they are masked.
    """
    if not policy.signals:
        calls = events.filter(kind="call", inferred=False).select("trace_id", "span_id", record=pl.lit("span"))
        masked = masked.join(calls, on=calls.columns, how="anti")
    return masked.select(pl.col("end").max()).item()  # type: ignore[no-any-return]


def reach_of(rule: Rule) -> int | None:
    """Return how long before an event another can end and still bear on the rule's verdict. None is any distance."""
    reaches = [rule.declared.reach, *(each.within for each in (rule.when.after, rule.when.unless_after) if each)]
    return None if None in reaches else max(each or 0 for each in reaches)


def with_missing_history(context: RuleContext, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Make unknown the outcomes that a missing event could change.

    A breach that rests on what is there stands. One that rests on the lack of an earlier event is unknown, and so is a
    pass. Only each episode's first such pass is reported, or an endless episode would have a finding for every event.
    """
    table, rule = context.events.table, context.rule
    if MISSING_UNTIL not in table or (reach := reach_of(rule)) == 0:
        return outcomes
    until = pl.col(MISSING_UNTIL)
    is_in_doubt = until.is_not_null() if reach is None else (pl.col("start_ns") - reach <= until).fill_null(False)
    in_doubt = table["seq"].filter(table.select(is_in_doubt).to_series()).implode()
    outcomes = conform(outcomes)
    needs_earlier = not rule.declared.forbids and rule.declared.looks_ahead is None
    lacks_earlier = (pl.col("on_absence").fill_null(False) & needs_earlier) | bool(rule.when.unless_after)
    is_undone = pl.col("seq").is_in(in_doubt) & pl.col("broken") & lacks_earlier
    outcomes = outcomes.with_columns(
        broken=pl.when(is_undone).then(None).otherwise("broken"),
        unknown_reason=pl.when(is_undone).then(pl.lit("maybe_earlier")).otherwise("unknown_reason"),
    )
    failures = outcomes.filter(pl.col("broken").ne_missing(False))
    passes = _candidates(context).filter(pl.col("seq").is_in(in_doubt)).join(failures, on="seq", how="anti")
    first = passes.filter(pl.col("outcome").ne_missing("blocked")).group_by("episode_no").agg(pl.col("seq").min())
    unknown = first.select("seq", selected=True, broken=pl.lit(None, pl.Boolean), unknown_reason=pl.lit(REASON))
    return pl.concat([outcomes.join(unknown, on="seq", how="anti"), conform(unknown)])


def _candidates(context: RuleContext) -> pl.DataFrame:
    """Return the reported events that the rule would select if its look backs let it."""
    when = context.rule.when.model_copy(update={"after": None, "unless_after": None})
    regardless = replace(context, rule=context.rule.model_copy(update={"when": when}), query=Query())
    return regardless.subject_rows("episode_no", "outcome")
