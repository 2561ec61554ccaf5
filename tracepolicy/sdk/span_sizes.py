"""This module estimates the memory that a span takes in the guard's history, and masks the values that take most."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from tracepolicy.model import attributes as names
from tracepolicy.model.conversations import conversation_ids
from tracepolicy.model.masks import MASK
from tracepolicy.model.span_records import SpanRecord

_BYTES_A_SPAN = 1000  # beside its values
_BYTES_AN_ENTRY = 64  # the place of an attribute or an item, or a number
_LARGE_VALUE = 2048
_NEVER_MASKED = (names.USER, names.TENANT, names.TOOL)  # they say whose call it is, and of what


def size_of(span: SpanRecord | ReadableSpan) -> int:
    """Return about how many bytes a span takes, with all that it refers to."""
    if isinstance(span, SpanRecord):
        held: list[Any] = [span.error, span.scope]
        resource = span.resource
    else:  # a record has no links, but a span that is still open holds its own
        held = [span.status.description, *(link.attributes for link in span.links)]
        resource = span.resource.attributes
    events = [(event.name, event.attributes) for event in span.events]
    # Spans share their resource, but each row of a decision's table has a copy.
    return _BYTES_A_SPAN + _size([span.name, span.attributes, *held, *events]) + (1 + len(events)) * _RESOURCE(resource)


def _size(values: list[Any]) -> int:
    size, seen = 0, set()
    while values:
        value = values.pop()
        if isinstance(value, str | bytes):
            size += sys.getsizeof(value)
        elif value is None or isinstance(value, int | float) or id(value) in seen:
            size += _BYTES_AN_ENTRY // 2
        elif isinstance(value, Mapping | list | tuple):
            seen.add(id(value))  # a value may contain itself
            size += _BYTES_AN_ENTRY
            values += [*value, *value.values()] if isinstance(value, Mapping) else value
        else:
            size += sys.getsizeof(value)
    return size


class _LastResource:
    """The size of a resource's text. A process nearly always has one resource, so the last is remembered."""

    _last: tuple[object, int] = (None, 0)

    def __call__(self, resource: Mapping[str, Any]) -> int:
        if (last := self._last)[0] is not resource:
            last = self._last = resource, len(str(dict(resource)))
        return last[1]


_RESOURCE = _LastResource()


def without_large_values(record: SpanRecord) -> SpanRecord:
    """Return a record with a mask for each large value, which a rule then reads as unknown."""
    events = tuple(event._replace(attributes=_masked(event.attributes)) for event in record.events)
    error = MASK if _size([record.error]) > _LARGE_VALUE else record.error
    return replace(record, attributes=_masked(record.attributes), events=events, error=error)


def _masked(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value if _size([value]) <= _LARGE_VALUE or key in _NEVER_MASKED or conversation_ids({key: value}) else MASK
        for key, value in attributes.items()
    }
