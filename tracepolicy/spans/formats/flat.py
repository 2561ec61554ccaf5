"""This module reads one JSON object for each span, as the Python SDK's console exporter and many others write."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import ResourceRecords

_SPAN_ID = ("span_id", "spanId", "context.span_id")
_START = ("start_time", "startTime", "startTimeUnixNano", "start_time_unix_nano", "start_time_ns", "start")
_END = ("end_time", "endTime", "endTimeUnixNano", "end_time_unix_nano", "end_time_ns", "end")
_PARENT_ID = ("parent_id", "parent_span_id", "parentSpanId", "parentId")


def claims(document: loose.Json) -> bool:
    has_id = loose.first(context_of(document), *_SPAN_ID) is not None
    return has_id and ("name" in document or loose.first(document, *_START) is not None)


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    yield partial(_convert, document)


def context_of(span: loose.Json) -> loose.Json:
    """Return a record's fields together with those of its nested span context, if it has one."""
    context = loose.first(span, "context", "spanContext", "_spanContext")
    return span | context if isinstance(context, dict) else span


def _part(value: Any, *keys: str) -> Any:
    """Return a field that some tools write as an object with one of these keys, and others as the bare value."""
    return loose.first(value, *keys) if isinstance(value, dict) else value


def resource_of(record: loose.Json) -> Any:
    """Return a record's resource attributes, under whichever key they are."""
    resource = loose.first(record, "resource", "resource_attributes")
    if isinstance(resource, dict) and "_rawAttributes" in resource:  # JavaScript's private list of pairs
        return dict(resource["_rawAttributes"])
    return resource.get("attributes", resource) if isinstance(resource, dict) else resource


def scope_of(record: loose.Json) -> str:
    """Return the name of a record's instrumentation scope."""
    return str(_part(loose.first(record, "scope", "instrumentation_scope", "instrumentationScope"), "name") or "")


def _convert(span: loose.Json) -> ResourceRecords:
    context, parent = context_of(span), loose.first(span, "parent", "parentSpanContext")
    status = span.get("status")
    message = loose.first(status, "description", "message") if isinstance(status, dict) else None
    # Phoenix's data frames have one column for each attribute.
    columns = {key.removeprefix("attributes."): item for key, item in span.items() if key.startswith("attributes.")}
    return loose.one_span(
        trace_id=loose.first(context, "trace_id", "traceId", "context.trace_id"),
        span_id=loose.first(context, *_SPAN_ID),
        parent_id=loose.first(span, *_PARENT_ID) or _part(parent, *_SPAN_ID),
        name=span.get("name"),
        start=loose.nanoseconds(loose.first(span, *_START)),
        end=loose.nanoseconds(loose.first(span, *_END)),
        tags=span.get("attributes") or {key: item for key, item in columns.items() if item is not None},
        kind=loose.first(span, "kind", "span_kind"),
        status=_part(status, "status_code", "code") or span.get("status_code"),
        message=message or span.get("status_message"),
        events=[
            loose.event(
                event.get("name") or event.get("event_name"),
                loose.nanoseconds(loose.first(event, "timestamp", "time", "timeUnixNano", "time_unix_nano")),
                event.get("attributes"),
            )
            for event in loose.first(span, "events", "span_events") or ()
        ],
        resource=resource_of(span),
        scope=scope_of(span),
        trace_state=loose.first(context, "trace_state", "traceState"),
        remote_parent=isinstance(parent, dict) and loose.first(parent, "is_remote", "isRemote") is True,
    )
