"""`forbid` and `require`: an expression on the event itself."""

import polars as pl

from tracepolicy.engine.context import Trial
from tracepolicy.policy import english
from tracepolicy.policy.expressions import Expression


def forbid(trial: Trial) -> pl.DataFrame:
    condition, unless = trial.rule.forbid, trial.rule.when.unless_after
    assert condition
    detail = f"though it is forbidden when {condition}"
    if condition.text == "true":
        detail = f"with no earlier {english.look_back(unless)}" if unless else "though it is forbidden"
    return _judge(trial, condition, "", "forbidden", detail)


def require(trial: Trial) -> pl.DataFrame:
    assert trial.rule.require
    return _judge(trial, trial.rule.require, "NOT", "unmet", f"without meeting {trial.rule.require}")


def _judge(trial: Trial, condition: Expression, negation: str, reason: str, detail: str) -> pl.DataFrame:
    value = condition.to_sql(trial.query.bind, "e").sql
    subjects = trial.reported_subjects()
    found = trial.run(
        f"FROM (SELECT seq, selected, {negation} {value} AS broken FROM {subjects} e) WHERE broken IS NOT false"
    )
    return found.with_columns(reason=pl.lit(reason), detail=pl.lit(detail))
