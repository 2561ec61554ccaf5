"""These passes gather the events from the facts into one ordered table, and drop what no rule will read."""

from functools import reduce
from operator import or_

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.edits import as_events
from tracepolicy.events.episode_expression import with_episode_expression
from tracepolicy.events.schema import EVENT_KINDS
from tracepolicy.events.table import arrange
from tracepolicy.events.transcripts.messages import read_messages, with_shown_text
from tracepolicy.model.attributes import UNTIMED
from tracepolicy.sql.frames import no_values, one, only_where, with_series

# A record may carry attributes that belong to another kind of event, so these columns are kept only for these kinds.
_ONLY_FOR: dict[tuple[str, ...], tuple[str, ...]] = {
    ("call",): ("blocked_by",),
    ("call", "retrieval"): ("result", "result_state", "result_text"),
    ("model",): ("input", "output", "input_tokens", "output_tokens", "cost"),
    ("approval",): ("decision", "approver", "role", "method"),
    ("call", "model"): ("model",),
    ("call", "model", "retrieval"): ("outcome", "error"),
    ("call", "approval"): ("call_id",),
    ("call", "approval", "retrieval"): ("tool", "args_state"),
    EVENT_KINDS: ("kind",),
}


def collect_events(build: Build) -> None:
    """Make the table from the records that are events, the extra events, and the user's messages."""
    facts, needs = build.facts, build.needs
    extra = [edit for edit in build.extra_events if needs.messages or edit.values["kind"] != "message"]
    others = [as_events(facts, extra)] if extra else []
    if needs.messages:
        others.append(read_messages(facts, [edit.row for edit in extra if edit.values["kind"] == "message"]))
    parts = [_records_as_events(facts), *(with_episode_expression(part, build) for part in others)]
    build.events = arrange(parts, build.policy)
    if needs.messages:
        build.events = with_shown_text(build.events)


def _records_as_events(facts: pl.DataFrame) -> pl.DataFrame:
    """Return the facts with only the columns of their own kind filled in. A record that is no event has no kind."""
    is_kind = {kind: facts["kind"] == one(kind) for kind in EVENT_KINDS}
    is_of = {kinds: reduce(or_, map(is_kind.__getitem__, kinds)) for kinds in _ONLY_FOR}
    return with_series(
        facts, *(only_where(is_of[kinds], facts[name]) for kinds, names in _ONLY_FOR.items() for name in names)
    )


def mark_untimed_events(build: Build) -> None:
    """Set `has_time` to false for the events of records whose times were made up."""
    if (untimed := build.records.attribute(UNTIMED)) is not None:
        build.events = build.events.with_columns(has_time=untimed.gather(build.events["row"]).ne_missing("true"))


def drop_unknown_messages(build: Build) -> None:
    """Drop the messages of an episode in which none has a known text. Rules treat them all as unknown anyway."""
    events = build.events
    is_dropped = (events["kind"] == "message") & ~events["has_messages"]
    if is_dropped.any():
        new_seq = (~is_dropped).cum_sum().cast(pl.Int64) - 1
        renumbered = events.with_columns(seq=new_seq, proposed_by=new_seq.gather(events["proposed_by"]))
        build.events = renumbered.filter(~is_dropped)


def drop_unread_transcripts(build: Build) -> None:
    """Drop the inputs and outputs of model calls unless a rule reads them, since they are most of a table's size."""
    nothing = no_values(len(build.events), pl.String())
    read = {"input": build.needs.inputs, "output": build.needs.outputs}
    build.events = with_series(build.events, **{name: nothing for name in read if not read[name]})
