"""This module redacts an OTLP protobuf message in place, by the same rules as the span table."""

import base64
import json
import math
from collections.abc import Iterator
from typing import Any

import polars as pl
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from tracepolicy.model.masks import MASK
from tracepolicy.redaction.storage import EVENT_NAME, StorageRedactor

_Slot = tuple[Any, str | None, str]  # a message, the name of one of its fields or None for a whole value, and its text
_SHORTEST_SENSITIVE_NUMBER = 10**12  # a smaller integer is not searched
_encode = json.JSONEncoder(ensure_ascii=False).encode


def redact_message(request: Any, redactor: StorageRedactor) -> None:
    """Redact an export request of spans or of log records. Fields that we do not know are dropped."""
    if not redactor.is_active:
        return
    request.DiscardUnknownFields()  # they cannot be redacted
    slots: list[_Slot] = []
    _gather(request, redactor, slots)
    before = pl.Series([text for _, _, text in slots], dtype=pl.String)
    if (after := redactor.texts(before)) is not before:
        for at in (before != after).arg_true():
            message, field, _ = slots[at]
            if field:
                setattr(message, field, after[at])
            else:
                _replace(message, after[at])


def _gather(message: Any, redactor: StorageRedactor, slots: list[_Slot]) -> None:
    """Add every text in a message to `slots`. A value that is redacted because of its name is replaced at once."""
    if isinstance(message, LogRecord) and message.HasField("body"):
        named = next((each.value for each in message.attributes if each.key == EVENT_NAME), AnyValue())
        if redactor.omits_body(message.event_name, named.string_value if named.WhichOneof("value") else None):
            message.body.string_value = MASK
    for field, value in message.ListFields():
        if field.message_type is None:
            if isinstance(value, str):
                slots.append((message, field.name, value))
        elif field.message_type is KeyValue.DESCRIPTOR:
            for entry in value:
                _gather_entry(entry, redactor, slots)
        else:
            for item in value if field.is_repeated else [value]:
                (_gather_value if isinstance(item, AnyValue) else _gather)(item, redactor, slots)


def _gather_entry(entry: KeyValue, redactor: StorageRedactor, slots: list[_Slot]) -> None:
    name, value = entry.key, entry.value
    slots.append((entry, "key", name))
    if not redactor.action_for(name) or not value.WhichOneof("value"):
        _gather_value(value, redactor, slots)
    elif (redacted := redactor.attribute(name, text := _text(value))) != text:
        _replace(value, redacted)


def _gather_value(value: AnyValue, redactor: StorageRedactor, slots: list[_Slot]) -> None:
    if text := value.string_value:
        slots.append((value, "string_value", text))
    elif abs(number := value.int_value) >= _SHORTEST_SENSITIVE_NUMBER:
        slots.append((value, "string_value", str(number)))
    elif not number and value.WhichOneof("value") in ("array_value", "kvlist_value", "bytes_value"):
        for entry in _entries(value) if redactor.omit else ():
            if redactor.action_for(entry.key) == "omit":
                entry.value.string_value = MASK
        slots.append((value, None, _text(value)))


def _entries(value: AnyValue) -> Iterator[KeyValue]:
    """Yield the entries of every map within a value."""
    for entry in value.kvlist_value.values:
        yield entry
        yield from _entries(entry.value)
    for item in value.array_value.values:
        yield from _entries(item)


def _text(value: AnyValue) -> str:
    """Return a value as the span table spells it. A map is redacted whole, since its names tell of its values."""
    plain = _scalar(value)
    return plain if isinstance(plain, str) else _json(value)


def _scalar(value: AnyValue) -> object:
    if (kind := value.WhichOneof("value")) == "bytes_value":
        return base64.b64encode(value.bytes_value).decode()
    if kind == "double_value" and not math.isfinite(value.double_value):
        return None
    return kind and getattr(value, kind)


def _json(value: AnyValue) -> str:
    """Return a value's JSON. A key that is repeated stays so, or only its last value would be redacted."""
    if value.HasField("array_value"):
        return f"[{','.join(map(_json, value.array_value.values))}]"
    if value.HasField("kvlist_value"):
        return f"{{{','.join(f'{_encode(each.key)}:{_json(each.value)}' for each in value.kvlist_value.values)}}}"
    return _encode(_scalar(value))


def _replace(value: AnyValue, redacted: str) -> None:
    """Give a value its redacted text. A list or a map keeps its shape, unless it became a token."""
    if isinstance(_scalar(value), str):
        value.string_value = redacted
        return
    try:
        _update(value, json.loads(redacted, object_pairs_hook=list))
    except ValueError:
        value.string_value = redacted


def _update(value: AnyValue, redacted: Any) -> None:
    if isinstance(redacted, str) and redacted != _scalar(value):
        value.string_value = redacted
    elif value.HasField("array_value"):
        for item, new in zip(value.array_value.values, redacted, strict=True):
            _update(item, new)
    elif value.HasField("kvlist_value"):
        for entry, (key, new) in zip(value.kvlist_value.values, redacted, strict=True):
            entry.key = key
            _update(entry.value, new)
