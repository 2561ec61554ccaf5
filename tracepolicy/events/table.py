"""These functions put events in their order, number them, and add their derived columns."""

from collections.abc import Iterable

import polars as pl

from tracepolicy.events.contents import comparable_args
from tracepolicy.events.coverage import with_coverage
from tracepolicy.events.inventory import with_inventory
from tracepolicy.events.schema import EVENT_DEFAULTS, EVENTS
from tracepolicy.policy import Policy
from tracepolicy.sql.frames import numbered, rows_at, with_schema

# At one instant on one span, a message comes before its model call and a decision before its call.
_KIND_ORDER = {"message": 0, "resume": 1, "stop": 2, "approval": 3, "model": 4, "call": 5, "retrieval": 6}
_ORDER = ("start_ns", "end_ns", "span_id")


def conform(part: pl.DataFrame) -> pl.DataFrame:
    """Return a frame with exactly the columns of `EVENTS`, and `attributes` if it has them."""
    defaults = [
        pl.Series(name, [value]).new_from_index(0, len(part))
        for name, value in EVENT_DEFAULTS.items()
        if name not in part
    ]
    events = with_schema(part.hstack(defaults), EVENTS)
    return events.hstack([part["attributes"]]) if "attributes" in part else events


def arrange(parts: Iterable[pl.DataFrame], policy: Policy) -> pl.DataFrame:
    """Return the parts as one table in the order of events, with the derived columns.

    A row with no kind is left out.
    """
    first, *others = parts
    events = pl.concat([conform(first), *(conform(part) for part in others if len(part))])
    events = with_inventory(rows_at(events, in_order(events)), policy)
    has_messages = pl.col("text").is_not_null().any().over("episode_no")
    if events["args_digest"].null_count() < len(events):
        events = events.with_columns(args_digest=_comparable_digests())
    events = events.with_columns(
        seq=pl.int_range(pl.len()), episode_no=numbered(events["episode"])[1], args_key=comparable_args()
    )
    if policy.applies_to:
        events = with_coverage(events, policy.applies_to)
    return events.with_columns(has_messages=has_messages if events["text"].null_count() < len(events) else False)


def _comparable_digests() -> pl.Expr:
    """Keep a digest only where every event of its tool in its episode has a digest made with the same key.

    A digest differs from plain arguments, and from one made with another key, even if the arguments are the same.
    """
    digest = pl.col("args_digest")
    is_alone = comparable_args().is_null().all() & (digest.str.extract("^([^:]*):").drop_nulls().n_unique() == 1)
    return pl.when(is_alone.over("episode", "tool") & digest.str.contains(":", literal=True)).then(digest)


def in_order(events: pl.DataFrame) -> pl.Series:
    """Return the numbers of the rows that have a kind, in the order of events."""
    keys = events[(*_ORDER, "kind")].with_row_index().drop_nulls("kind")
    if keys.select(pl.struct(_ORDER).hash().n_unique()).item() == len(keys):
        return keys.select(pl.col("index").sort_by(_ORDER)).to_series()
    ties = ("trace_id", pl.col("kind").replace_strict(_KIND_ORDER, default=None), "call_id", "tool", "args", "decision")
    order = events.select(pl.arg_sort_by([*_ORDER, *ties], maintain_order=True)).to_series()
    return order.filter(events["kind"].is_not_null().gather(order))
