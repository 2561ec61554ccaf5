"""What the few steps that work row by row make of records: new values for one, or a further event on it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from tracepolicy.events.table import DEFAULTS, SCHEMA
from tracepolicy.sql.frames import no_values

# What an event shares with the record that it was read from.
CONTEXT = (
    *("row", "episode", "trace_id", "span_id", "parent_id", "dialect", "start_ns", "end_ns", "has_conversation"),
    *("service", "service_version", "environment", "resource", "agent", "user", "tenant", "scenario"),
)


class Edit(NamedTuple):
    row: int
    values: dict[str, Any]


def applied(facts: pl.DataFrame, edits: Sequence[Edit]) -> pl.DataFrame:
    """The last edit of a row's field wins."""
    columns = []
    for name in {name for _, values in edits for name in values}:
        given = {row: values[name] for row, values in edits if name in values}
        column = facts[name].clone() if name in facts else _blank(name, len(facts))
        columns.append(column.scatter(list(given), pl.Series(list(given.values()), dtype=column.dtype)))
    return facts.with_columns(columns)


def further_events(facts: pl.DataFrame, edits: Sequence[Edit]) -> pl.DataFrame:
    """One for each edit, with its values and its record's context."""
    context = facts.select(*CONTEXT, pl.selectors.by_name("attributes", require_all=False))
    events = context[pl.Series([edit.row for edit in edits], dtype=pl.Int64)]
    return applied(events, [Edit(number, edit.values) for number, edit in enumerate(edits)])


def _blank(name: str, length: int) -> pl.Series:
    if name in DEFAULTS:
        return pl.repeat(DEFAULTS[name], length, eager=True).alias(name)
    return no_values(length, SCHEMA.get(name, pl.String())).alias(name)
