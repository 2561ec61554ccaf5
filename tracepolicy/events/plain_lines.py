"""This module tells which of the log records that name no trace are plain lines, which bear on no episode.

Such records have no parents, so each can be told by itself, and at a small part of the cost of building events.
"""

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.episodes import NO_TRACE
from tracepolicy.events.facts import read_facts, read_field
from tracepolicy.events.lookalikes import HAS_TOOL_FIELD, role_of
from tracepolicy.events.needs import Needs
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.events.signals import matching_records
from tracepolicy.policy import Policy

_MAKES_AN_EVENT = ("call", "approval", "stop", "resume")


def episodes_of_logs(records: Records, policy: Policy) -> pl.Series:
    """Return the conversation of each record, else the episode on which it bears, or null for a plain line."""
    episodes = read_field(records, "conversation")
    if not episodes.has_nulls():
        return episodes
    is_event, names_a_call = _gives_an_event(records, policy), _names_a_call(records)
    if not (is_open := episodes.is_null() & (is_event | names_a_call)).any():
        return episodes
    candidates = Records(records.rows.with_row_index("place").filter(is_open))  # which may change their order
    places, found = candidates.rows["place"], episodes_of(candidates, policy)
    # A line that names a call is no suspected call if its episode has that call, so it goes where calls can be.
    signals_calls = any(signal.meaning == "call" for signal in policy.signals)
    bears = is_event.gather(places) | (found != NO_TRACE) | signals_calls
    return episodes.clone().scatter(places.filter(bears), found.filter(bears))


def _gives_an_event(records: Records, policy: Policy) -> pl.Series:
    is_event = read_field(records, "kind").is_not_null()
    if signals := [signal for signal in policy.signals if signal.span and signal.meaning in _MAKES_AN_EVENT]:
        read_facts(build := Build(records, policy, Needs.only()))
        for signal in signals:
            is_event.scatter(matching_records(build, signal).filter("selected")["seq"], True)
    return is_event


def _names_a_call(records: Records) -> pl.Series:
    """Tell which records may name a tool or a call's id, in an attribute or in a body of JSON."""
    names_one = records.rows["body"].str.contains(HAS_TOOL_FIELD).fill_null(False)
    for key in records.keys:
        if role_of(key) in ("tool", "call", "call_id") and (values := records.attribute(key)) is not None:
            names_one |= values.is_not_null()
    return names_one
