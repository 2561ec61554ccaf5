"""Which episode each record is in, what it inherits, and whether its trace shows signs of loss."""

import polars as pl

from tracepolicy.events.records import Records

_INHERITED = ("agent", "user", "tenant", "scenario")
_REMOTE_PARENT = 0x200
_SERVER, _CONSUMER = 2, 5
_SAMPLED_BELOW_ONE = r"(^|,)\s*ot=([^,]*;)?th:0*[1-9a-f]"


def with_episodes(facts: pl.DataFrame, records: Records) -> pl.DataFrame:
    is_remote = ((pl.col("flags") & _REMOTE_PARENT) != 0) | pl.col("span_kind").is_in([_SERVER, _CONSUMER])
    lacks_parent = (records.parent_missing & ~is_remote).fill_null(False)
    is_sampled = pl.col("trace_state").str.contains(_SAMPLED_BELOW_ONE).fill_null(False)
    return facts.drop("conversation").with_columns(
        *(records.tree.inherit(facts[name]) for name in _INHERITED),
        *episode_ids(facts["conversation"], records),
        *records.rows.select(lacks_parent=lacks_parent, incomplete=lacks_parent | is_sampled),
    )


def episode_ids(conversations: pl.Series, records: Records) -> pl.DataFrame:
    """From each record's own conversation id to its `episode`, and `has_conversation`."""
    own = records.rows["trace_id", "record", "start", "end", "span_id"].hstack([conversations.alias("conversation")])
    needs_the_tree = 0 < conversations.null_count() < len(own)
    inherited = own.select(
        "trace_id", conversation=records.tree.inherit(conversations) if needs_the_tree else "conversation"
    )
    episode = pl.col("conversation")
    if 0 < inherited["conversation"].null_count() < len(own):
        lacking = inherited.filter(episode.is_null()).select("trace_id")
        earliest = (
            own.drop_nulls("conversation")
            .join(lacking, on="trace_id", how="semi")
            .sort(pl.col("record") != "span", "start", "end", "span_id", "conversation")
            .unique("trace_id", keep="first", maintain_order=True)
        )
        of_trace = pl.col("trace_id").replace_strict(earliest["trace_id"], earliest["conversation"], default=None)
        episode = pl.coalesce(episode, of_trace.cast(pl.String))
    return inherited.select(
        episode=pl.coalesce(episode, "trace_id", pl.lit("(no trace)")), has_conversation=episode.is_not_null()
    )
