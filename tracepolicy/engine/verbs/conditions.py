"""This module judges `forbid` and `require`, which test an expression on the event itself."""

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.policy import phrases
from tracepolicy.policy.expressions import Expression


def forbid(context: RuleContext) -> pl.DataFrame:
    condition, unless = context.rule.forbid, context.rule.when.unless_after
    assert condition
    detail = f"though it is forbidden when {condition}"
    if condition.text == "true":
        detail = f"with no earlier {phrases.look_back(unless)}" if unless else "though it is forbidden"
    return _judge(context, condition, "", "forbidden", detail)


def require(context: RuleContext) -> pl.DataFrame:
    assert context.rule.require
    return _judge(context, context.rule.require, "NOT", "unmet", f"without meeting {context.rule.require}")


def _judge(context: RuleContext, condition: Expression, negation: str, reason: str, detail: str) -> pl.DataFrame:
    value = condition.to_sql(context.query.bind, "e").sql
    subjects = context.reported_subjects()
    found = context.run(
        f"FROM (SELECT seq, selected, {negation} {value} AS broken FROM {subjects} e) WHERE broken IS NOT false"
    )
    return found.with_columns(reason=pl.lit(reason), detail=pl.lit(detail))
