"""This module types the keywords that say which traces to read and how, which the API's functions share."""

from datetime import datetime
from typing import TypedDict


class Reading(TypedDict, total=False):
    """The keywords of `audit` that `drift`, `gate`, `replay`, `review` and `save_baseline` take too."""

    since: str | datetime | None
    until: str | datetime | None
    sample: str | float | None
    memory_limit: str | int
    cluster: str | None
    scratch: str | None
