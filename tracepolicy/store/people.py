"""This module notes which users and tenants each trace names, so that the guard need not read the others' traces.

The note is a Bloom filter of 63 bits. It may say that a trace names someone whom it does not, and never the reverse.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Mapping
from hashlib import sha256
from typing import Literal, NamedTuple

from tracepolicy.store.judging_queue import BACKLOG

Role = Literal["user", "tenant"]
ROLES: tuple[Role, ...] = ("user", "tenant")
ANYONE = 0  # the bits that every trace has


class WaitingTrace(NamedTuple):
    """A trace that waits to be judged, with the range of its batches that are new."""

    trace_key: str
    unjudged_batch: int | None
    last_batch: int


def bits_of(role: str, name: str) -> int:
    """Return the bits that one user or tenant sets in a filter."""
    return sum({1 << byte % 63 for byte in sha256(f"{role} {name}".encode()).digest()[:5]})


def filters_of(named: Mapping[Role, Collection[tuple[str, str]]]) -> defaultdict[str, int]:
    """Return the filter of each trace, given for each role the pairs of a name and a trace's key."""
    filters: defaultdict[str, int] = defaultdict(int)
    for role, pairs in named.items():
        for name, trace_key in pairs:
            filters[trace_key] |= bits_of(role, name)
    return filters


def waiting_traces(database: sqlite3.Connection, people: Collection[int], most: int) -> list[WaitingTrace]:
    """Return up to `most` of the live traces that await judging and may name one of these people, given by bits."""
    names_one = " OR ".join(f"people & {bits:d} = {bits:d}" for bits in people) or "false"
    query = f"SELECT {', '.join(WaitingTrace._fields)} FROM traces WHERE dirty < ? AND ({names_one}) LIMIT ?"
    return list(map(WaitingTrace._make, database.execute(query, [BACKLOG, most])))
