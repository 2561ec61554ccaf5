"""This module writes the sidecar's structured log, and masks secrets in it as reports do."""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tracepolicy.model.text import printable
from tracepolicy.scan.detectors import mask

_LOGGER = logging.getLogger("tracepolicy.sidecar")
_PERIOD_SECONDS, _MOST_IN_A_PERIOD = 60, 20


def info(message: str, **fields: object) -> None:
    _LOGGER.info(message, extra={"fields": fields})


def warning(message: str, **fields: object) -> None:
    _LOGGER.warning(message, extra={"fields": fields})


def fault(message: str, error: BaseException, **fields: object) -> None:
    """Log something that should not happen, with its stack trace."""
    _LOGGER.error(message, exc_info=error, extra={"fields": fields})


@dataclass
class _Period:
    start: float
    written: set[int] = field(default_factory=set)
    left_out: int = 0


class RepeatFilter(logging.Filter):
    """A filter that lets a warning or fault through once a minute, and twenty that differ only in their details.

    The next line of the kind that passes says in `repeats` how many were left out.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock, self._lock = clock, threading.Lock()
        self._periods: dict[object, _Period] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        fields = getattr(record, "fields", {})
        # A library's message may have its details in it, so its place in the code stands for it.
        kind = record.msg if record.name == _LOGGER.name else (record.pathname, record.lineno)
        line = hash((record.getMessage(), str(fields), record.exc_info and record.exc_info[0]))
        with self._lock:
            period = self._periods.setdefault(kind, _Period(now := self._clock()))
            if now - period.start >= _PERIOD_SECONDS:
                period.start, period.written = now, set()
            if line in period.written or len(period.written) >= _MOST_IN_A_PERIOD:
                period.left_out += 1
                return False
            period.written.add(line)
            record.fields, period.left_out = fields | {"repeats": period.left_out or None}, 0
        return True


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {"message": record.getMessage(), **getattr(record, "fields", {})}
        if record.exc_info:
            fields["error"] = self.formatException(record.exc_info)
        fields = {
            name: value if isinstance(value, int | float) else mask(str(value))
            for name, value in fields.items()
            if value is not None
        }
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        if self._as_json:
            return json.dumps({"time": when, "level": record.levelname.lower(), **fields})
        blocks = [fields.pop(name) for name, value in list(fields.items()) if "\n" in str(value)]
        head = " ".join(
            [when, record.levelname, str(fields.pop("message", "")), *(f"{k}={v}" for k, v in fields.items())]
        )
        return "\n  ".join(map(printable, [head, *(line for block in blocks for line in str(block).split("\n"))]))


def configure(form: str | None) -> None:
    """Log to standard error as `json` or `text`. With no form given, a terminal gets text and anything else JSON."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=form == "json" if form else not sys.stderr.isatty()))
    handler.addFilter(RepeatFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tracepolicy").setLevel(logging.INFO)
