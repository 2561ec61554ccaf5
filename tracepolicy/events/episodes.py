"""Which episode each record is in, what it inherits, and whether its trace shows signs of loss."""

import polars as pl

from tracepolicy.events.records import Records

_INHERITED = ("conversation", "agent", "user", "tenant", "scenario")
_REMOTE_PARENT = 0x200
_SERVER, _CONSUMER = 2, 5
_SAMPLED_BELOW_ONE = r"(^|,)\s*ot=([^,]*;)?th:0*[1-9a-f]"


def with_episodes(facts: pl.DataFrame, records: Records) -> pl.DataFrame:
    own = facts.select("trace_id", "conversation", "record", "start_ns", "end_ns", "span_id")
    facts = facts.with_columns(records.tree.inherit(facts[name]) for name in _INHERITED)
    episode = pl.col("conversation")
    if 0 < facts["conversation"].null_count() < len(facts):
        lacking = facts.filter(episode.is_null()).select("trace_id")
        earliest = (
            own.drop_nulls("conversation")
            .join(lacking, on="trace_id", how="semi")
            .sort(pl.col("record") != "span", "start_ns", "end_ns", "span_id", "conversation")
            .unique("trace_id", keep="first", maintain_order=True)
        )
        of_trace = pl.col("trace_id").replace_strict(earliest["trace_id"], earliest["conversation"], default=None)
        episode = pl.coalesce(episode, of_trace.cast(pl.String))
    is_remote = ((pl.col("flags") & _REMOTE_PARENT) != 0) | pl.col("span_kind").is_in([_SERVER, _CONSUMER])
    loss = (records.parent_missing & ~is_remote) | pl.col("trace_state").str.contains(_SAMPLED_BELOW_ONE)
    return facts.with_columns(
        episode=pl.coalesce(episode, "trace_id", pl.lit("(no trace)")),
        has_conversation=episode.is_not_null(),
        incomplete=records.rows.select(loss.fill_null(False)).to_series(),
    ).drop("conversation")
