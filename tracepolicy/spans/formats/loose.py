"""These helpers read ids, times and values in any of their usual spellings, for the JSON formats other than OTLP."""

import hashlib
import math
import re
import string
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from tracepolicy.spans.formats import otlp_json as otlp
from tracepolicy.support.caches import sized_cache
from tracepolicy.support.durations import SECOND

Json = dict[str, Any]
# Converts one record when called, so that a bad record fails alone.
Conversion = Callable[[], otlp.ResourceRecords]

_UUID = re.compile("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_BASE64_IDS = {16: re.compile(r"[\w+/-]{11}=", re.ASCII), 32: re.compile(r"[\w+/-]{22}==", re.ASCII)}
_NUMBER = re.compile(r"[0-9.]+([eE]\+?[0-9]{1,2})?")
_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_STATUSES = {"ok": 1, "error": 2}


def first(record: Mapping[str, Any], *keys: str) -> Any:
    """Return the value of the first of these keys that is there and is not null."""
    for key in keys:
        if (found := record.get(key)) is not None:
            return found
    return None


@sized_cache(megabytes=2)
def plain_key(key: str) -> str:
    """Return a key in lower case with no underscores, so that `startTime`, `start_time` and `StartTime` are one."""
    return key.lower().replace("_", "")


def by_plain_key(fields: Json) -> Json:
    """Return the fields that are not null, under their plain keys."""
    # This runs for every field of every record, so `is_null` is spelled out.
    return {
        plain_key(key): item
        for key, item in fields.items()
        if item is not None and not (type(item) is float and math.isnan(item))
    }


def is_null(plain: Any) -> bool:
    """Tell whether a value is null, or the NaN that a data frame has in an empty cell."""
    return plain is None or (isinstance(plain, float) and math.isnan(plain))


def without_nulls(fields: Json) -> Json:
    return {key: item for key, item in fields.items() if item is not None}


def as_object(plain: Any) -> Json:
    """Return an object, which may be kept as JSON text. Anything else gives an empty one."""
    try:
        decoded = msgspec.json.decode(plain) if isinstance(plain, str) else plain
    except ValueError:
        return {}
    return decoded if isinstance(decoded, dict) else {}


def as_list(plain: Any) -> list[Any]:
    """Return a list, which PowerShell and XML converters write as the bare item if it has only one."""
    return plain if isinstance(plain, list) else [] if plain is None else [plain]


def record(item: Any) -> Json:
    """Return an item of a list of records, or raise `ValueError` if it is empty or is no object."""
    if not isinstance(item, dict) or not item:
        raise ValueError(why_unreadable(item))
    return item


def why_unreadable(item: Any) -> str:
    """Say why an item that no format reads is not a record."""
    if isinstance(item, dict):
        return "it lacks a span's ids or its start time" if item else "it is empty"
    kinds = {str: "text", list: "a list", bool: "a boolean"}
    return "it is null" if item is None else f"it is {kinds.get(type(item), 'a number')}, not an object"


def any_id(spelled: Any, digits: int) -> str:
    """Return an id as `hex_id` does, but derive one from an id that is too long, for formats that allow any."""
    if isinstance(spelled, float) and spelled.is_integer() and spelled < 2**53:  # a column of integers with nulls
        spelled = int(spelled)
    if isinstance(spelled, str) and "-" in spelled and _UUID.fullmatch(spelled):
        spelled = spelled.lower()
    found = hex_id(spelled, digits)
    fits = found.endswith("=") or (len(found) <= digits and not found.startswith("-"))
    return found if fits else derived_id(found.lower(), digits)


def hex_id(spelled: Any, digits: int) -> str:
    """Return an id as so many hex digits, or as the base64 that it came in, which the OTLP/JSON decoder reads.

    It may be hex with or without `0x` and its leading zeros, a UUID, an integer, base64, or a name that a person gave.
    """
    if isinstance(spelled, str) and len(spelled) == digits and not spelled.strip(string.hexdigits):
        return spelled
    if isinstance(spelled, float):
        raise ValueError("an id was saved as a floating-point number, and so lost digits")
    text = "" if spelled is None else str(spelled).strip()
    if isinstance(spelled, int) or (len(text) > digits and re.fullmatch("[0-9]{1,39}", text)):
        return f"{int(text):0{digits}x}"
    text = text.removeprefix("0x")
    if digits == 32 and _UUID.fullmatch(text):
        text = text.replace("-", "")
    if not text.strip(string.hexdigits):
        return text and text.rjust(digits, "0")
    return text if _BASE64_IDS[digits].fullmatch(text) else derived_id(text, digits)


def derived_id(name: str, digits: int) -> str:
    """Return a stable id for a record whose own is not an OpenTelemetry id."""
    return hashlib.sha256(name.encode()).hexdigest()[:digits]


def nanoseconds(spelled: Any) -> int:
    """Read an ISO time (UTC unless it says otherwise), or an epoch time whose size gives its unit. No time is 0."""
    try:
        return _checked(_nanoseconds(spelled))
    except (ValueError, ArithmeticError):
        raise ValueError(f"`{str(spelled)[:40]}` is not a time") from None


def _nanoseconds(spelled: Any) -> int:
    if spelled is None or spelled == "":
        return 0
    if type(spelled) is int:
        return spelled * unit_of(spelled)
    if isinstance(spelled, list):  # JavaScript's [seconds, nanoseconds]
        seconds, rest = spelled
        return int(seconds) * SECOND + int(rest)
    if isinstance(spelled, datetime):
        spelled = spelled.isoformat()
    if isinstance(spelled, str) and not is_number(spelled):
        moment = datetime.fromisoformat(re.sub(r"[.,][0-9]+| UTC$", "", spelled))
        fraction = re.search(r"[.,]([0-9]{1,9})", spelled)
        whole = int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
        return whole * SECOND + (int(fraction[1].ljust(9, "0")) if fraction else 0)
    number = Decimal(str(spelled))
    return int(number * unit_of(number))


def is_number(spelled: Any) -> bool:
    """Tell whether a value is a number that is not negative, or the text of one."""
    return isinstance(spelled, int | float | str) and bool(_NUMBER.fullmatch(str(spelled).replace("e-", "e")))


def unit_of(epoch_time: Decimal | int) -> int:
    """Return the nanoseconds in the unit that an epoch time of this size must be in."""
    units = ((10**11, SECOND), (10**14, 10**6), (10**17, 10**3))
    return next((unit for below, unit in units if epoch_time < below), 1)


def from_microseconds(spelled: Any) -> int:
    try:
        return _checked(int(float(spelled or 0)) * 1000)  # exact until the year 2255
    except (ValueError, ArithmeticError):
        raise ValueError(f"`{str(spelled)[:40]}` is not a number of microseconds") from None


@sized_cache(megabytes=1)
def _word(spelled: str) -> str:
    return re.split("[._]", spelled)[-1].lower()


def _code(spelled: Any, names: Mapping[str, int]) -> int:
    if isinstance(spelled, int) or str(spelled).isdecimal():
        return int(spelled)
    return names.get(_word(str(spelled)), 0)


def kind_code(spelled: Any) -> int:
    """Return OTLP's number for a span kind: `2`, `server`, `SPAN_KIND_SERVER` and `SpanKind.SERVER` are all 2."""
    return _code(spelled, _KINDS)


def status_code(spelled: Any) -> int:
    return _code(spelled, _STATUSES)


def value(plain: Any) -> otlp.AnyValue:
    """Return a plain JSON value as an OTLP value."""
    match plain:
        case str():
            return otlp.AnyValue(string_value=plain)
        case None:
            return otlp.AnyValue()
        case bool():
            return otlp.AnyValue(bool_value=plain)
        case int():
            return otlp.AnyValue(int_value=plain)
        case float():
            return otlp.AnyValue(double_value=plain)
        case list():
            return otlp.AnyValue(array_value=otlp.Array(tuple(map(value, plain))))
        case dict():
            return otlp.AnyValue(kvlist_value=otlp.Map(attributes(plain)))
    return otlp.AnyValue(string_value=str(plain))


def plain_attributes(spelled: Any) -> Json:
    """Return attributes as a map, from a map, the JSON text of one, or a list of keys and plain or typed values."""
    if isinstance(spelled, str):
        spelled = msgspec.json.decode(spelled or "{}")
    if isinstance(spelled, list):
        return {str(entry["key"]): _untyped(entry.get("value")) for entry in spelled}
    return dict((spelled or {}).items())


def _untyped(typed: Any) -> Any:
    """Return the plain value of an OTLP value, whose keys may be in snake_case and whose unused ones may be null."""
    if not isinstance(typed, dict):
        return typed
    match by_plain_key(typed):
        case {"stringvalue": plain} | {"boolvalue": plain} | {"bytesvalue": plain}:
            return plain
        case {"intvalue": number}:
            return int(number)
        case {"doublevalue": number}:
            return float(number)
        case {"arrayvalue": array}:
            return [_untyped(item) for item in array.get("values") or ()]
        case {"kvlistvalue": entries}:
            return plain_attributes(entries.get("values"))
        case fields:
            return typed if fields else None


def attributes(spelled: Any) -> tuple[otlp.Attribute, ...]:
    """Return OTLP attributes from any spelling that `plain_attributes` reads."""
    plain = spelled if isinstance(spelled, dict) else plain_attributes(spelled)
    return tuple(otlp.Attribute(str(key), value(item)) for key, item in plain.items())


def event(name: Any, time: int, fields: Any) -> otlp.Event:
    return otlp.Event(name=str(name or ""), time_unix_nano=_checked(time), attributes=attributes(fields))


def _checked(time: int) -> int:
    if not 0 <= time < 2**63:
        raise ValueError(f"the time {time} is out of range")
    return time


def one_span(
    *,
    trace_id: Any,
    span_id: Any,
    parent_id: Any,
    name: Any,
    start: int,
    end: int,
    tags: Any,
    kind: Any = 0,
    status: Any = 0,
    message: Any = None,
    events: Iterable[otlp.Event] = (),
    resource: Any = None,
    scope: Any = None,
    trace_state: Any = None,
    remote_parent: bool = False,
) -> otlp.ResourceRecords:
    """Return one span, with its resource and scope, in the typed form of OTLP/JSON."""
    span = otlp.Span(
        trace_id=hex_id(trace_id, 32),
        span_id=hex_id(span_id, 16),
        parent_span_id=hex_id(parent_id, 16),
        name=str(name or ""),
        kind=min(max(kind_code(kind), 0), 5),
        start_time_unix_nano=_checked(start),
        end_time_unix_nano=_checked(end),
        attributes=attributes(tags),
        events=tuple(events),
        status=otlp.Status(code=min(max(status_code(status), 0), 2), message=str(message or "")),
        flags=0x300 if remote_parent else 0,
        trace_state=trace_state if isinstance(trace_state, str) else "",
    )
    scoped = otlp.ScopeRecords(scope=otlp.InstrumentationScope(str(scope or "")), spans=(span,))
    return otlp.ResourceRecords(resource=otlp.Resource(attributes(resource)), scope_spans=(scoped,))


def tagged_fields(tags: Json) -> Json:
    """Return the arguments of `one_span` that Jaeger and Zipkin keep in tags, since their spans lack the fields."""
    error = tags.get("error")
    failed = error is not None and str(error).lower() != "false"
    said = tags.get("error.message") if str(error).lower() == "true" else error
    return {
        "status": "error" if failed else tags.get("otel.status_code"),
        "message": tags.get("otel.status_description") or (said if failed else None),
        "scope": first(tags, "otel.scope.name", "otel.library.name"),
        "trace_state": tags.get("w3c.tracestate"),
    }
