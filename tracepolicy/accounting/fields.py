"""This module finds which fields the arguments, results, attributes and resources of many events have.

Events whose keys are the same and in the same order have the same shape, and only one of each shape is parsed.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.model.content import LONGEST_PREFIX, decode_json
from tracepolicy.sql.frames import numbered

_KEY = r'"[^"\\]{1,100}":'
_DEEPEST = 20


def shapes_of(events: pl.DataFrame, root: str) -> tuple[pl.Series, "Shapes"]:
    """Return the number of each event's shape, or null where `root` is unknown or plain text, and the shapes."""
    values = events[root]
    if root == "attributes":
        keys = values.list.eval(pl.element().struct.field("key")).list.join("\n")
    elif root == "resource":
        keys = values
    else:
        is_json = values.str.starts_with("{") | values.str.starts_with("[")
        keys = values.set(~is_json.fill_null(True), None).str.extract_all(_KEY).list.join("")
    numbers = numbered(keys)[1]
    return numbers, Shapes(root, values, numbers)


class Shapes:
    """The names in each shape, which are parsed when they are first asked for."""

    def __init__(self, root: str, values: pl.Series, numbers: pl.Series) -> None:
        first = numbers.arg_unique()
        self._root, self._values = root, values[first]
        self._rows = {number: row for row, number in enumerate(numbers[first].to_list())}
        self._names: dict[int, frozenset[str]] = {}

    def __getitem__(self, number: int) -> frozenset[str]:
        if number not in self._names:
            value = self._values[self._rows[number]]
            if self._root == "attributes":
                self._names[number] = frozenset(value.struct.field("key"))
            else:
                decoded = decode_json(value)
                self._names[number] = frozenset(decoded if self._root == "resource" else _dotted(decoded, "", 0))
        return self._names[number]


def _dotted(value: Any, above: str, depth: int) -> Iterator[str]:
    """Yield the dotted name of every field at any depth. A list's positions are no part of a name."""
    if isinstance(value, list) and depth < _DEEPEST:
        for item in value:
            yield from _dotted(item, above, depth + 1)
    elif isinstance(value, dict) and depth < _DEEPEST and len(above) <= LONGEST_PREFIX:
        for key, item in value.items():
            yield above + key
            yield from _dotted(item, f"{above}{key}.", depth + 1)
