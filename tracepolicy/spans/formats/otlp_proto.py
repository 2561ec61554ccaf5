"""This module decodes OTLP protobuf requests straight into columns.

It alone imports ptars, which limits the versions of Python. Google's runtime and a Python loop could replace it, at
several times the CPU time; `benchmarks/protobuf_decoding.py` has that loop and compares the two.
"""

import base64
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from ptars import HandlerPool

from tracepolicy.spans.damage import Damage
from tracepolicy.spans.table import Batch, as_json, assemble, attribute_lists
from tracepolicy.support.caches import sized_cache

# The OTLP fields that we read, by number. Recursive and repetitive messages stay bytes, because Arrow
# has no recursive types and because they are then decoded once for each distinct value. So do attribute values,
# whose seven alternatives would take a third of the time.
_MESSAGES = {
    "Value": "1 text string?, 2 boolean bool?, 3 integer int64?, 4 double double?, 5 array bytes?, 6 map bytes?,"
    "7 binary bytes?",
    "Attribute": "1 key string, 2 value bytes",
    "Event": "1 time fixed64, 2 name string, 3 attributes Attribute*",
    "Status": "2 message string, 3 code int32",
    "Span": "1 trace_id bytes, 2 span_id bytes, 3 trace_state string, 4 parent_id bytes, 5 name string, 6 kind int32,"
    "7 start fixed64, 8 end fixed64, 9 attributes Attribute*, 10 dropped_attributes uint32, 11 events Event*,"
    "12 dropped_events uint32, 15 status Status, 16 flags fixed32",
    "Log": "1 time fixed64, 5 body bytes, 6 attributes Attribute*, 7 dropped_attributes uint32, 9 trace_id bytes,"
    "10 span_id bytes, 11 observed fixed64, 12 name string",
    "ScopeSpans": "1 scope bytes, 2 records Span*",
    "ScopeLogs": "1 scope bytes, 2 records Log*",
    "ResourceSpans": "1 resource bytes, 2 scopes ScopeSpans*",
    "ResourceLogs": "1 resource bytes, 2 scopes ScopeLogs*",
    "span": "1 resources ResourceSpans*",
    "log": "1 resources ResourceLogs*",
}
_STRING_TAG = 0x0A  # field 1, with a length


@cache
def _handler(record: str) -> Any:
    """Return the ptars decoder for one of `_MESSAGES`."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="columns.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, label, kind in map(str.split, fields.split(",")):
            field = message.field.add(name=label, number=int(number))
            field.label = field_type.LABEL_REPEATED if kind.endswith("*") else field_type.LABEL_OPTIONAL
            if kind[0].isupper():
                field.type, field.type_name = field_type.TYPE_MESSAGE, "." + kind.rstrip("*")
            else:
                field.type = getattr(field_type, f"TYPE_{kind.rstrip('?').upper()}")
            if kind.endswith("?"):
                field.oneof_index = 0
        if "?" in fields:
            message.oneof_decl.add(name="value")
    pool = descriptor_pool.DescriptorPool()
    described = pool.AddSerializedFile(file.SerializeToString())
    return HandlerPool([described]).get_for_message(described.message_types_by_name[record])


def decode(record: str, requests: Sequence[bytes], places: Sequence[str]) -> Batch:
    """Decode requests of one signal (`span` or `log`) together. A damaged one costs no other."""
    try:
        return _decode(record, requests, places)
    except (ValueError, DecodeError, RecursionError) as error:
        if len(requests) == 1:
            return Batch(damage=[Damage(places[0], f"damaged OTLP protobuf ({error})")])
    half = len(requests) // 2
    first, second = decode(record, requests[:half], places[:half]), decode(record, requests[half:], places[half:])
    return Batch(pl.concat([first.rows, second.rows]), first.damage + second.damage)


def _decode(record: str, requests: Sequence[bytes], places: Sequence[str]) -> Batch:
    decoded = _handler(record).array_to_record_batch(pa.array(requests, pa.binary()))
    resources, request_of = _items(decoded["resources"])
    scopes, resource_of = _items(resources.field("scopes"))
    records, scope_of = _items(scopes.field("records"))
    if not len(records):
        return Batch()
    columns = {
        "origin": request_of[resource_of][scope_of],
        "resource": _each_distinct(resources.field("resource"), _resource_json)[resource_of[scope_of]],
        "instrumentation": _each_distinct(scopes.field("scope"), _scope_name)[scope_of],
        "trace_id": _hex(records.field("trace_id")),
        "span_id": _hex(records.field("span_id")),
        "name": pl.Series(records.field("name")),
        "attributes": _attributes(records.field("attributes")),
        "dropped": pl.Series(records.field("dropped_attributes")).cast(pl.Int64),
    }
    if record == "log":
        time = pl.Series(
            pc.if_else(pc.equal(records.field("time"), 0), records.field("observed"), records.field("time"))
        )
        body = _values(records.field("body"))[0]
        return assemble(record, columns | {"start": time, "end": time, "body": body}, places)
    status = records.field("status")
    columns |= {name: pl.Series(records.field(name)) for name in ("start", "end", "flags", "trace_state")}
    columns |= {
        "parent_id": _hex(records.field("parent_id")),
        "span_kind": pl.Series(records.field("kind")),
        "status": pl.Series(pc.struct_field(status, "code").fill_null(0)),
        "status_message": pl.Series(pc.struct_field(status, "message")),
        "dropped": columns["dropped"] + pl.Series(records.field("dropped_events")),
    }
    events, owner = _items(records.field("events"))
    event_columns = {
        "owner": owner,
        "name": pl.Series(events.field("name")),
        "start": pl.Series(events.field("time")),
        "attributes": _attributes(events.field("attributes")),
    }
    return assemble(record, columns, places, event_columns)


def _items(lists: Any) -> tuple[Any, Any]:
    """Return the items of a list column, and the row that each came from."""
    return lists.values, np.repeat(np.arange(len(lists)), np.diff(lists.offsets.to_numpy()))


def _hex(ids: Any) -> pl.Series:
    return pl.Series(ids).bin.encode("hex")


def _each_distinct(values: Any, read: Any) -> pl.Series:
    """Map `read` over the values, with one call for each distinct value."""
    encoded = values.dictionary_encode()
    return pl.Series([read(value) for value in encoded.dictionary.to_pylist()], dtype=pl.String)[
        pl.Series(encoded.indices)
    ]


def _attributes(lists: Any) -> pl.Series:
    texts, is_json = _values(lists.values.field("value"))
    shown = texts.to_arrow(compat_level=pl.CompatLevel.newest())
    return attribute_lists(lists.offsets.to_numpy(), lists.values.field("key"), shown, pa.array(is_json))


def _values(messages: Any) -> tuple[pl.Series, Any]:
    """Return encoded values as text, and whether each is JSON. Most are one string, and only lose their header."""
    header = _string_headers(messages)
    is_json = header == 0
    try:
        texts = _without_headers(messages, header).cast(pl.String)
    except pl.exceptions.PolarsError:
        raise ValueError("a string is not UTF-8") from None
    if not len(others := np.flatnonzero(is_json)):
        return texts, is_json
    values = _handler("Value").array_to_record_batch(messages.take(others)).to_struct_array()
    is_json[others] = pc.and_(values.field("text").is_null(), values.field("binary").is_null())
    places = np.arange(len(texts))
    places[others] = np.arange(len(others)) + len(texts)
    return texts.append(pl.Series(_texts(values))).rechunk()[places], is_json


def _without_headers(messages: Any, headers: Any) -> pl.Series:
    """Return what follows each header, with no copy of it. A message whose header is 0 gives nothing."""
    _, offsets, data = messages.buffers()
    if not data:
        return pl.Series([b""] * len(messages), dtype=pl.Binary)
    bounds = np.frombuffer(offsets, np.int32)[messages.offset :][: len(messages) + 1]
    halves = np.repeat(bounds, 2)[:-1]
    halves[1::2] = np.where(headers, bounds[:-1] + headers, bounds[1:])
    both = pa.Array.from_buffers(pa.binary(), len(halves) - 1, [None, pa.py_buffer(halves), data])
    return pl.Series(both).gather_every(2, offset=1)


def _string_headers(messages: Any) -> Any:
    """Return the size of the tag and length of each value that is exactly one string of under 2 MB, and else 0."""
    _, offsets, data = messages.buffers()
    if not data:
        return np.zeros(len(messages), np.int32)
    bounds = np.frombuffer(offsets, np.int32)[messages.offset :][: len(messages) + 1]
    starts, sizes, content = bounds[:-1], np.diff(bounds), np.frombuffer(data, np.uint8)

    def byte(rows: Any, at: int) -> Any:
        return content.take(starts[rows] + at, mode="clip").astype(np.int32)

    is_string, first = byte(slice(None), 0) == _STRING_TAG, byte(slice(None), 1)
    header = np.where(is_string & (first < 0x80) & (first + 2 == sizes), 2, 0).astype(np.int32)
    rows = np.flatnonzero(is_string & (first >= 0x80))
    length = first[rows] & 0x7F
    for at in (2, 3):  # the length is a varint: seven bits a byte, and the eighth says that more follow
        digit = byte(rows, at)
        length |= (digit & 0x7F) << 7 * (at - 1)
        header[rows[(digit < 0x80) & (length + at + 1 == sizes[rows])]] = at + 1
        rows, length = rows[digit >= 0x80], length[digit >= 0x80]
    return header


def _texts(values: Any) -> Any:
    """Return each value as text: a string as it is, anything else as JSON."""
    choices = [pc.struct_field(values, "text")]
    for name in ("integer", "boolean", "double", "array", "map", "binary"):
        present = pc.struct_field(values, name)
        if present.null_count == len(present):
            continue
        if name in ("integer", "boolean"):
            choices.append(present.cast(pa.string()))
        else:
            encoded = present.dictionary_encode()
            spelled = [_spell(name, value) for value in encoded.dictionary.to_pylist()]
            choices.append(pa.array(spelled, pa.string()).take(encoded.indices))
    return pc.coalesce(*choices) if len(choices) > 1 else choices[0]


def _spell(kind: str, value: Any) -> str:
    if kind == "binary":
        return base64.b64encode(value).decode()
    if kind == "array":
        return as_json([_plain(item) for item in common_pb2.ArrayValue.FromString(value).values])
    if kind == "map":
        return as_json(_plain_map(common_pb2.KeyValueList.FromString(value).values))
    return as_json(value if math.isfinite(value) else None)


def _plain(value: common_pb2.AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return _plain_map(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case "double_value":
            return value.double_value if math.isfinite(value.double_value) else None
        case scalar:
            return getattr(value, scalar)


def _plain_map(entries: Any) -> dict[str, Any]:
    return {entry.key: _plain(entry.value) for entry in entries}


@sized_cache(megabytes=4)
def _resource_json(message: bytes) -> str:
    return as_json(_plain_map(resource_pb2.Resource.FromString(message).attributes))


def _scope_name(message: bytes) -> str:
    return common_pb2.InstrumentationScope.FromString(message).name
