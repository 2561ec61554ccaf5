"""This module turns the SDK's span records into the rows that they would give after an OTLP export."""

import base64
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from tracepolicy.model.span_records import SpanRecord
from tracepolicy.spans.table import SCHEMA, STATUS_ERROR

_ARROW = pl.DataFrame(schema=SCHEMA).to_arrow().schema


def span_rows(records: Iterable[SpanRecord]) -> pl.DataFrame:
    """Return a row of the span table for each record, and for each of its events."""
    return pl.DataFrame(pa.RecordBatch.from_pylist([row for record in records for row in _rows(record)], _ARROW))


def _rows(record: SpanRecord) -> Iterator[dict[str, Any]]:
    shared = {
        "trace_id": record.trace_id,
        "span_id": record.span_id,
        "instrumentation": record.scope,
        "resource": _json(record.resource),
        "span_start": record.start,
    }
    yield shared | {
        "record": "span",
        "parent_id": record.parent_id,
        "name": record.name,
        "span_kind": record.kind,
        "start": record.start,
        "end": max(record.start, record.end),
        "status": 0 if record.error is None else STATUS_ERROR,
        "status_message": record.error or None,
        "flags": record.flags,
        "dropped": record.dropped,
        "attributes": _attributes(record.attributes),
    }
    for position, (name, time, attributes) in enumerate(record.events):
        own = {"name": name, "start": time, "end": time, "attributes": _attributes(attributes), "position": position}
        yield shared | own | {"record": "event"}


def _attributes(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    plain = ((key, _plain(value)) for key, value in attributes.items() if value is not None)
    return [
        {"key": key, "value": value if isinstance(value, str) else _json(value), "is_json": not isinstance(value, str)}
        for key, value in plain
    ]


def _json(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any) -> Any:
    match value:
        case str():
            return value if value.isascii() else value.encode(errors="replace").decode()
        case bytes():
            return base64.b64encode(value).decode()
        case float() if not math.isfinite(value):
            return None
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
    return value
