"""This module finds the spans in a JSON document, whichever tool wrote it and whatever it is wrapped in."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tracepolicy.model.text import counted
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.formats import flat, flat_logs, jaeger, langfuse, loose, otlp_variants, zipkin
from tracepolicy.spans.formats.otlp_json import ExportRequest, ResourceRecords

# Each has `claims`, which tells whether an object is in its format, and `conversions`, which yields a function for each
# of the object's records. The first format that claims an object reads it.
FORMATS = (otlp_variants, jaeger, zipkin, langfuse, flat, flat_logs)

_PACKED_REQUEST = re.compile(r'\s*\{\s*"resource_?(?i:spans|logs)"')
_LONE_SURROGATE = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}")
_METRICS = {"resourceMetrics", "resource_metrics", "scopeMetrics"}
# What Python raises when code walks JSON that has another shape than it expects.
MISSHAPEN = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError)


class NotTraces(Exception):
    """An error for well-formed JSON that is in none of the formats."""


def with_whole_characters(json_text: str) -> str:
    """Replace each escaped half of a surrogate pair that stands alone with U+FFFD.

    JavaScript cuts strings between the halves of a character, and Arrow cannot hold a half.
    """
    if "\\ud" not in json_text and "\\uD" not in json_text:
        return json_text
    return _LONE_SURROGATE.sub(lambda found: found[1] or "\\ufffd", json_text)


def to_request(document: Any, place: str, *, sure: bool = False) -> tuple[ExportRequest, list[Damage]]:
    """Return the records that could be read, as an OTLP request, and what was wrong with the others.

    Raises `NotTraces` if no format claims any of the document, unless the caller is `sure` that it holds traces.
    """
    records, faults, claimed = [], Counter[str](), False
    for conversions in _claims(document):
        claimed = True
        try:
            for convert in conversions:
                try:
                    records.append(convert())
                except MISSHAPEN as error:
                    faults[_cause(error)] += 1
        except MISSHAPEN as error:
            faults[_cause(error)] += 1
    if not claimed and not sure and not _is_empty(document):
        raise NotTraces
    damage = [Damage(place, f"{counted(n, 'record')} could not be read: {cause}", n) for cause, n in faults.items()]
    return ExportRequest(resource_spans=tuple(records)), damage


def _claims(document: Any) -> Iterator[Iterator[loose.Conversion]]:
    """Walk a document, and yield the conversions of each object that a format claims as its own."""
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending.extend(reversed(value))
        elif isinstance(value, dict):
            reader = next((each for each in FORMATS if each.claims(value)), None)
            if reader:
                yield reader.conversions(value)
            else:
                pending.extend(reversed(value.values()))
        elif isinstance(value, str) and _PACKED_REQUEST.match(value):  # a queue's or a log service's envelope
            try:
                pending.append(json.loads(with_whole_characters(value), strict=False))
            except (ValueError, RecursionError):
                yield iter([_damaged_request])


def _damaged_request() -> ResourceRecords:
    raise ValueError("a request that is kept as a string is damaged or cut off")


def _is_empty(document: Any) -> bool:
    """Tell whether a document is an export with no spans, as opposed to a document of another kind."""
    if isinstance(document, dict):
        return bool(_METRICS & document.keys()) or not any(document.values())
    return bool(document == [])


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, AttributeError | TypeError | ArithmeticError):
        return "a field has the wrong type"
    return str(error).replace("$.scopeSpans[0].spans[0].", "")
