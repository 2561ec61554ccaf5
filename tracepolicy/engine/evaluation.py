"""This module runs a policy's rules, and turns what each verb found into verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import duckdb
import polars as pl

from tracepolicy.engine.context import RuleContext, RuleFailure, conform
from tracepolicy.engine.findings import to_findings
from tracepolicy.engine.messages import with_message
from tracepolicy.engine.missing_history import with_missing_history
from tracepolicy.engine.rendering import Tense
from tracepolicy.engine.untrusted import with_untrusted_approvals
from tracepolicy.engine.unverifiable import no_outcome_reason, other_language_reason, own_unknown_reason
from tracepolicy.engine.verbs import JUDGES
from tracepolicy.events import Events
from tracepolicy.events.coverage import IS_JUDGED, judged_among
from tracepolicy.model.errors import Problem
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.models import Except
from tracepolicy.policy.tools import Tool
from tracepolicy.scan.detectors import mask
from tracepolicy.sql.database import workspace
from tracepolicy.sql.prepared import prepared_workspace
from tracepolicy.sql.query import Query
from tracepolicy.sql.trust import with_trust
from tracepolicy.support.durations import SECOND

_EPOCH = date(1970, 1, 1)
_READ_FOR_VERDICTS = ["outcome", "certain", "args_state", "result_state", "has_messages", "has_time"]
_READ_FOR_VERDICTS += ["possible_effects", "possible_scopes"]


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
    `prepared` keeps the queries' plans, for a caller that runs the same rules on many small tables.
    `preselected` says that the table holds the outcome of the one rule's `when` already, in the column `selected`.
    `tense` is that of the messages.
    """
    judged, excepted, failures = [], 0, {}
    events = replace(events, table=with_trust(events.table, policy.trust))
    own, reported = events.table["kind", "tool"], judged_among(events.table, reported)
    own = own.filter(events.table[IS_JUDGED]) if IS_JUDGED in events.table else own
    present = [(kind, name, policy.tool(name or "")) for kind, name in own.unique().rows()]
    table = events.table if reported is None else events.table.hstack([reported.alias("is_reported")])
    with (prepared_workspace if prepared else workspace)(table) as space:
        for rule in policy.rules if rules is None else rules:
            if not (selectable := [row for row in present if may_select(rule, *row)]):
                continue
            space.relevant = None
            tools = [name for _, name, _ in selectable]
            context = RuleContext(
                rule, policy, events, space, tools=tools, reported=reported, preselected=preselected, tense=tense
            )
            try:
                found = with_missing_history(context, JUDGES[rule.verb](context))
                if len(found) and reported is not None:
                    # Whether an outcome is the first of its anchor turns on those that are not reported, too.
                    is_anchored = pl.col("anchor_seq").is_not_null() if "anchor_seq" in found else pl.lit(False)
                    found = found.filter(is_anchored | reported[found["seq"]])
                if found.is_empty():
                    continue
                verdicts = _verdicts(context, with_untrusted_approvals(context, with_message(context, conform(found))))
                kept = _without_exceptions(context, verdicts)
            except (RuleFailure, duckdb.Error) as error:
                failures[rule.id] = failure(rule, error)
                continue
            judged.append(_first_of_each_anchor(kept))
            if reported is not None:
                judged[-1], kept, verdicts = (
                    each.filter(reported[each["seq"]]) for each in (judged[-1], kept, verdicts)
                )
            excepted += len(verdicts) - len(kept)
    return Judgement(to_findings(judged, events.table, policy, tense), excepted, failures)


def failure(rule: Rule, error: Exception) -> Problem:
    """Return the problem of a rule that could not be run. The error may quote a value, so it is masked."""
    cause = mask(str(error).splitlines()[0])[:300]
    return Problem(f"rule {rule.id}", f"it could not be run, so it checked nothing: {cause}")


def may_select(rule: Rule, kind: str, name: str | None, tool: Tool) -> bool:
    """Return false only if the rule surely selects no such event.

    A query has a fixed cost, so such a rule is not run. This must say true wherever `sql/selectors.py` may.
    """
    when, verb = rule.when, rule.declared
    if kind not in verb.kinds and not (verb.asks_a_person and kind == "approval"):
        return False
    return name is None or when.may_take(name, tool)


def _verdicts(context: RuleContext, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Give each outcome its verdict, and drop those that have none. Every verb's verdicts are decided here."""
    rule = context.rule
    own = context.events.table[_READ_FOR_VERDICTS][outcomes["seq"]]
    selected = pl.col("selected") & pl.when("certain").then(True)
    breaks, is_blocked = selected & pl.col("broken"), pl.col("outcome").eq_missing("blocked")
    verdict = (
        pl.when(breaks)
        .then(pl.when(is_blocked).then(pl.lit("near_miss")).otherwise(pl.lit(rule.report_as)))
        .when(breaks.is_null())
        .then(pl.when(~is_blocked).then(pl.lit("unverifiable")))
        .when(selected & pl.col("close"))
        .then(pl.lit("near_miss"))
    )
    looks_back = rule.when.after or rule.when.unless_after or rule.declared.looks_back
    unknown_reason = pl.coalesce(
        "unknown_reason",
        own_unknown_reason(rule),
        other_language_reason(rule, context.events.table, outcomes),
        no_outcome_reason(rule, context.events.table, outcomes),
        pl.lit("earlier_unknown" if looks_back else "unknown_value"),
    )
    selected_by_absence = bool(rule.when.unless_after or (rule.when.after and rule.when.after.until))
    return (
        outcomes.hstack(own)
        .with_columns(verdict=verdict, unknown_reason=unknown_reason)
        .drop_nulls("verdict")
        .with_columns(
            reason=pl.when(pl.col("verdict") == "unverifiable").then("unknown_reason").otherwise("reason"),
            on_absence=pl.col("on_absence") | selected_by_absence,
            is_blocked=is_blocked,
            rule=pl.lit(rule.id),
            severity=pl.lit(rule.severity),
            shadow=rule.mode == "shadow",
            show_content=rule.declared.shows_content,
        )
        .drop(own.columns)
    )


def _first_of_each_anchor(verdicts: pl.DataFrame) -> pl.DataFrame:
    """Of the verdicts that share an anchor, keep the first on an event that ran and the first on a blocked one.

    This comes after the exceptions, so that one excepted event cannot hide the rest. What is unverifiable all stays.
    """
    if not verdicts["anchor_seq"].count():
        return verdicts
    anchored = verdicts.with_columns(anchor_seq=pl.when(pl.col("verdict") != "unverifiable").then("anchor_seq"))
    is_first = pl.col("seq") == pl.col("seq").min().over("anchor_seq", "is_blocked")
    return anchored.filter(pl.col("anchor_seq").is_null() | is_first)


def covered_by(exception: Except, query: Query) -> str:
    """Return SQL for whether the exception covers the event `e`."""
    covers = exception.where.to_sql(query.bind, "e").sql
    if exception.expires:
        covers += f" AND {_is_before_the_end_of(exception.expires)}"
    return covers


def _is_before_the_end_of(day: date) -> str:
    return f"CASE WHEN e.has_time THEN e.start_ns < {((day - _EPOCH).days + 1) * 86_400 * SECOND} END"


def _without_exceptions(context: RuleContext, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Drop the verdicts that an exception covers. A violation is unverifiable if one does unless it had expired."""
    exceptions, query = context.rule.exceptions, Query()
    if not exceptions or verdicts.is_empty():
        return verdicts
    covers = " OR ".join(covered_by(each, query) for each in exceptions)
    dated = " OR ".join(each.where.to_sql(query.bind, "e").sql for each in exceptions if each.expires) or "false"
    context.space.load("found", verdicts.select("seq"))
    covered = context.space.run(
        query,
        f"""
        SELECT seq, ({covers}) IS true AS is_sure FROM events e SEMI JOIN found USING (seq)
        WHERE is_sure OR (NOT e.has_time AND ({dated}))
        """,
    )
    kept = verdicts.join(covered.filter(covered["is_sure"]), on="seq", how="anti")
    if covered["is_sure"].all():
        return kept
    is_unsure = pl.col("seq").is_in(covered["seq"].implode()) & (pl.col("verdict") == "violation")
    return kept.with_columns(
        verdict=pl.when(is_unsure).then(pl.lit("unverifiable")).otherwise("verdict"),
        reason=pl.when(is_unsure).then(pl.lit("no_times")).otherwise("reason"),
    )
