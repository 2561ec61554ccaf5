"""This module reads the JSON of Jaeger's query service and of its UI's download. Times are microseconds."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import ResourceRecords


def claims(document: loose.Json) -> bool:
    return ("processes" in document and "spans" in document) or ("spanID" in document and "operationName" in document)


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    if not isinstance(spans := document.get("spans", [document]), list):
        raise ValueError("`spans` is not a list")
    for span in spans:
        yield partial(_convert, span, document.get("processes") or {})


def _tags(entries: Any) -> loose.Json:
    """Return the tags, sorted, since a server may vary their order and `import` looks for exact copies."""
    return {entry["key"]: entry.get("value") for entry in sorted(entries or (), key=itemgetter("key"))}


def _convert(record: Any, processes: loose.Json) -> ResourceRecords:
    span = loose.record(record)
    process = span.get("process") or processes.get(span.get("processID", ""), {})
    tags = _tags(span.get("tags"))
    references = [each for each in span.get("references") or () if each.get("traceID") == span["traceID"]]
    # Jaeger also writes a span's links as references, of the other type.
    parent = next((each["spanID"] for each in references if each.get("refType") == "CHILD_OF"), None)
    logs = [(_tags(log.get("fields")), loose.from_microseconds(log["timestamp"])) for log in span.get("logs") or ()]
    start = loose.from_microseconds(span["startTime"])
    return loose.one_span(
        trace_id=span["traceID"],
        span_id=span["spanID"],
        parent_id=parent or span.get("parentSpanID"),
        name=span.get("operationName"),
        start=start,
        end=start + loose.from_microseconds(span.get("duration")),
        tags=tags,
        kind=tags.get("span.kind"),
        events=[loose.event(fields.pop("event", ""), time, fields) for fields, time in logs],
        resource=_tags(process.get("tags")) | {"service.name": process.get("serviceName")},
        **loose.tagged_fields(tags),
    )
