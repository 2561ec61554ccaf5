"""This module defines the typed form of an OTLP/JSON request, and decodes it into columns.

Every other JSON format is first rewritten into this typed form.
"""

import base64
import math
import re
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from tracepolicy.spans.damage import Damage
from tracepolicy.spans.table import Batch, as_json, assemble, attribute_lists

Count = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]
Code = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Time = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Message(msgspec.Struct, rename="camel", gc=False):
    """The base of OTLP's messages. The garbage collector skips them, or it would take longer than the decoding."""


class AnyValue(Message):
    """An attribute's value or a log record's body. At most one of its fields is set."""

    string_value: str | None = None
    int_value: int | None = None
    bool_value: bool | None = None
    double_value: float | None = None
    array_value: "Array | None" = None
    kvlist_value: "Map | None" = None
    bytes_value: str | None = None


class Attribute(Message):
    key: str = ""
    value: AnyValue | None = None


class Array(Message):
    values: tuple[AnyValue, ...] = ()


class Map(Message):
    values: tuple[Attribute, ...] = ()


class Event(Message):
    name: str = ""
    time_unix_nano: Time = 0
    attributes: tuple[Attribute, ...] = ()


class Status(Message):
    code: Code = 0
    message: str = ""


class Span(Message):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    name: str = ""
    kind: Code = 0
    start_time_unix_nano: Time = 0
    end_time_unix_nano: Time = 0
    attributes: tuple[Attribute, ...] = ()
    events: tuple[Event, ...] = ()
    status: Status | None = None
    flags: Count = 0
    trace_state: str = ""
    dropped_attributes_count: Count = 0
    dropped_events_count: Count = 0


class Log(Message):
    trace_id: str = ""
    span_id: str = ""
    event_name: str = ""
    time_unix_nano: Time = 0
    observed_time_unix_nano: Time = 0
    body: AnyValue | None = None
    attributes: tuple[Attribute, ...] = ()
    dropped_attributes_count: Count = 0


class InstrumentationScope(Message):
    name: str = ""


class ScopeRecords(Message):
    scope: InstrumentationScope | None = None
    spans: tuple[Span, ...] = ()
    log_records: tuple[Log, ...] = ()


class Resource(Message):
    attributes: tuple[Attribute, ...] = ()


class ResourceRecords(Message, forbid_unknown_fields=True):
    """The spans or log records of one resource.

    An unknown key may be an old name for `scopeSpans`. So it fails this decoder, and `otlp_variants` reads the request.
    """

    resource: Resource | None = None
    scope_spans: tuple[ScopeRecords, ...] = ()
    scope_logs: tuple[ScopeRecords, ...] = ()
    schema_url: str = ""


class ExportRequest(Message, forbid_unknown_fields=True):
    """A request. An unknown key may say that it is one page of several, so it too is left to `otlp_variants`."""

    resource_spans: tuple[ResourceRecords, ...] = ()
    resource_logs: tuple[ResourceRecords, ...] = ()


class PagedRequest(ExportRequest):
    """The records of a document that says it holds only some pages of an answer."""

    pages: tuple[Damage, ...] = ()


# Not strict, so that a 64-bit integer may be a string or a number.
decode_request = msgspec.json.Decoder(ExportRequest, strict=False).decode


def to_batches(requests: Sequence[ExportRequest], places: Sequence[str]) -> list[Batch]:
    """Decode the spans and the log records of several requests. `places` says where each request was found."""
    groups = [
        (scope, origin, resource_json)
        for origin, request in enumerate(requests)
        for resource in chain(request.resource_spans, request.resource_logs)
        for resource_json in [as_json(_plain_map(resource.resource.attributes if resource.resource else ()))]
        for scope in chain(resource.scope_spans, resource.scope_logs)
    ]
    shared = pl.DataFrame(
        [(origin, resource, scope.scope.name if scope.scope else "") for scope, origin, resource in groups],
        schema={"origin": pl.Int64, "resource": pl.String, "instrumentation": pl.String},
        orient="row",
    )
    pages = [page for request in requests if isinstance(request, PagedRequest) for page in request.pages]
    batches = [Batch(damage=pages)] if pages else []
    for field, build in (("spans", _spans), ("log_records", _logs)):
        lists = [getattr(scope, field) for scope, _, _ in groups]
        if records := list(chain.from_iterable(lists)):
            batches.append(build(records, shared[_owners(lists)].to_dict(), places))
    return batches


def _spans(spans: list[Span], columns: dict[str, Any], places: Sequence[str]) -> Batch:
    columns |= {
        "trace_id": _ids([span.trace_id for span in spans]),
        "span_id": _ids([span.span_id for span in spans]),
        "parent_id": _ids([span.parent_span_id for span in spans]),
        "name": _strings([span.name for span in spans]),
        "span_kind": _numbers([span.kind for span in spans]),
        "start": _numbers([span.start_time_unix_nano for span in spans]),
        "end": _numbers([span.end_time_unix_nano for span in spans]),
        "status": _numbers([span.status.code if span.status else 0 for span in spans]),
        "status_message": _strings([span.status.message if span.status else "" for span in spans]),
        "flags": _numbers([span.flags for span in spans]),
        "trace_state": _strings([span.trace_state for span in spans]),
        "dropped": _numbers([span.dropped_attributes_count + span.dropped_events_count for span in spans]),
        "attributes": _attributes([span.attributes for span in spans]),
    }
    lists = [span.events for span in spans]
    events = list(chain.from_iterable(lists))
    event_columns = {
        "owner": _owners(lists),
        "name": _strings([event.name for event in events]),
        "start": _numbers([event.time_unix_nano for event in events]),
        "attributes": _attributes([event.attributes for event in events]),
    }
    return assemble("span", columns, places, event_columns)


def _logs(logs: list[Log], columns: dict[str, Any], places: Sequence[str]) -> Batch:
    time = _numbers([log.time_unix_nano or log.observed_time_unix_nano for log in logs])
    columns |= {
        "trace_id": _ids([log.trace_id for log in logs]),
        "span_id": _ids([log.span_id for log in logs]),
        "name": _strings([log.event_name for log in logs]),
        "start": time,
        "end": time,
        "body": _strings([_text(log.body) for log in logs]),
        "dropped": _numbers([log.dropped_attributes_count for log in logs]),
        "attributes": _attributes([log.attributes for log in logs]),
    }
    return assemble("log", columns, places)


def _owners(lists: Sequence[Sequence[object]]) -> Any:
    """Return, for each item of the lists in turn, the index of its list."""
    return np.repeat(np.arange(len(lists)), np.fromiter(map(len, lists), np.int64, len(lists)))


def _strings(values: Sequence[str | None]) -> pl.Series:
    return pl.Series(values, dtype=pl.String)


def _numbers(values: Sequence[int]) -> pl.Series:
    return pl.Series(values, dtype=pl.Int64)


def _ids(spelled: list[str]) -> pl.Series:
    ids = _strings(spelled)
    is_hex = ids.str.contains("^[0-9a-f]*$")
    if is_hex.all():
        return ids
    return ids.replace({odd: _hex(odd) for odd in ids.filter(~is_hex).unique()})


def _hex(spelled: str) -> str:
    """Read upper-case hex, or the base64 of plain protobuf JSON. Anything else gets a length that is refused."""
    if re.fullmatch("[0-9a-fA-F]+", spelled):
        return spelled.lower()
    try:
        return base64.b64decode(spelled, altchars="-_" if re.search("[-_]", spelled) else None, validate=True).hex()
    except ValueError:
        return "?"


def _attributes(lists: list[tuple[Attribute, ...]]) -> pl.Series:
    entries = list(chain.from_iterable(lists))
    texts = pl.Series([entry.value.string_value if entry.value else None for entry in entries], dtype=pl.String)
    is_json = texts.is_null()
    if len(others := is_json.arg_true()):
        values = [entries[index].value for index in others]
        texts = texts.scatter(others, _strings(list(map(_text, values))))
        is_json = is_json.scatter(others, [not value or value.bytes_value is None for value in values])
    offsets = np.zeros(len(lists) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, lists), np.int64, len(lists)), out=offsets[1:])
    keys = pa.array([entry.key for entry in entries], pa.string())
    return attribute_lists(offsets, keys, texts.to_arrow(compat_level=pl.CompatLevel.newest()), is_json.to_arrow())


def _text(value: AnyValue | None) -> str | None:
    if value is None:
        return None
    if value.int_value is not None:
        return str(value.int_value)
    plain = _plain(value)
    return plain if plain is None or isinstance(plain, str) else as_json(plain)


def _plain(value: AnyValue | None) -> Any:
    if value is None:
        return None
    if value.array_value is not None:
        return [_plain(item) for item in value.array_value.values]
    if value.kvlist_value is not None:
        return _plain_map(value.kvlist_value.values)
    if value.double_value is not None:
        return value.double_value if math.isfinite(value.double_value) else None
    scalars = (value.string_value, value.int_value, value.bool_value, value.bytes_value)
    return next((scalar for scalar in scalars if scalar is not None), None)


def _plain_map(entries: Sequence[Attribute]) -> dict[str, Any]:
    return {entry.key: _plain(entry.value) for entry in entries}
