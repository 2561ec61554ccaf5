"""This module gives the verdict of `limit`, from running counts, totals and durations.

Each measure returns what it `Measured` in the groups that may come near the limit, or None if there are none.
"""

from decimal import Decimal

import numpy as np
import polars as pl

from tracepolicy.engine.arguments import argument_codes
from tracepolicy.engine.arrays import NEVER, codes, combined, flags, least_in_group, nullable
from tracepolicy.engine.columns import of_outcomes, tool_codes
from tracepolicy.engine.context import NO_OUTCOMES, RuleContext, conform
from tracepolicy.engine.verbs.limit.carried import with_unknown_past_limit
from tracepolicy.engine.verbs.limit.durations import duration
from tracepolicy.engine.verbs.limit.groups import DOUBTS, EXACT, NO_DOUBT, Measured, bounds, lacks_times, named_groups
from tracepolicy.engine.verbs.limit.runs import runs
from tracepolicy.engine.verbs.limit.totals import distinct, total
from tracepolicy.policy.verbs.limit import STARTS_THE_CLOCK, Limit
from tracepolicy.sql.frames import repeated, side_by_side, with_series
from tracepolicy.sql.rows import Numbers, as_index
from tracepolicy.sql.sorts import of_kinds
from tracepolicy.sql.truth import FALSE, TRUE, UNKNOWN, as_booleans
from tracepolicy.support.durations import format_duration

_MEASURES = {"duration": duration, "retries": runs, "repeats": runs, "count": distinct}
_REASONS, _DOUBTS = pl.Series("reason", ["close", "exceeded"]), pl.Series("unknown_reason", DOUBTS)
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
    found = with_unknown_past_limit(context, _outcomes(context, spec))
    if spec.report == "each" or not found["broken"].any():
        return found
    return with_series(found, anchor_seq=_anchors(context, spec, found))


def _measure(context: RuleContext, spec: Limit) -> Measured | None:
    return _MEASURES.get(spec.of.name, total)(context, spec)


def _anchors(context: RuleContext, spec: Limit, found: pl.DataFrame) -> pl.Series:
    """Return for each broken outcome the first subject that is counted together with it in its episode."""
    rows, is_broken = context.selection().rows, flags(found["broken"])
    # Events that were gathered from several tables have only the name of their episode in common.
    episode = codes(rows["episode"]) if context.preselected else rows.numbers("episode_no")
    broken = found["seq"].to_numpy()[is_broken]
    rows, episode = rows.only(kept := np.isin(episode, episode[rows.at.searchsorted(broken)])), episode[kept]
    together = [episode, named_groups(context, spec, rows)]
    if spec.compares_arguments:
        together += [tool_codes(context.space)[rows.at], argument_codes(spec.match, rows)]
    anchors = np.full(len(found), -1)
    anchors[is_broken] = least_in_group(combined(*together), rows.at)[rows.at.searchsorted(broken)]
    return nullable(anchors)


def _outcomes(context: RuleContext, spec: Limit) -> pl.DataFrame:
    found = _judge(context, spec)
    if not lacks_times(context, spec):
        return found
    # Each event without a time was measured alone, which gives the least that the value can be.
    unsure = _may_exceed(context, spec)
    found = conform(found)
    is_settled = found["broken"].ne_missing(False)
    unsure = conform(unsure.join(found.filter(is_settled), on="seq", how="anti"))
    return pl.concat([found.join(unsure, on="seq", how="anti"), unsure])


def grounds_of_limit(context: RuleContext) -> pl.DataFrame:
    """Return the value at each subject."""
    spec, rows = context.rule.declared.settings, context.reported_selection().rows
    values = np.zeros(len(context.space.events), object)
    if measured := measure_all(context, spec):
        is_wanted = measured.members.is_wanted
        values[measured.members.rows.at[is_wanted]] = measured.value[is_wanted]
    reached = _in_words(spec, values[rows.at], measured.unit if measured else 1)
    at_least = "at least " * (spec.per != "episode" or lacks_times(context, spec))
    ending = f", and the limit is {spec.max_in_words} {spec.group_in_words}"
    if spec.report == "first":
        ending += "; only the first event over it is reported"
    texts = [f"{spec.of.in_words} came to {at_least}{each}{_with_options(spec)}{ending}" for each in reached]
    return pl.DataFrame([rows["seq"], pl.Series("text", texts, pl.String)])


def _with_options(spec: Limit) -> str:
    """Return the words that follow a value, and say what the limit's options made of it."""
    return " without progress" if spec.progress else "" if spec.count_waiting else " (waits for a person aside)"


def measure_all(context: RuleContext, spec: Limit) -> Measured | None:
    """Measure every group. With a maximum of 0, none is passed over as being far below it."""
    return _measure(context, spec.model_copy(update={"max": Decimal(0)}))


def _may_exceed(context: RuleContext, spec: Limit) -> pl.DataFrame:
    """Return as unknown the subjects that would be over the limit, if unknown times were at their worst."""
    space, chosen, is_duration = context.space, context.selection(), spec.of.name == "duration"
    ran, selected = ~of_outcomes(space, "blocked"), np.zeros(len(space.events), np.int8)
    selected[chosen.rows.at] = chosen.truth
    takes_part = of_kinds(space, STARTS_THE_CLOCK if is_duration else ()) & ran
    rows = space.events.only((takes_part | (selected != FALSE)).nonzero()[0])
    group, has_time = named_groups(context, spec, rows), rows.numbers("has_time")
    is_unsure = (selected != FALSE)[rows.at] & ran[rows.at] & (least_in_group(group, has_time.astype(np.int64)) == 0)
    if not is_duration:
        at_worst = _judge(context, spec.model_copy(update={"window": None, "warn_at": None}))
        is_unsure &= np.isin(rows.at, at_worst["seq"].to_numpy())
    else:
        is_unsure &= rows.at > least_in_group(group, np.where(takes_part[rows.at], rows.at, NEVER))
        # The same would be said of every call, so an episode gets one finding. An exception might hide that one.
        if not context.rule.exceptions:
            together = combined(codes(rows["episode"]), group)
            is_unsure &= has_time | (rows.at == least_in_group(together, np.where(is_unsure, rows.at, NEVER)))
    rows = rows.only(is_unsure)
    reason = repeated("no_times", len(rows)).alias("unknown_reason")
    return side_by_side([rows["seq"], as_booleans("selected", selected[rows.at]), reason])


def _judge(context: RuleContext, spec: Limit) -> pl.DataFrame:
    if (measured := _measure(context, spec)) is None:
        return NO_OUTCOMES
    members, value, before, at_most, unit = measured
    most, warning = bounds(spec, unit)
    is_over, is_within = value > most, (members.doubt == NO_DOUBT) & (at_most <= most)
    first = unit * (spec.of.name in ("calls", "repeats", "count"))  # the first of a count is never a near miss
    is_close = (before < warning) & (value >= warning) & (value > first) & bool(spec.warn_at)
    if not len(kept := (members.is_wanted & (is_over | ~is_within | is_close)).nonzero()[0]):
        return NO_OUTCOMES
    is_over, side = is_over[kept], as_index(is_over[kept])
    starts, ends = _LABELS.get(spec.of.name, (f"and {context.tense.choose('took', 'take')} {spec.of.in_words} to ", ""))
    ends += f"{_with_options(spec)}, "
    of_limit = f" the limit of {spec.max_in_words} {spec.group_in_words}"
    endings = pl.Series([f"{ends}close to{of_limit}", f"{ends}over{of_limit}"])[side]
    return side_by_side(
        [
            members.rows.only(kept)["seq"],
            as_booleans("selected", members.selected[kept]),
            as_booleans("broken", np.where(is_over, TRUE, np.where(is_within[kept], FALSE, UNKNOWN))),
            pl.Series("close", is_close[kept]),
            _REASONS[side],
            _DOUBTS[as_index(members.doubt[kept])],
            (pl.Series([starts]) + _in_words(spec, value[kept], unit) + endings).alias("detail"),
        ]
    )


def _in_words(spec: Limit, values: Numbers, unit: int) -> pl.Series:
    if spec.of.name == "duration":
        return pl.Series(list(map(format_duration, values.tolist())), dtype=pl.String)
    if unit == 1 and values.dtype != object:
        return pl.Series(values).cast(pl.String)
    return pl.Series([f"{EXACT.divide(each, unit).normalize(EXACT):f}" for each in values.tolist()], dtype=pl.String)
