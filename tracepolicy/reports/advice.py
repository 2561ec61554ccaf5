"""This module says what to do about a finding. A rule's runbook is written for its violations, and suits no other."""

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.gaps import with_remedies

FALSE_ALARM = "It was marked as a false alarm. A rollback that it caused stands: undo it, and run `targets reset`."
_UNVERIFIABLE = "It is not known whether the rule was broken. To make it checkable: {}."
_BLOCKED = "The call did not run, so there is nothing to undo. Find out why the agent tried it."
_REFUSED = "A person refused the call, so there is nothing to undo. Find out why the agent asked for it."
_CLOSE = "The limit was not passed, so there is nothing to undo. Check whether the agent or the limit should change."


def with_advice(findings: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """Return the findings with `advice`, which is null for those that their rule's runbook is for.

    Those are the violations, and what a rule with `report_as: near_miss` reports in their place.
    """
    advice = (
        pl.when(pl.col("id").is_in(audit.false_alarms))
        .then(pl.lit(FALSE_ALARM))
        .when(pl.col("verdict") == "unverifiable")
        .then(pl.format(_UNVERIFIABLE, "remedy"))
        .when(pl.col("verdict") == "violation")
        .then(None)
        .when(pl.col("outcome") == "blocked")
        .then(pl.lit(_BLOCKED))
        .when(pl.col("kind") == "approval", pl.col("reason") == "denied")
        .then(pl.lit(_REFUSED))
        .when(pl.col("reason") == "close")
        .then(pl.lit(_CLOSE))
    )
    return with_remedies(findings, audit.account).with_columns(advice=advice).drop("remedy")
