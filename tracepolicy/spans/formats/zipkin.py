"""This module reads Zipkin's v2 JSON. Times are microseconds, and every tag is a string."""

from collections.abc import Iterator
from functools import partial

import msgspec

from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import Event, ResourceRecords


def claims(document: loose.Json) -> bool:
    own = isinstance(document.get("timestamp"), int) or "localEndpoint" in document
    return own and "traceId" in document and "id" in document


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    yield partial(_convert, document)


def _convert(span: loose.Json) -> ResourceRecords:
    tags = span.get("tags") or {}
    span_id, parent_id = span["id"], span.get("parentId")
    if span.get("shared"):
        # A server that reuses its client's id is the client's child.
        span_id, parent_id = loose.derived_id(f"shared {span_id}", 16), span_id
    start = loose.from_microseconds(span.get("timestamp"))
    return loose.one_span(
        trace_id=span["traceId"],
        span_id=span_id,
        parent_id=parent_id,
        name=span.get("name"),
        start=start,
        end=start + loose.from_microseconds(span.get("duration")),
        tags=tags,
        kind=span.get("kind"),
        events=map(_event, span.get("annotations") or ()),
        resource={"service.name": (span.get("localEndpoint") or {}).get("serviceName")},
        **loose.tagged_fields(tags),
    )


def _event(annotation: loose.Json) -> Event:
    """Unpack a span event, which exporters write as `{"name":{...}}`, `"name":{...}` or `name|{...}|0`."""
    text, time = str(annotation.get("value", "")), loose.from_microseconds(annotation.get("timestamp"))
    name, _, rest = text.partition("|")
    for packed in (text, "{" + text + "}", f'{{"{name}":{rest.rpartition("|")[0]}}}'):
        try:
            ((name, fields),) = msgspec.json.decode(packed, type=dict[str, dict[str, object]]).items()
        except ValueError:
            continue
        return loose.event(name, time, fields)
    return loose.event(text, time, None)
