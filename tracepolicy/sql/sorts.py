"""This module finds the sorts of event in a table: those with the same kind, tool, inventory entry and outcome.

Most of a selector cannot tell the events of one sort apart, and even a large table has few sorts.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tracepolicy.sql.database import Workspace
from tracepolicy.sql.rows import Numbers, Rows
from tracepolicy.support import cutoffs

_DECIDING = ("kind", "tool", "outcome", "variant")
_FROM_THE_INVENTORY = (
    *("tool_readings", "effect", "scope", "possible_effects", "possible_scopes"),
    *("returns_sensitive", "returns_untrusted"),
)
OF_A_SORT = frozenset((*_DECIDING, *_FROM_THE_INVENTORY))


class Sorts(NamedTuple):
    """The sorts of event in one table."""

    numbers: Numbers  # of each event's sort
    examples: Rows  # one event of each sort
    described: list[tuple[Any, ...]]  # each sort's values, of which the first three are its kind, tool and outcome


def sorts_of(space: Workspace) -> Sorts:
    return space.shared(Sorts, lambda: _sorts(space.events))


def _sorts(events: Rows) -> Sorts:
    if len(events) <= cutoffs.EVENTS_TO_SORT_SINGLY:
        known: dict[tuple[Any, ...], int] = {}
        rows = zip(*(events[name].to_list() for name in _DECIDING), strict=True)
        numbers, count = np.array([known.setdefault(row, len(known)) for row in rows], np.intp), len(known)
    else:
        numbers, count = _in_columns(events)
    places = np.empty(count, np.intp)
    places[numbers] = events.at
    examples = events.only(places)
    described = zip(*(examples[name].to_list() for name in (*_DECIDING, *_FROM_THE_INVENTORY)), strict=True)
    return Sorts(numbers, examples, list(described))


def _in_columns(events: Rows) -> tuple[Numbers, int]:
    together = np.zeros(len(events), np.int64)
    for name in _DECIDING:
        numbers, count = _numbered(events[name])
        together = together * count + numbers
    return _numbered(pl.Series(together))


def _numbered(values: pl.Series) -> tuple[Numbers, int]:
    encoded = values.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode(null_encoding="encode")
    return np.from_dlpack(encoded.indices), len(encoded.dictionary)


def of_kinds(space: Workspace, kinds: tuple[str, ...]) -> Numbers:
    """Return whether each event is of one of these kinds."""
    sorts = sorts_of(space)
    return np.array([sort[0] in kinds for sort in sorts.described], bool)[sorts.numbers]
