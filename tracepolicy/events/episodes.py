"""These passes put each record in its episode, and mark the episodes from which spans may be missing."""

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.records import Records

NO_TRACE = "(no trace)"  # the episode of the log records that name neither a trace nor a conversation
_INHERITED = ("agent", "user", "tenant", "scenario")
_REMOTE_PARENT = 0x200
_SERVER, _CONSUMER = 2, 5
_SAMPLED_BELOW_ONE = r"(^|,)\s*ot=([^,]*;)?th:0*[1-9a-f]"


def assign_episodes(build: Build) -> None:
    """Give each record its episode and what it inherits from its ancestors, and note signs of lost spans."""
    facts, records = build.facts, build.records
    is_remote = ((pl.col("flags") & _REMOTE_PARENT) != 0) | pl.col("span_kind").is_in([_SERVER, _CONSUMER])
    lacks_parent = (records.parent_missing & ~is_remote).fill_null(False)
    is_sampled = pl.col("trace_state").str.contains(_SAMPLED_BELOW_ONE).fill_null(False)
    build.facts = facts.drop("conversation").with_columns(
        *(records.tree.inherit(facts[name]) for name in _INHERITED),
        *episode_ids(facts["conversation"], records),
        *records.rows.select(lacks_parent=lacks_parent, incomplete=lacks_parent | is_sampled),
    )


def episode_ids(conversations: pl.Series, records: Records) -> pl.DataFrame:
    """Return each record's `episode` and `has_conversation`, given its own conversation id.

    A record without one takes its nearest ancestor's, else the earliest in its trace, else its trace id.
    """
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
        episode=pl.coalesce(episode, "trace_id", pl.lit(NO_TRACE)), has_conversation=episode.is_not_null()
    )


def keep_wanted_episodes(build: Build) -> None:
    """Blank out the records of the episodes that the caller did not ask for.

    Their rows stay, as the tree needs them.
    """
    if not (is_wanted := build.is_wanted).all():
        blanked = (pl.when(is_wanted).then(name).alias(name) for name in ("kind", "input", "output", "error"))
        build.facts = build.facts.with_columns(blanked)
        build.extra_events = [edit for edit in build.extra_events if is_wanted[edit.row]]


def mark_incomplete_episodes(build: Build) -> None:
    """Set `incomplete` on every event of an episode that has a sampled trace, or a span whose parent never came."""
    facts = build.facts
    if not facts["incomplete"].any():
        build.events = build.events.with_columns(incomplete=False)
        return
    lossy = facts["episode", "trace_id"].filter(facts["incomplete"])
    in_episode, in_trace = (pl.col(each.name).is_in(each.implode()) for each in lossy)
    shows_loss = (in_episode | in_trace).fill_null(False)
    build.events = build.events.with_columns(incomplete=shows_loss.any().over("episode_no"))
