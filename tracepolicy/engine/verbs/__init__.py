"""A file for each verb. Each judges one rule, and returns rows of `trial.OUTCOMES`."""

from collections.abc import Callable

import polars as pl

from tracepolicy.engine.trial import Trial
from tracepolicy.engine.verbs import (
    approval,
    conditions,
    conformance,
    content,
    destinations,
    flow,
    limit,
    raw_sql,
    sequences,
)

JUDGES: dict[str, Callable[[Trial], pl.DataFrame]] = {
    "forbid": conditions.forbid,
    "require": conditions.require,
    "require_approval": approval.judge,
    "limit": limit.judge,
    "allow_destinations": destinations.judge,
    "require_before": sequences.require_before,
    "forbid_after": sequences.forbid_after,
    "require_after": sequences.require_after,
    "forbid_flow": flow.judge,
    "forbid_content": content.judge,
    "require_conformance": conformance.judge,
    "sql": raw_sql.judge,
}
