"""This module gives the verdict of `limit`, from running counts, totals and durations that it computes in SQL.

Each measure ends in a step with `seq`, `selected`, `unknown_reason`, the `value`, the value `before` this event,
and the value `at_most`, which also counts the events whose selection is unknown.
"""

from dataclasses import replace
from decimal import Decimal

import polars as pl

from tracepolicy.engine.arguments import arguments_key
from tracepolicy.engine.context import RuleContext, conform
from tracepolicy.engine.verbs.limit.carried import with_unknown_past_limit
from tracepolicy.engine.verbs.limit.durations import duration
from tracepolicy.engine.verbs.limit.groups import (
    lacks_times,
    named_group,
)
from tracepolicy.engine.verbs.limit.runs import runs
from tracepolicy.engine.verbs.limit.totals import distinct, total
from tracepolicy.policy.expressions.macros import NUMBER
from tracepolicy.policy.verbs.limit import STARTS_THE_CLOCK, Limit
from tracepolicy.sql.query import Query
from tracepolicy.support.durations import format_duration

# The words before and after the value that a measure has reached.
_LABELS = {
    "calls": ("as call ", ""),
    "retries": ("as retry ", ""),
    "repeats": ("as identical call ", ""),
    "duration": ("", " after the start"),
}


def limit(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.limit
    assert spec
    # Progress and waits only lower a value, and are costly to find. Most tables are far below the limit without them.
    found = _outcomes(context, spec.model_copy(update={"progress": None, "count_waiting": True}))
    if len(found) and (spec.progress or not spec.count_waiting):
        found = _outcomes(replace(context, query=Query()), spec)
    found = with_unknown_past_limit(context, found)
    if spec.report == "each" or not found["broken"].any():
        return found
    anchors = _anchors(replace(context, query=Query()), spec)
    found = found.drop("anchor_seq", strict=False).join(anchors, on="seq", how="left")
    return found.with_columns(anchor_seq=pl.when("broken").then("anchor_seq"))


def _anchors(context: RuleContext, spec: Limit) -> pl.DataFrame:
    """Return for each subject the first one that is counted together with it in its episode."""
    run = f", e.tool, {arguments_key(context.query, spec.match, 'e')}" if spec.compares_arguments else ""
    together = f"PARTITION BY e.episode, {named_group(context, spec)}{run}"
    return context.run(f"SELECT e.seq, min(e.seq) OVER ({together}) AS anchor_seq FROM {context.subjects()} e")


def _outcomes(context: RuleContext, spec: Limit) -> pl.DataFrame:
    found = _judge(context, spec)
    if not lacks_times(context, spec):
        return found
    # Each event without a time was measured alone, which gives the least that the value can be.
    unsure = _may_exceed(replace(context, query=Query()), spec)
    found = conform(found)
    is_settled = found["broken"].ne_missing(False)
    unsure = conform(unsure.join(found.filter(is_settled), on="seq", how="anti"))
    return pl.concat([found.join(unsure, on="seq", how="anti"), unsure])


def grounds_of_limit(context: RuleContext) -> pl.DataFrame:
    """Return the value at each subject."""
    spec = context.rule.declared.settings
    # With a maximum of 0, no group is passed over as being far below it.
    measured = measure(context, spec.model_copy(update={"max": Decimal(0)}))
    found = context.run(
        f"""
        SELECT seq, number_text(coalesce(m.value, 0)) AS reached
        FROM {context.reported_subjects()} LEFT JOIN {measured} m USING (seq)
        """
    )
    reached = [format_duration(int(each)) if spec.of.name == "duration" else each for each in found["reached"]]
    at_least = "at least " * (spec.per != "episode" or lacks_times(context, spec))
    ending = f", and the limit is {spec.max_in_words} {spec.group_in_words}"
    if spec.report == "first":
        ending += "; only the first event over it is reported"
    texts = [f"{spec.of.in_words} came to {at_least}{each}{_with_options(spec)}{ending}" for each in reached]
    return found.with_columns(text=pl.Series(texts, dtype=pl.String))


def _with_options(spec: Limit) -> str:
    """Return the words that follow a value, and say what the limit's options made of it."""
    return " without progress" if spec.progress else "" if spec.count_waiting else " (waits for a person aside)"


def _may_exceed(context: RuleContext, spec: Limit) -> pl.DataFrame:
    """Return as unknown the subjects that would be over the limit, if unknown times were at their worst."""
    query, is_duration = context.query, spec.of.name == "duration"
    takes_part = f"e.kind IN {STARTS_THE_CLOCK} AND e.outcome != 'blocked'" if is_duration else "false"
    rows = query.step(
        "in_groups",
        f"""
        SELECT e.seq, e.episode, e.has_time, e.outcome, s.seq IS NOT NULL AS is_subject, s.selected,
               {named_group(context, spec)} AS grp, bool_and(e.has_time) OVER (PARTITION BY grp) AS is_timed,
               min(CASE WHEN {takes_part} THEN e.seq END) OVER (PARTITION BY grp) AS first_seq
        FROM events e LEFT JOIN {context.subjects()} s ON s.seq = e.seq WHERE s.seq IS NOT NULL OR {takes_part}
        """,
    )
    unsure = f"""
        SELECT seq, selected, 'no_times' AS unknown_reason FROM {rows}
        WHERE is_subject AND NOT is_timed AND outcome IS DISTINCT FROM 'blocked'
        """
    if is_duration:
        # The same would be said of every call, so an episode gets one finding. An exception might hide that one.
        once = "" if context.rule.exceptions else "QUALIFY has_time OR seq = min(seq) OVER (PARTITION BY episode, grp)"
        return context.run(f"{unsure} AND seq > first_seq {once}")
    found = context.run(unsure)
    at_worst = _judge(replace(context, query=Query()), spec.model_copy(update={"window": None, "warn_at": None}))
    return found.join(at_worst, on="seq", how="semi")


def measure(context: RuleContext, spec: Limit) -> str:
    """Add the steps that measure the limit's groups, and return the name of the last."""
    measures = {"duration": duration, "retries": runs, "repeats": runs, "count": distinct}
    return measures.get(spec.of.name, total)(context, spec)


def _judge(context: RuleContext, spec: Limit) -> pl.DataFrame:
    name, bind, measured = spec.of.name, context.query.bind, measure(context, spec)
    most, close = f"{bind(f'{spec.max:f}')}::{NUMBER}", "false"
    if spec.warn_at:
        warning = f"{bind(f'{spec.max * spec.warn_at:f}')}::{NUMBER}"
        close = f"before < {warning} AND value >= {warning} AND value > {int(name in ('calls', 'repeats', 'count'))}"
    found = context.run(
        f"""
        SELECT seq, selected, unknown_reason, number_text(value) AS reached, {close} AS close,
               CASE WHEN value > {most} THEN true
                    WHEN unknown_reason IS NULL AND at_most <= {most} THEN false END AS broken
        FROM {measured} WHERE broken IS NOT false OR close
        """
    )
    if found.is_empty():
        return found
    reached = pl.col("reached")
    if name == "duration":
        reached = pl.lit(pl.Series([format_duration(int(each)) for each in found["reached"]], dtype=pl.String))
    before, after = _LABELS.get(name, (f"and {context.tense.choose('took', 'take')} {spec.of.in_words} to ", ""))
    after += _with_options(spec)
    side = pl.when("broken").then(pl.lit("over")).otherwise(pl.lit("close to"))
    ending = f" the limit of {spec.max_in_words} {spec.group_in_words}"
    return found.with_columns(
        reason=pl.when("broken").then(pl.lit("exceeded")).otherwise(pl.lit("close")),
        detail=pl.concat_str(pl.lit(before), reached, pl.lit(after + ", "), side, pl.lit(ending)),
        unknown_reason=pl.col("unknown_reason").replace("term", None),
    )
