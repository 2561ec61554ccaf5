"""The table of events that rules read."""

from collections.abc import Iterable

import polars as pl

from tracepolicy.events.contents import comparable_args
from tracepolicy.policy import Policy

_TEXTS = (
    *("kind", "episode", "trace_id", "span_id", "parent_id", "dialect"),
    *("service", "service_version", "environment", "resource", "agent", "user", "tenant", "scenario"),
    *("tool", "call_id", "outcome", "blocked_by", "error", "text", "decision", "approver", "role", "method"),
    # Canonical JSON if the state is `known`. Otherwise the text column holds whatever was recorded.
    *("args", "args_state", "args_text", "result", "result_state", "result_text"),
    *("model", "input", "output", "proposal", "proposed_args"),
)
SCHEMA = pl.Schema(
    {
        **dict.fromkeys(_TEXTS, pl.String()),
        "row": pl.Int64(),  # the record that it was read from
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        "paused_ns": pl.Int64(),  # when a call paused for approval, if it did
        "proposed_by": pl.Int64(),
        "input_tokens": pl.Int64(),
        "output_tokens": pl.Int64(),
        "cost": pl.Float64(),
        "certain": pl.Boolean(),  # false for a message that an unreadable input may or may not hold
        "has_conversation": pl.Boolean(),
        "inferred": pl.Boolean(),  # a call that has no span, recovered from model messages
    }
)
_DEFAULTS = {"certain": True, "inferred": False}
# At one instant on one span, a message comes before its model call and a decision before its call.
_KIND_ORDER = {"message": 0, "resume": 1, "stop": 2, "approval": 3, "model": 4, "call": 5}
_ORDER = ("start_ns", "end_ns", "span_id")


def conform(part: pl.DataFrame) -> pl.DataFrame:
    """Exactly the table's columns, and `attributes` if they are there."""
    missing = (pl.lit(_DEFAULTS.get(name), dtype).alias(name) for name, dtype in SCHEMA.items() if name not in part)
    return part.with_columns(missing).select(*SCHEMA, pl.selectors.by_name("attributes", require_all=False))


def arrange(parts: Iterable[pl.DataFrame], policy: Policy) -> pl.DataFrame:
    """Events in their order, numbered by `seq`, with what follows from the inventory and from their episode."""
    events = pl.concat(map(conform, parts))
    ties = ("trace_id", pl.col("kind").replace_strict(_KIND_ORDER, default=None), "call_id", "tool", "args", "decision")
    has_ties = events.select(pl.struct(_ORDER).hash().n_unique()).item() < len(events)
    order = events.select(pl.arg_sort_by([*_ORDER, *(ties if has_ties else ())])).to_series()
    events = with_inventory(events[order], policy)
    return events.with_columns(
        seq=pl.int_range(pl.len()),
        episode_no=_numbered(events["episode"]),
        args_key=comparable_args(),
    ).with_columns(has_messages=pl.col("text").is_not_null().any().over("episode_no"))


def _numbered(values: pl.Series) -> pl.Series:
    return pl.Series(values.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode().indices)


def with_inventory(events: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    encoded = events["tool"].to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    tools = [policy.tool(name) for name in encoded.dictionary.to_pylist()]
    inventory = pl.DataFrame(
        [(tool.effect, tool.scope, "sensitive" in tool.returns, "untrusted" in tool.returns) for tool in tools],
        schema={
            "effect": pl.String(),
            "scope": pl.String(),
            "returns_sensitive": pl.Boolean(),
            "returns_untrusted": pl.Boolean(),
        },
        orient="row",
    )
    found = inventory.select(pl.all().gather(pl.Series(encoded.indices)))
    return events.with_columns(*found.with_columns(pl.col(pl.Boolean).fill_null(False)))
