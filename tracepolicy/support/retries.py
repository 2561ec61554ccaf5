"""These helpers say how long to wait before a failed request is tried again."""

import math
import random
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime


def retry_after(header: str | None) -> float | None:
    """Return the seconds that a `Retry-After` header asks for, as a number or as a date. Nonsense gives None."""
    if not header:
        return None
    with suppress(ValueError):
        return max(0.0, seconds) if math.isfinite(seconds := float(header)) else None
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header)
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return None


def backoff(failures: int, first: float, longest: float) -> float:
    """Return the seconds to wait after so many failures in a row: `first`, doubled each time up to `longest`.

    Up to half is taken off at random, so that senders that failed together do not all come back together.
    """
    return min(first * 2.0 ** min(failures - 1, 64), longest) * random.uniform(0.5, 1)
