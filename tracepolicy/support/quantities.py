"""These parsers read times, shares and sizes as people write them in options. Each raises `ValueError` with a hint."""

import re
import time
from datetime import UTC, datetime, timedelta

from tracepolicy.support.durations import parse_duration

DEFAULT_MEMORY = 4 * 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_time(moment: str | datetime) -> int:
    """Return nanoseconds since 1970. A time with no zone is in UTC, and a duration means that long ago."""
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment.strip())
        except ValueError:
            try:
                return max(1, time.time_ns() - parse_duration(str(moment)))
            except ValueError:
                hint = "write 2026-09-30, 2026-09-30T10:00:00Z, or how long ago, as in 7d"
                raise ValueError(f"`{moment}` is not a time; {hint}") from None
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return min(max(1, (aware - _EPOCH) // timedelta(microseconds=1) * 1000), 2**63 - 1)


def parse_share(share: str | float) -> float:
    """Return the fraction that `1%` or `0.01` stands for, which must be above 0 and at most 1."""
    text = str(share).strip()
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = -1
    if not 0 < value <= 1:
        raise ValueError(f"`{share}` is not a share; write one above 0 and up to 100%, such as 1% or 0.01")
    return value


def parse_size(size: str | int) -> int:
    """Return a number of bytes. A GB is 10^9 of them, and a GiB 2^30."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", str(size).strip().lower())
    count = int(float(found[1]) * (1024 if found[3] else 1000) ** _POWERS[found[2] or ""]) if found else 0
    if count < 1000:  # the unit was forgotten
        raise ValueError(f"`{size}` is not a size; write one such as 500MB or 2GiB")
    return count
