"""This module makes the span table ready for dialects: each record once, with its parent and its attributes."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tracepolicy.events.copies import each_once
from tracepolicy.events.lost_fields import with_lost_fields
from tracepolicy.events.moved_content import with_moved_content
from tracepolicy.events.parents import parents_of
from tracepolicy.events.tree import NONE, Rows, Tree, mask_of, take
from tracepolicy.sql.frames import is_known, no_values


class Records:
    """The spans, span events and log records of a table. The last two count as children of their span."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = with_lost_fields(with_moved_content(each_once(rows)))
        self._owners, self._codes, self._values, self.keys = _entries(self.rows["attributes"])
        self._columns: dict[str, pl.Series | None] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _parents(self) -> Rows:
        return parents_of(self.rows)

    @cached_property
    def tree(self) -> Tree:
        return Tree(self._parents)

    @property
    def parent_missing(self) -> pl.Series:
        return pl.Series(self._parents == NONE) & is_known(self.rows["parent_id"])

    def column(self, reference: str) -> pl.Series | None:
        """Return the column that a function in `dialects.base` refers to, or None if no record has such a thing."""
        if reference not in self._columns:
            kind, *arguments = reference.split("\t")
            self._columns[reference] = _FINDERS[kind](self, *arguments) if arguments else self.rows[kind]
        return self._columns[reference]

    def attribute(self, key: str) -> pl.Series | None:
        """Return each record's value of an attribute, or None if no record has it."""
        return self.column(f"attribute\t{key}")

    def flattened(self, prefix: str) -> pl.Series | None:
        """Return each record's attributes with this prefix as one JSON text, or None if no record has any."""
        return self.column(f"flattened\t{prefix}")

    def _attribute(self, key: str) -> pl.Series | None:
        if key not in self.keys:
            return None
        found = np.flatnonzero(self._codes == self.keys[key])
        at = np.full(len(self), NONE)
        at[self._owners[found]] = found
        return take(self._values, at)

    def _of_parent(self, key: str) -> pl.Series | None:
        values = self._attribute(key)
        return None if values is None else take(values, self.tree.parents)

    @cached_property
    def _has_events_or_logs(self) -> bool:
        return bool((self.rows["record"] != "span").any())

    @cached_property
    def _attached(self) -> pl.DataFrame:
        """The span events and log records that have a span, in their order within it."""
        attached = self.rows.select("record", "name", "start", "position").with_columns(
            row=pl.int_range(pl.len()), owner=pl.Series(self.tree.parents)
        )
        if (named := self._attribute("event.name")) is not None:
            attached = attached.with_columns(name=pl.coalesce(named, "name"))
        return attached.filter(pl.col("record") != "span", pl.col("owner") != NONE).sort("position", "start")

    def _of_event(self, name: str, key: str) -> pl.Series | None:
        if key not in self.keys or not self._has_events_or_logs:
            return None
        if (attached := self._attached.filter(name=name)).is_empty():
            return None
        values = self._attribute(key)
        assert values is not None
        attached = attached.filter(values.gather(attached["row"]).is_not_null())
        at = np.full(len(self), NONE)
        at[attached["owner"].to_numpy()] = attached["row"].to_numpy()
        return take(values, at)

    def first_of(
        self, keys: Sequence[str], rows: Rows, read: Callable[[pl.Series], pl.Series] | None = None
    ) -> pl.Series:
        """Return for each of these rows the value of the first of these attributes that it has.

        `read` changes the values first, and one that it makes null does not count.
        """
        if not keys:
            return no_values(len(rows), pl.String())
        ranks, places = np.full(len(self.keys), NONE), np.full(len(self), NONE)
        ranks[[self.keys[key] for key in keys]] = np.arange(len(keys))
        places[rows] = np.arange(len(rows))
        found = np.flatnonzero((ranks != NONE)[self._codes])
        found = found[places[self._owners[found]] != NONE]
        found = found[np.argsort(-ranks[self._codes[found]], kind="stable")]  # the last to be written stays
        values = read(self._values[found]) if read else self._values[found]
        at, present = np.full(len(rows), NONE), np.flatnonzero(mask_of(values.is_not_null()))
        at[places[self._owners[found[present]]]] = present
        return take(values, at)

    def entries(self, keys: Sequence[str]) -> pl.DataFrame:
        """Return the `row`, `key` and `value` of each attribute that has one of these keys."""
        found = np.flatnonzero(np.isin(self._codes, [self.keys[key] for key in keys]))
        names = pl.Series(list(self.keys), dtype=pl.String).gather(self._codes[found])
        return pl.DataFrame({"row": self._owners[found].astype(np.int64), "key": names, "value": self._values[found]})

    def _flattened(self, prefix: str) -> pl.Series | None:
        keys = [key for key in self.keys if key.startswith(prefix)]
        return self._packed(self.entries(keys).with_columns(pl.col("key").str.strip_prefix(prefix))) if keys else None

    def _events(self, *names: str) -> pl.Series | None:
        """Return several events of each span, as if their attributes had been flattened onto it."""
        if not self._has_events_or_logs:
            return None
        attached = self._attached.filter(pl.col("name").is_in(names)).with_columns(
            n=pl.int_range(pl.len()).over("owner")
        )
        if attached.is_empty():
            return None
        keys = [key for key in ("content", "message", "id", "tool_calls", "finish_reason") if key in self.keys]
        own = attached.select("row", key=pl.lit("event"), value="name")
        bodies = attached.select(
            "row", key=pl.lit("body"), value=self.rows["body"].gather(attached["row"])
        ).drop_nulls()
        entries = attached.join(pl.concat([own, bodies, self.entries(keys)]), on="row", maintain_order="left_right")
        return self._packed(entries.select(row="owner", key=pl.format("{}.{}", "n", "key"), value="value"))

    def _packed(self, entries: pl.DataFrame) -> pl.Series:
        """Return for each row the JSON text `{"flattened": [{"key": ..., "value": ...}, ...]}`."""
        grouped = entries.group_by("row").agg(flattened=pl.struct("key", "value"))
        at: Rows = np.full(len(self), NONE)
        at[grouped["row"].to_numpy()] = np.arange(len(grouped))
        return take(grouped.select(pl.struct("flattened").struct.json_encode()).to_series(), at)


_FINDERS: dict[str, Callable[..., pl.Series | None]] = {
    "attribute": Records._attribute,
    "parent": Records._of_parent,
    "event": Records._of_event,
    "flattened": Records._flattened,
    "events": Records._events,
}


def _entries(lists: pl.Series) -> tuple[NDArray[np.int32], NDArray[np.int32], pl.Series, dict[str, int]]:
    """Return each attribute's row, the number of its key and its value, and the numbers of the keys by name."""
    chunks = pa.chunked_array(lists)
    flat = pc.list_flatten(chunks)
    if not len(flat):  # Arrow cannot combine no chunks of this type
        return np.empty(0, np.int32), np.empty(0, np.int32), pl.Series(dtype=pl.String), {}
    keys = pc.struct_field(flat, "key").dictionary_encode().combine_chunks()
    return (
        np.repeat(np.arange(len(lists), dtype=np.int32), pc.list_value_length(chunks).to_numpy()),
        keys.indices.to_numpy(),
        pl.Series(pc.struct_field(flat, "value")).rechunk(),
        {key: code for code, key in enumerate(keys.dictionary.to_pylist())},
    )
