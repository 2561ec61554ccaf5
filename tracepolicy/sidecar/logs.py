"""This module writes the sidecar's structured log, and masks secrets in it as reports do."""

import json
import logging
import sys
from datetime import UTC, datetime

from tracepolicy.model.text import printable
from tracepolicy.scan.detectors import mask

_LOGGER = logging.getLogger("tracepolicy.sidecar")


def info(message: str, **fields: object) -> None:
    _LOGGER.info(message, extra={"fields": fields})


def warning(message: str, **fields: object) -> None:
    _LOGGER.warning(message, extra={"fields": fields})


def fault(message: str, error: BaseException, **fields: object) -> None:
    """Log something that should not happen, with its stack trace."""
    _LOGGER.error(message, exc_info=error, extra={"fields": fields})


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
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        if self._as_json:
            return json.dumps({"time": time, "level": record.levelname.lower(), **fields})
        blocks = [fields.pop(name) for name, value in list(fields.items()) if "\n" in str(value)]
        head = " ".join(
            [time, record.levelname, str(fields.pop("message", "")), *(f"{k}={v}" for k, v in fields.items())]
        )
        return "\n  ".join(map(printable, [head, *(line for block in blocks for line in str(block).split("\n"))]))


def configure(form: str | None) -> None:
    """Log to standard error as `json` or `text`. With no form given, a terminal gets text and anything else JSON."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=form == "json" if form else not sys.stderr.isatty()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tracepolicy").setLevel(logging.INFO)
