"""This module reads and writes durations as policies spell them. In the code they are nanoseconds."""

import re
from decimal import Decimal

SECOND = 10**9
DURATION_HINT = "write a number and one of ms, s, m, h, d, such as 15m"
_UNITS = {"d": 86_400 * SECOND, "h": 3_600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 10**6}
_LONGEST = 36_500 * _UNITS["d"]  # so that a span's time plus a duration fits 64 bits


def parse_duration(text: str) -> int:
    """Return the nanoseconds of a text such as `15m`. Raises `ValueError`."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(ms|s|m|h|d)", text.strip())
    if not found:
        raise ValueError(f"`{text}` is not a duration")
    nanoseconds = int(Decimal(found[1]) * _UNITS[found[2]])
    if nanoseconds > _LONGEST:
        raise ValueError(f"`{text}` is longer than 100 years")
    return nanoseconds


def spell_duration(nanoseconds: int) -> str:
    """Write a duration in one unit, so that `parse_duration` reads it back: `90m`, `0.5ms`."""
    unit = next((unit for unit, size in _UNITS.items() if nanoseconds and nanoseconds % size == 0), "ms")
    return f"{Decimal(nanoseconds) / _UNITS[unit]:f}{unit}"


def format_duration(nanoseconds: int) -> str:
    """Write a duration for people, down to milliseconds: `15m`, `1h 30m`, `250ms`."""
    parts = []
    for unit, size in _UNITS.items():
        amount, nanoseconds = divmod(nanoseconds, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return " ".join(parts) or "0s"
