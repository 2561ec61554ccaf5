"""These functions word values for the templates of the sidecar's pages."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup, escape

from tracepolicy.model.text import counted, printable
from tracepolicy.reports.audit_summary import stamp
from tracepolicy.scan.detectors import hide
from tracepolicy.support.durations import SECOND, format_duration

_LONGEST_ID, _HEAD, _TAIL = 48, 22, 16
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


def short(name: str) -> str:
    """Shorten a long id. Ids may differ anywhere, so what is cut out is replaced by a digest."""
    if len(name := hide(name)) <= _LONGEST_ID:
        return name
    return f"{name[:_HEAD]}…{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:4]}…{name[-_TAIL:]}"


def span(nanoseconds: int) -> str:
    """Write a length of time in one unit, roughly: `40s`, `5h`."""
    seconds = max(0, nanoseconds) / SECOND
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 1.5 * size), ("s", 1))
    return f"{round(seconds / size):,}{unit}"


def field_time(nanoseconds: int | None) -> str:
    """Write a time as a field of the type `datetime-local` takes it."""
    return f"{datetime.fromtimestamp(nanoseconds // SECOND, UTC):%Y-%m-%dT%H:%M:%S}" if nanoseconds else ""


def field_value(text: str) -> Markup:
    """Return a text for a form to send back. Its secrets are hidden, but it is not made printable."""
    return escape(hide(text))


def lines(text: object) -> list[Markup]:
    """Return each line of a text as it may be shown. Secrets are hidden first, since one may take several lines."""
    return [escape(printable(line)) for line in hide(str(text)).splitlines()]


FILTERS: dict[str, Callable[..., Any]] = {
    "short": short,
    "span": span,
    "stamp": stamp,
    "duration": format_duration,
    "field_time": field_time,
    "field_value": field_value,
    "lines": lines,
    "counted": counted,
    "zip": zip,
    "number": "{:,}".format,
    "words": lambda name: name.replace("_", " "),
}
