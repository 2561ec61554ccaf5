"""This module defines the table of counts that an account is made from."""

from collections.abc import Iterable
from typing import Literal

import polars as pl

from tracepolicy.sql.frames import with_schema

# What a row counts, and the columns that say of what.
Measure = Literal[
    "records",  # spans and log records that were read: `source`
    "calls",  # calls that were understood: `source`
    "suspects",  # `source`, `tool`, the record's `name`, and as `detail` a signal for it; a proposal has no `detail`
    "tools",  # events of a `tool`
    "labels",  # events that have the label `name`, such as `agent`
    "captured",  # events of a `service` and the dialect `detail` whose content `name`, such as `args`, is known
    "selected",  # events that a `rule` selects or may select
    "episodes",  # episodes that a `rule` applies to: see `selections.py`
    "outdated",  # stored traces with a finding of a `rule`, whose counts are of an earlier form of that rule
    "examined",  # events in which a `rule` looked for a `name`
    "present",  # those of them, of a `tool`, that have it
    "near",  # those that lack it, and whose closest name is `detail`
    "renamed",  # those that lack it and have `detail`, which is all but the same name
    "renamed_failed",  # the same for calls that failed, perhaps because the model got the name wrong
    "together",  # those that have both it and `detail`, which shows the two to be different things
    "undefined",  # those that lack it, as the definition of their `tool` does
]
KEYS = ("measure", "source", "service", "version", "rule", "tool", "name", "detail")
# `example` is the trace id and the span id of one of the things counted.
# For `selected` by source it is the episode, since a store can count `episodes` only once it has all their traces.
COUNTS = pl.Schema({**dict.fromkeys((*KEYS, "example"), pl.String()), "count": pl.Int64()})
NO_COUNTS = pl.DataFrame(schema=COUNTS)


def as_counts(measure: Measure, rows: pl.DataFrame, **keys: str | None) -> pl.DataFrame:
    """Return rows that have a `count` and some of the keys as counts of one measure. `keys` hold for them all."""
    constants = (pl.Series(name, [value], pl.String) for name, value in (keys | {"measure": measure}).items())
    return with_schema(rows.with_columns(each.new_from_index(0, len(rows)) for each in constants), COUNTS)


def added_up(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return the sum of several tables of counts, in an order that does not depend on theirs."""
    summed = pl.concat([NO_COUNTS, *tables]).group_by(KEYS).agg(pl.col("example").min(), pl.col("count").sum())
    return summed.sort(KEYS)
