"""This module judges `forbid` and `require`, which test an expression on the event itself."""

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.policy import Rule, phrases
from tracepolicy.policy.expressions import Expression


def forbid(context: RuleContext) -> pl.DataFrame:
    condition, unless = context.rule.forbid, context.rule.when.unless_after
    assert condition
    detail = f"though it is forbidden when {condition}" if condition.is_quoted else _against(context.rule)
    if condition.text == "true":
        detail = f"with no earlier {phrases.look_back(unless)}" if unless else "though it is forbidden"
    return _judge(context, condition, "", "forbidden", detail)


def require(context: RuleContext) -> pl.DataFrame:
    condition = context.rule.require
    assert condition
    detail = f"without meeting {condition}" if condition.is_quoted else _against(context.rule)
    return _judge(context, condition, "NOT", "unmet", detail)


def _against(rule: Rule) -> str:
    said = " ".join((rule.description or rule.id).split()).removesuffix(".")
    return f'against the rule "{said}"'


def _judge(context: RuleContext, condition: Expression, negation: str, reason: str, detail: str) -> pl.DataFrame:
    value = condition.to_sql(context.query.bind, "e").sql
    subjects = context.reported_subjects()
    found = context.run(
        f"FROM (SELECT seq, selected, {negation} {value} AS broken FROM {subjects} e) WHERE broken IS NOT false"
    )
    return found.with_columns(reason=pl.lit(reason), detail=pl.lit(detail))
