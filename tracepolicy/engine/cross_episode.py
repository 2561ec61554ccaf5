"""This module judges rules whose groups reach across episodes, for callers that hold only some episodes at a time.

Whether such a rule selects an event is decided in the event's own episode. The selected events of a group are
then gathered from wherever they are, and judged by the same verb as any others.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.evaluation import Judgement, judge
from tracepolicy.engine.rendering import Tense
from tracepolicy.engine.verbs.limit.carried import totals_of_events
from tracepolicy.engine.verbs.limit.groups import group_by_expression
from tracepolicy.engine.verbs.limit.terms import terms
from tracepolicy.events import Events
from tracepolicy.events.coverage import judged_among
from tracepolicy.events.table import in_order
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.walk import parts
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.frames import no_values, side_by_side
from tracepolicy.sql.scalars import scalar, values
from tracepolicy.sql.sorts import of_kinds
from tracepolicy.sql.trust import with_trust
from tracepolicy.sql.truth import FALSE, as_booleans


def spans_episodes(rule: Rule) -> bool:
    """Return whether a verdict of the rule can depend on other episodes."""
    return rule.declared.grouping is not None


def within_episodes(policy: Policy) -> list[Rule]:
    """Return the rules that can be judged on each episode alone."""
    return [rule for rule in policy.rules if not spans_episodes(rule)]


def members(policy: Policy, rule: Rule, events: Events, *, prepared: bool = False) -> pl.DataFrame:
    """Return the events that take part in the rule, with `selected` and their `group`, which is null if it is unknown.

    Content that the rule does not read is left out. Raises `duckdb.Error` if the rule cannot be run.
    """
    grouping = rule.declared.grouping
    assert grouping
    per = grouping.per
    space = Workspace(with_trust(events.table, policy.trust), remembers=prepared)
    context, judged = RuleContext(rule, policy, events, space), judged_among(events.table)
    subjects, selected = context.selection(), np.full(len(events.table), FALSE)
    selected[subjects.rows.at] = subjects.truth
    takes_part = of_kinds(space, grouping.unselected_kinds) & (True if judged is None else judged.to_numpy())
    rows = space.events.only(takes_part | (selected != FALSE))
    if isinstance(per, str):
        group = rows["trace_id"]
    else:
        named = scalar(lambda query: f"({group_by_expression(replace(context, query=query), per)})::VARCHAR")
        group = values(named, rows)
    names = {name for expression in parts(rule, Expression) for name in expression.names}
    names.update(rule.declared.reads_of_others)
    unread = ["input", "output", "proposed_args", *(() if "result" in names else ("result", "result_text"))]
    unread += [] if "message" in rule.kinds else ["text"]
    nothing = no_values(len(rows), pl.String())
    kept = (name for name in events.table.columns if name not in ("attributes", "evaluations") or name in names)
    columns = [nothing.alias(name) if name in unread else rows[name] for name in kept]
    return side_by_side([*columns, as_booleans("selected", selected[rows.at]), group.alias("group")])


def totals(policy: Policy, rule: Rule, rows: pl.DataFrame) -> pl.DataFrame:
    """Return what each of these `members` adds to its group, as the fields of a `Total`."""
    assert rule.limit
    table = rows.with_columns(seq=pl.int_range(pl.len()))
    context = RuleContext(rule, policy, Events(table), Workspace(table, remembers=True), preselected=True)
    return totals_of_events(context, rule.limit, terms(context, rule.limit))


def judge_across(
    policy: Policy, rule: Rule, rows: pl.DataFrame, *, prepared: bool = False, tense: Tense = Tense.PAST
) -> Judgement:
    """Judge groups of `members`. If they have a column `reported`, only those rows get findings.

    Each group is whole, unless the rows have the columns of `CARRIED` to stand for the rest.
    """
    gathered = rows[in_order(rows)]
    table = gathered.with_columns(seq=pl.int_range(pl.len()))
    reported = table.get_column("reported", default=None)
    judged = judge(
        policy, Events(table), rules=[rule], reported=reported, prepared=prepared, preselected=True, tense=tense
    )
    found = judged.findings
    as_given = (gathered["seq"].gather(found[name]).alias(name) for name in ("seq", "related_seq"))
    return replace(judged, findings=found.with_columns(as_given))
