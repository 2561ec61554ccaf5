"""This module finds each call's entry in the inventory, for the verbs that read its destinations."""

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.policy import Policy
from tracepolicy.policy.tools import Tool


def calls_with_entries(context: RuleContext, *columns: str) -> tuple[pl.DataFrame, dict[str, Tool]]:
    """Return the subjects with their arguments, these columns and an `entry`, and the entries by that key."""
    calls = context.subject_rows("tool", "variant", "args", "args_state", "args_text", *columns)
    return with_entries(calls, context.policy)


def with_entries(calls: pl.DataFrame, policy: Policy) -> tuple[pl.DataFrame, dict[str, Tool]]:
    """Return the calls with an `entry`, and the entries by that key.

    Where it is unknown which of its arguments are a call's destinations, its arguments count as unknown.
    """
    entry = pl.col("tool").fill_null("")
    if calls["variant"].n_unique() > 1:
        entry = pl.format("{} {}", pl.col("variant").fill_null(-1), entry)
    calls = calls.with_columns(entry=entry)
    entries, unreadable = {}, []
    for key, name, variant in calls["entry", "tool", "variant"].unique().iter_rows():
        tool = policy.tool(name or "")
        entries[key] = tool.forms[variant or 0]
        if variant is None and any(form.destinations != tool.destinations for form in tool.forms):
            entries[key] = tool.with_every_destination
            unreadable.append(key)
    if unreadable:
        calls = calls.with_columns(pl.when(~pl.col("entry").is_in(unreadable)).then(pl.col("args", "args_text")))
    return calls, entries
