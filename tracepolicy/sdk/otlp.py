"""This module writes span records as OTLP/JSON, for a file or for the sidecar."""

import base64
import json
import math
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from tracepolicy.model.span_records import STILL_OPEN, SpanRecord
from tracepolicy.sdk.trace_groups import record_of

_STATUS_OK, _STATUS_ERROR = 1, 2


def export_request(records: Iterable[SpanRecord]) -> dict[str, Any]:
    """Return the records as an OTLP export request. A span that is still open gets no end time."""
    groups: dict[tuple[int, str], list[SpanRecord]] = {}
    for record in records:
        groups.setdefault((id(record.resource), record.scope), []).append(record)
    resources = [
        {
            "resource": {"attributes": _key_values(group[0].resource)},
            "scopeSpans": [{"scope": {"name": group[0].scope}, "spans": list(map(_span, group))}],
        }
        for group in groups.values()
    ]
    return {"resourceSpans": resources}


def _span(record: SpanRecord) -> dict[str, Any]:
    events = [
        {"name": name, "timeUnixNano": str(time), "attributes": _key_values(attributes)}
        for name, time, attributes in record.events
    ]
    span = {
        "traceId": record.trace_id,
        "spanId": record.span_id,
        "parentSpanId": record.parent_id,
        "name": record.name,
        "kind": record.kind,
        "flags": record.flags,
        "startTimeUnixNano": str(record.start),
        "endTimeUnixNano": record.end != STILL_OPEN and str(record.end),
        "attributes": _key_values(record.attributes),
        "droppedAttributesCount": record.dropped,
        "events": events,
        "status": _status(record),
    }
    return {key: value for key, value in span.items() if value}


def _status(record: SpanRecord) -> dict[str, Any]:
    if record.error is not None:
        return {"code": _STATUS_ERROR, "message": record.error}
    return {"code": _STATUS_OK} if record.is_ok else {}


def _key_values(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _any_value(value)} for key, value in attributes.items() if value is not None]


def _any_value(value: Any) -> dict[str, Any]:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value if math.isfinite(value) else "NaN"}
        case bytes():
            return {"bytesValue": base64.b64encode(value).decode()}
        case Mapping():
            return {"kvlistValue": {"values": _key_values(value)}}
        case list() | tuple():
            return {"arrayValue": {"values": list(map(_any_value, value))}}
    return {} if value is None else {"stringValue": str(value)}


def encode(document: Any) -> bytes:
    """Return a document as compact JSON in UTF-8."""
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


class FileExporter(SpanExporter):
    """A span exporter that appends a line of OTLP/JSON to a file for each batch."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._lock = Path(path).absolute(), threading.Lock()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch(0o600)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with self._lock, self._path.open("ab", buffering=0) as file:
            file.write(encode(export_request(map(record_of, spans))) + b"\n")
        return SpanExportResult.SUCCESS
