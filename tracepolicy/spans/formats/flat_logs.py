"""This module reads one JSON object for each log record, as the SDKs' console exporters and Gemini CLI write."""

from collections.abc import Iterator
from functools import partial

from tracepolicy.spans.formats import flat, loose
from tracepolicy.spans.formats import otlp_json as otlp

_TIME = ("timestamp", "hrTime", "timeUnixNano", "observed_timestamp", "hrTimeObserved", "observedTimeUnixNano")


def claims(document: loose.Json) -> bool:
    has_parts = "attributes" in document and ("body" in document or "_body" in document)
    return has_parts and loose.first(document, *_TIME) is not None


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    yield partial(_convert, document)


def _convert(record: loose.Json) -> otlp.ResourceRecords:
    context = flat.context_of(record)
    log = otlp.Log(
        trace_id=loose.any_id(context.get("traceid"), 32),
        span_id=loose.any_id(context.get("spanid"), 16),
        event_name=str(loose.first(record, "event_name", "eventName", "_eventName") or ""),
        time_unix_nano=next(filter(None, (loose.nanoseconds(record.get(key)) for key in _TIME)), 0),
        body=loose.value(loose.first(record, "body", "_body")),
        attributes=loose.attributes(record["attributes"]),
    )
    scoped = otlp.ScopeRecords(scope=otlp.InstrumentationScope(flat.scope_of(context)), log_records=(log,))
    return otlp.ResourceRecords(
        resource=otlp.Resource(loose.attributes(flat.resource_of(context))), scope_logs=(scoped,)
    )
