"""This module makes the span that the sidecar stores for a call that it denied, or was asked to record."""

import json

import polars as pl

from tracepolicy.events.dialects.base import Field
from tracepolicy.events.facts import read_fields
from tracepolicy.events.records import Records
from tracepolicy.model import attributes as names
from tracepolicy.model.outcomes import MCP_METHOD, OUTCOME, RECORDED_SCOPE, UNKNOWN
from tracepolicy.model.rulings import Ruling
from tracepolicy.model.span_records import CLIENT, REMOTE_PARENT
from tracepolicy.sidecar.decide.proposed_calls import ProposedCall
from tracepolicy.spans.table import SCHEMA

_INHERITED: dict[Field, str] = {
    "conversation": names.CONVERSATION,
    "user": names.USER,
    "tenant": names.TENANT,
    "agent": names.AGENT,
    "scenario": names.SCENARIO,
}


def recorded_span(call: ProposedCall, ruling: Ruling) -> pl.DataFrame:
    """Return the call's span, ended: blocked, or else with an unknown outcome.

    The spans above it may never be exported, so it takes along what it would have inherited from them.
    """
    records = Records(call.still_open[call.chain])
    (at,) = ((records.rows["span_id"] == call.key[1]) & (records.rows["record"] == "span")).arg_true()
    read = read_fields(records, tuple(_INHERITED))
    added = {key: records.tree.inherit(read[field])[at] for field, key in _INHERITED.items()}
    methods, parent = records.attribute(MCP_METHOD), int(records.tree.parents[at])
    if methods is not None and parent >= 0 and records.rows["span_kind"][parent] != CLIENT:
        added[MCP_METHOD] = methods[parent]
    added |= {OUTCOME: UNKNOWN} if ruling.allowed else {names.BLOCKED_BY: "policy"}
    added |= {names.GUARD_DECISION: ruling.decision, names.REASON: ruling.reason}
    own = records.rows.slice(at, 1).select(SCHEMA.names())
    entries = {each["key"]: each for each in own["attributes"][0].to_list()}
    entries |= {key: {"key": key, "value": value, "is_json": False} for key, value in added.items() if value}
    if ruling.rules:
        entries[names.GUARD_RULES] = {"key": names.GUARD_RULES, "value": json.dumps(ruling.rules), "is_json": True}
    return own.with_columns(
        pl.Series("attributes", [list(entries.values())], dtype=SCHEMA["attributes"]),
        # Its parent is another process's, so the lack of it is no sign that spans were lost.
        flags=pl.lit(REMOTE_PARENT, SCHEMA["flags"]),
        instrumentation=pl.lit(RECORDED_SCOPE),
        end="start",
    )
