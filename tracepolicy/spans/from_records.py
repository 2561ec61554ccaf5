"""This module turns the SDK's span records into the rows that they would give after an OTLP export."""

import base64
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from tracepolicy.model.span_records import SpanRecord
from tracepolicy.spans.table import SCHEMA, STATUS_ERROR, STATUS_OK, as_json, attribute_lists

_FLAT = {name: kind for name, kind in SCHEMA.items() if name != "attributes"}
_ATTRIBUTES_AT = SCHEMA.names().index("attributes")


def span_rows(records: Iterable[SpanRecord]) -> pl.DataFrame:
    """Return a row of the span table for each record, and for each of its events."""
    given = list(records)
    rows = [row for each in zip(given, resource_texts(given), strict=True) for row in _rows(*each)]
    attributes = _attribute_lists([row.pop("attributes") for row in rows])
    return pl.DataFrame(rows, schema=_FLAT).insert_column(_ATTRIBUTES_AT, attributes.alias("attributes"))


def resource_texts(records: Sequence[SpanRecord]) -> list[str]:
    """Return each record's resource as JSON. Most share one, which is encoded once."""
    resources = {id(record.resource): record.resource for record in records}
    texts = {key: _json(resource) for key, resource in resources.items()}
    return [texts[id(record.resource)] for record in records]


def _rows(record: SpanRecord, resource: str) -> Iterator[dict[str, Any]]:
    shared = {
        "trace_id": record.trace_id,
        "span_id": record.span_id,
        "instrumentation": record.scope,
        "resource": resource,
        "span_start": record.start,
    }
    yield shared | {
        "record": "span",
        "parent_id": record.parent_id,
        "name": record.name,
        "span_kind": record.kind,
        "start": record.start,
        "end": max(record.start, record.end),
        "status": STATUS_OK * record.is_ok if record.error is None else STATUS_ERROR,
        "status_message": record.error or None,
        "flags": record.flags,
        "dropped": record.dropped,
        "attributes": record.attributes,
    }
    for position, (name, time, attributes) in enumerate(record.events):
        own = {"name": name, "start": time, "end": time, "attributes": attributes, "position": position}
        yield shared | own | {"record": "event"}


def _attribute_lists(of_rows: Iterable[Mapping[str, Any]]) -> pl.Series:
    offsets, keys, values = [0], [], []
    for attributes in of_rows:
        for key, value in attributes.items():
            if value is not None:
                keys.append(key)
                values.append(_plain(value))
        offsets.append(len(keys))
    is_json = [not isinstance(value, str) for value in values]
    texts = [value if isinstance(value, str) else _json(value) for value in values]
    return attribute_lists(
        offsets, pa.array(keys, pa.string_view()), pa.array(texts, pa.string_view()), pa.array(is_json, pa.bool_())
    )


def _json(value: Any) -> str:
    return as_json(_plain(value))


def valid_text(text: str) -> str:
    """Return a text with `?` for each lone surrogate, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _plain(value: Any) -> Any:
    match value:
        case str():
            return valid_text(value)
        case bytes():
            return base64.b64encode(value).decode()
        case float() if not math.isfinite(value):
            return None
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
    return value
