"""The keywords that every function takes with its traces."""

from datetime import datetime
from typing import TypedDict


class Reading(TypedDict, total=False):
    since: str | datetime | None
    until: str | datetime | None
    sample: str | float | None
    memory_limit: str | int
    cluster: str | None
    scratch: str | None
