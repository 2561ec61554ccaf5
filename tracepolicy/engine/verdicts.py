"""This module turns the outcomes of all the rules into verdicts. Every verb's verdicts are decided here."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from tracepolicy.engine.unverifiable import unknown_reasons
from tracepolicy.policy import Rule
from tracepolicy.policy.evaluations import rests_on_evaluation
from tracepolicy.sql.frames import one
from tracepolicy.sql.rows import Numbers, Rows, as_index
from tracepolicy.sql.truth import TRUE, UNKNOWN, as_booleans, as_truth, true_or_unknown

_NONE, _VIOLATION, _UNVERIFIABLE, _NEAR_MISS = range(4)
_VERDICTS = pl.Series("verdict", [None, "violation", "unverifiable", "near_miss"])


class RuleOutcomes(NamedTuple):
    """What one rule found."""

    rule: Rule
    outcomes: pl.DataFrame  # with every column of `OUTCOMES`
    excepted: Numbers  # for each, the truth of whether an exception covers it


def verdicts_of(
    found: Sequence[RuleOutcomes], events: Rows, reported: pl.Series | None
) -> tuple[list[pl.DataFrame], int]:
    """Return the reported outcomes that have a verdict, as `to_findings` takes them, and how many were excepted."""
    if not found:
        return [], 0
    rules = [each.rule for each in found]
    outcomes = Rows(reduce(pl.DataFrame.vstack, (each.outcomes for each in found)).rechunk())
    of_rule = np.repeat(np.arange(len(found)), [len(each.outcomes) for each in found])
    own = events.only(outcomes.numbers("seq"))
    is_blocked = as_truth(own["outcome"] == one("blocked")) == TRUE
    if_broken = np.array([_VIOLATION if rule.report_as == "violation" else _NEAR_MISS for rule in rules])
    verdict = _verdicts(outcomes, own, is_blocked, if_broken[of_rule])

    excepted = np.concatenate([each.excepted for each in found])
    is_reported = np.ones(len(own), bool) if reported is None else as_truth(reported[as_index(own.at)]) == TRUE
    removed = np.count_nonzero((excepted == TRUE) & (verdict != _NONE) & is_reported)
    verdict[excepted == TRUE] = _NONE
    may_have_expired = (excepted == UNKNOWN) & (verdict == _VIOLATION)
    reason = _reasons(outcomes, verdict == _UNVERIFIABLE, rules, of_rule, events)
    if may_have_expired.any():
        verdict[may_have_expired], reason = _UNVERIFIABLE, reason.scatter(may_have_expired.nonzero()[0], "no_times")
    anchor = outcomes["anchor_seq"]
    if anchor.null_count() < len(anchor):
        anchor = anchor.set(pl.Series((verdict == _UNVERIFIABLE) | (verdict == _NONE)), None)
        verdict[_after_the_first(anchor, own.at, of_rule, is_blocked)] = _NONE

    by_absence = np.array([_selects_by_absence(rule) for rule in rules])[of_rule]
    on_absence = as_booleans("on_absence", np.where(by_absence, TRUE, as_truth(outcomes["on_absence"])))
    added = [reason, anchor, on_absence, _VERDICTS[as_index(verdict)], pl.Series("is_blocked", is_blocked)]
    places = as_index(of_rule)
    added += [column[places] for column in _about(rules)]
    columns = {column.name: column for column in (*outcomes.table.get_columns(), *added)}
    verdicts, is_kept = pl.DataFrame(list(columns.values())), (verdict != _NONE) & is_reported
    return [verdicts if is_kept.all() else verdicts[as_index(is_kept.nonzero()[0])]], int(removed)


def _verdicts(outcomes: Rows, own: Rows, is_blocked: Numbers, if_broken: Numbers) -> Numbers:
    selected = np.minimum(as_truth(outcomes["selected"]), true_or_unknown(own.numbers("certain")))
    breaks = np.minimum(selected, as_truth(outcomes["broken"]))
    is_close = (selected == TRUE) & (as_truth(outcomes["close"]) == TRUE)
    verdict = np.where(is_close, _NEAR_MISS, _NONE)
    verdict = np.where(breaks == UNKNOWN, np.where(is_blocked, _NONE, _UNVERIFIABLE), verdict)
    return np.where(breaks == TRUE, np.where(is_blocked, _NEAR_MISS, if_broken), verdict)


def _reasons(outcomes: Rows, is_unknown: Numbers, rules: Sequence[Rule], of_rule: Numbers, events: Rows) -> pl.Series:
    """Return each outcome's reason, which for an unverifiable one says what is unknown."""
    if not is_unknown.any():
        return outcomes["reason"]
    given = outcomes["unknown_reason"]
    reason = given.zip_with(pl.Series(is_unknown), outcomes["reason"]).alias("reason")
    if len(places := (is_unknown & given.is_null().to_numpy()).nonzero()[0]):
        of_each = np.split(places, np.diff(of_rule[places]).nonzero()[0] + 1)
        columns = ("seq", "selected", "broken", "related_seq")
        why = [unknown_reasons(rules[of_rule[own[0]]], events, outcomes.only(own).frame(columns)) for own in of_each]
        reason = reason.scatter(places, pl.concat(why))
    return reason


def _after_the_first(anchor: pl.Series, seqs: Numbers, of_rule: Numbers, is_blocked: Numbers) -> Numbers:
    """Return the places of the verdicts that follow one with the same anchor. Blocked events are counted apart.

    This comes after the exceptions, so that one excepted event cannot hide the rest.
    """
    places = anchor.is_not_null().to_numpy().nonzero()[0]
    groups = np.array([of_rule[places], anchor.drop_nulls().to_numpy(), is_blocked[places]])
    order = np.lexsort([seqs[places], *groups])
    return places[order][1:][~np.diff(groups[:, order]).any(axis=0)]


def _selects_by_absence(rule: Rule) -> bool:
    return bool(rule.when.unless_after or (rule.when.after and rule.when.after.until))


def _about(rules: Sequence[Rule]) -> list[pl.Series]:
    return [
        pl.Series("rule", [rule.id for rule in rules], pl.String),
        pl.Series("severity", [rule.severity for rule in rules], pl.String),
        pl.Series("shadow", [rule.mode == "shadow" for rule in rules], pl.Boolean),
        pl.Series("evaluated", list(map(rests_on_evaluation, rules)), pl.Boolean),
        pl.Series("show_content", [rule.declared.shows_content for rule in rules], pl.Boolean),
    ]
