"""This module reads from a request to the guard's route what the call would do, and whose call it is."""

import secrets
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from tracepolicy.events import Needs, build_events
from tracepolicy.model import attributes as names
from tracepolicy.model.content import parse
from tracepolicy.model.inbox import AskingCall, RequestedAction
from tracepolicy.model.masks import QUOTED_MASKS
from tracepolicy.model.span_records import SpanKey
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.decide.proposed_calls import ProposedCall, has_too_many_values, read_proposed_call
from tracepolicy.sidecar.ingest.own_services import require_own
from tracepolicy.sidecar.server import Server
from tracepolicy.spans.table import SCHEMA

_WHOSE = ("service", "environment", "user", "tenant", "agent")


@dataclass(frozen=True)
class Asked:
    """A request to the guard's route, as the inbox reads it."""

    action: RequestedAction
    call: AskingCall
    proposed: ProposedCall
    sender: Caller
    arguments: Any  # as they came, with any secrets; they are never stored


class Outline(msgspec.Struct):
    """The few fields of a request that tell whether it concerns the inbox."""

    tool: str = ""
    span_id: str | None = None
    ask: bool = True
    wait: float = 0


def outline(body: bytes) -> Outline:
    """Return some of a request's fields, with as little work as that takes."""
    try:
        return msgspec.json.decode(body, type=Outline, strict=False)
    except (ValueError, RecursionError):
        return Outline()


def new_key() -> SpanKey:
    """Return a random trace id and span id."""
    return secrets.token_hex(16), secrets.token_hex(8)


def read_asked(server: Server, body: bytes, sender: Caller) -> Asked:
    """Read a request's body. Raises `ValueError` or `Refusal` for one that the guard would refuse."""
    if has_too_many_values(body):
        raise ValueError("the request has too many values")
    proposed = read_proposed_call(body, server.store.clock.wall())
    require_own(sender, proposed.resources)
    rows, policy = server.redactor.rows(proposed.still_open).select(SCHEMA.names()), server.policy_for(*proposed.origin)
    events = build_events(rows, policy, Needs.without_rules(policy)).table
    event, own = _event_of(events, rows, proposed.key), _span(proposed.still_open, proposed.key)
    key = proposed.key if outline(body).span_id else new_key()
    key = key if event["has_conversation"] else (proposed.key[0], key[1])
    is_known = event["args"] is not None and not any(mask in event["args"] for mask in QUOTED_MASKS)
    digest = None if is_known else _attribute(own, names.DIGEST)
    action = RequestedAction(
        event["episode"],
        event["tool"] or proposed.tool,
        event["args"] if is_known else None,
        **{name: event[name] for name in _WHOSE},
        digest=digest,
        call=None if is_known or digest else event["call_id"] or key[1],
    )
    details = (event[name] for name in ("call_id", "service_version", "has_conversation"))
    call = AskingCall(key, proposed.start, event["start_ns"], own["parent_id"], *details)
    return Asked(action, call, proposed, sender, parse(_attribute(own, names.ARGUMENTS)).value)


def _event_of(events: pl.DataFrame, rows: pl.DataFrame, key: SpanKey) -> dict[str, Any]:
    """Return the call's event, which is that of a span above its own if the two were folded."""
    calls = {each["span_id"]: each for each in events.filter(kind="call", trace_id=key[0]).iter_rows(named=True)}
    parents, span_id = dict(rows.filter(record="span", trace_id=key[0])["span_id", "parent_id"].rows()), key[1]
    while span_id not in calls:
        if span_id not in parents:
            raise ValueError("its span is not read as a tool call")
        span_id = parents.pop(span_id)
    return calls[span_id]


def _span(rows: pl.DataFrame, key: SpanKey) -> dict[str, Any]:
    return rows.filter(record="span", trace_id=key[0], span_id=key[1]).row(0, named=True)


def _attribute(span: dict[str, Any], name: str) -> str | None:
    return next((each["value"] for each in span["attributes"] if each["key"] == name), None)
