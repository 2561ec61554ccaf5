"""This module runs a policy's rules, and turns what each verb found into verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import duckdb
import numpy as np
import polars as pl

from tracepolicy.engine.context import NO_OUTCOMES, RuleContext, RuleFailure, conform, marked
from tracepolicy.engine.exceptions import excepted
from tracepolicy.engine.findings import to_findings
from tracepolicy.engine.messages import with_message
from tracepolicy.engine.missing_history import with_missing_history
from tracepolicy.engine.rendering import Tense
from tracepolicy.engine.untrusted import with_untrusted_approvals
from tracepolicy.engine.verbs import JUDGES
from tracepolicy.engine.verdicts import RuleOutcomes, verdicts_of
from tracepolicy.events import Events
from tracepolicy.events.coverage import judged_among
from tracepolicy.model.errors import Problem
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.tools import Tool
from tracepolicy.scan.detectors import mask
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.sorts import sorts_of
from tracepolicy.sql.trust import with_trust
from tracepolicy.support.identity_cache import identity_cache


@dataclass(frozen=True)
class Judgement:
    """The result of judging one table of events."""

    findings: pl.DataFrame  # worst first
    excepted: int  # how many findings the rules' exceptions removed
    failures: dict[str, Problem]  # the rules that could not be run


def judge(
    policy: Policy,
    events: Events,
    *,
    rules: Sequence[Rule] | None = None,
    reported: pl.Series | None = None,
    prepared: bool = False,
    preselected: bool = False,
    tense: Tense = Tense.PAST,
) -> Judgement:
    """Judge the events by the policy's rules. The result depends on nothing but the arguments.

    `rules` are the only ones to run, and `reported` marks the only events whose findings are wanted.
    `prepared` keeps the values of costly expressions, for a caller that judges much the same events again.
    `preselected` says that the table holds the outcome of the one rule's `when` already, in the column `selected`.
    `tense` is that of the messages.
    """
    found, failures = [], {}
    events = replace(events, table=with_trust(events.table, policy.trust))
    reported = judged_among(events.table, reported)
    space = Workspace(events.table, remembers=prepared)
    sorts = sorts_of(space)
    wanted = sorts.numbers if reported is None else sorts.numbers[marked(space, reported).at]
    names = {sorts.described[number][:2] for number in np.bincount(wanted).nonzero()[0]}
    present = [(kind, name, policy.tool(name or "")) for kind, name in names]
    for rule in policy.rules if rules is None else rules:
        if not any(may_select(rule, *row) for row in present):
            continue
        context = RuleContext(rule, policy, events, space, reported=reported, preselected=preselected, tense=tense)
        try:
            if len(outcomes := _outcomes(context)):
                found.append(RuleOutcomes(rule, outcomes, excepted(context, outcomes["seq"])))
        except (RuleFailure, duckdb.Error) as error:
            failures[rule.id] = failure(rule, error)
    verdicts, removed = verdicts_of(found, space.events, reported)
    return Judgement(to_findings(verdicts, events.table, policy, tense), removed, failures)


def _outcomes(context: RuleContext) -> pl.DataFrame:
    """Run one rule's verb, unless there is nothing for it to judge."""
    rule, reported = context.rule, context.reported
    has_work = context.reported_selection() or (
        _takes_denials(rule) and (context.space.events["decision"] == "denied").any()
    )
    found = with_missing_history(context, JUDGES[rule.verb](context) if has_work else NO_OUTCOMES)
    if len(found) and reported is not None:
        is_wanted = reported[found["seq"].cast(pl.UInt32)]
        if "anchor_seq" in found and is_wanted.any():
            # Whether an outcome is the first of its anchor turns on those that are not reported, too.
            is_wanted |= found["anchor_seq"].is_not_null()
        found = found if is_wanted.all() else found[is_wanted.arg_true()]
    return with_untrusted_approvals(context, with_message(context, conform(found))) if len(found) else found


def failure(rule: Rule, error: Exception) -> Problem:
    """Return the problem of a rule that could not be run. The error may quote a value, so it is masked."""
    cause = mask(str(error).splitlines()[0])[:300]
    return Problem(f"rule {rule.id}", f"it could not be run, so it checked nothing: {cause}")


def may_select(rule: Rule, kind: str, name: str | None, tool: Tool) -> bool:
    """Return false only if the rule surely selects no such event.

    Such a rule is not run. This must say true wherever `sql/selectors.py` may.
    """
    if kind not in _kinds(rule) and not (_takes_denials(rule) and kind == "approval"):
        return False
    return name is None or rule.when.may_take(name, tool)


@identity_cache
def _kinds(rule: Rule) -> tuple[str, ...]:
    return rule.kinds


@identity_cache
def _takes_denials(rule: Rule) -> bool:
    return rule.declared.asks_a_person
