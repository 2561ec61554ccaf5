"""An edit is how a pass that works row by row changes the facts, or adds an event that has no record of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from tracepolicy.events.schema import EVENT_DEFAULTS, EVENTS
from tracepolicy.sql.frames import no_values

# What an event shares with the record that it was read from.
CONTEXT = (
    *("row", "episode", "trace_id", "span_id", "parent_id", "dialect", "start_ns", "end_ns", "has_conversation"),
    *("service", "service_version", "environment", "resource", "agent", "user", "tenant", "scenario"),
)


class Edit(NamedTuple):
    """New values for some columns, and the row of the record that they are about."""

    row: int
    values: dict[str, Any]


def applied(facts: pl.DataFrame, edits: Sequence[Edit]) -> pl.DataFrame:
    """Return the frame with the edits made. Of two edits of one cell, the later wins."""
    columns = []
    for name in {name for _, values in edits for name in values}:
        given = {row: values[name] for row, values in edits if name in values}
        column = facts[name].clone() if name in facts else _blank(name, len(facts))
        columns.append(column.scatter(list(given), pl.Series(list(given.values()), dtype=column.dtype)))
    return facts.with_columns(columns)


def context_of(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `CONTEXT`, with `attributes` if the rows have them."""
    return rows.select(*CONTEXT, pl.selectors.by_name("attributes", require_all=False))


def as_events(facts: pl.DataFrame, edits: Sequence[Edit]) -> pl.DataFrame:
    """Return an event for each edit, with the edit's values and its record's ids, times and context."""
    events = context_of(facts)[pl.Series([edit.row for edit in edits], dtype=pl.Int64)]
    return applied(events, [Edit(number, edit.values) for number, edit in enumerate(edits)])


def _blank(name: str, length: int) -> pl.Series:
    if name in EVENT_DEFAULTS:
        return pl.repeat(EVENT_DEFAULTS[name], length, eager=True).alias(name)
    return no_values(length, EVENTS[name]).alias(name)
