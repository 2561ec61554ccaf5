"""This module redacts an OTLP protobuf message in place, by the same rules as the span table."""

from typing import Any

import polars as pl
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from tracepolicy.model.masks import MASK
from tracepolicy.redaction.storage import EVENT_NAME, StorageRedactor

_Slot = tuple[Any, str, str]  # a message, the name of one of its fields, and the text of that field
_SHORTEST_SENSITIVE_NUMBER = 10**12  # a smaller integer is not searched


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
            setattr(slots[at][0], slots[at][1], after[at])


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
    if redactor.action_for(name) and (kind := value.WhichOneof("value")):
        value.string_value = redactor.attribute(name, str(getattr(value, kind)))
    else:
        _gather_value(value, redactor, slots)


def _gather_value(value: AnyValue, redactor: StorageRedactor, slots: list[_Slot]) -> None:
    if text := value.string_value:
        slots.append((value, "string_value", text))
    elif abs(number := value.int_value) >= _SHORTEST_SENSITIVE_NUMBER:
        slots.append((value, "string_value", str(number)))
    elif not number:
        _gather(value, redactor, slots)
