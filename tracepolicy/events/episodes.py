"""These passes put each record in its episode, and mark the episodes from which spans may be missing."""

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.evaluations import is_evaluation
from tracepolicy.events.records import Records
from tracepolicy.model.span_records import CONSUMER, IS_REMOTE, SERVER
from tracepolicy.sql.frames import first_known, is_known, one, or_false, repeated, side_by_side, with_series, without

NO_TRACE = "(no trace)"  # the episode of the log records that name neither a trace nor a conversation
_INHERITED = ("agent", "user", "tenant", "scenario")
_SAMPLED_BELOW_ONE = r"(^|,)\s*ot=([^,]*;)?th:0*[1-9a-f]"


def assign_episodes(build: Build) -> None:
    """Give each record its episode and what it inherits from its ancestors, and note signs of lost spans."""
    facts, records = build.facts, build.records
    lacks_parent = records.parent_missing
    if lacks_parent.any():
        flags, span_kind = records.rows["flags", "span_kind"]
        is_remote = ((flags & IS_REMOTE) != 0) | (span_kind == SERVER) | (span_kind == CONSUMER)
        lacks_parent = or_false(lacks_parent & ~is_remote)
    states = records.rows["trace_state"]
    is_sampled = states.str.contains(_SAMPLED_BELOW_ONE) if states.null_count() < len(states) else None
    build.facts = with_series(
        without(facts, "conversation"),
        *(records.tree.inherit(facts[name]) for name in _INHERITED),
        *episode_ids(facts["conversation"], records),
        lacks_parent=lacks_parent,
        incomplete=lacks_parent if is_sampled is None else lacks_parent | or_false(is_sampled),
    )


def episode_ids(conversations: pl.Series, records: Records) -> pl.DataFrame:
    """Return each record's `episode` and `has_conversation`, given its own conversation id.

    A record without one takes its nearest ancestor's, else the earliest in its trace, else its trace id.
    """
    traces, episodes = records.rows["trace_id"], conversations
    if 0 < episodes.null_count() < len(episodes):
        episodes = records.tree.inherit(episodes)
    if 0 < episodes.null_count() < len(episodes):
        episodes = first_known(episodes, _earliest_of_trace(conversations, traces.filter(~is_known(episodes)), records))
    named = first_known(first_known(episodes, traces), one(NO_TRACE))
    return side_by_side([named.alias("episode"), is_known(episodes).alias("has_conversation")])


def _earliest_of_trace(conversations: pl.Series, traces: pl.Series, records: Records) -> pl.Series:
    """Return for each record of these traces the earliest conversation id in its trace, and null for the others."""
    own = records.rows["trace_id", "record", "start", "end", "span_id"].hstack([conversations.alias("conversation")])
    # An evaluation names the conversation that it is about, and may lie in its evaluator's trace.
    own_said = own if (is_about := is_evaluation(records)) is None else own.filter(~is_about)
    earliest = (
        own_said.drop_nulls("conversation")
        .join(traces.to_frame(), on="trace_id", how="semi")
        .sort(pl.col("record") != "span", "start", "end", "span_id", "conversation")
        .unique("trace_id", keep="first", maintain_order=True)
    )
    return own["trace_id"].replace_strict(earliest["trace_id"], earliest["conversation"], default=None).cast(pl.String)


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
        build.events = with_series(build.events, incomplete=repeated(False, len(build.events)))
        return
    lossy = facts["episode", "trace_id"].filter(facts["incomplete"])
    in_episode, in_trace = (pl.col(each.name).is_in(each.implode()) for each in lossy)
    shows_loss = (in_episode | in_trace).fill_null(False)
    build.events = build.events.with_columns(incomplete=shows_loss.any().over("episode_no"))
