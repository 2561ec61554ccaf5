"""This module defines the span table, which has one row for each span, span event and log record of any format."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl
import pyarrow as pa

from tracepolicy.model.errors import Problem
from tracepolicy.model.inbox import INBOX_RESOURCE
from tracepolicy.model.text import counted
from tracepolicy.spans.damage import Damage

# Every value is text. `is_json` marks one that was a number, a boolean, a list or a map.
ATTRIBUTES = pl.List(pl.Struct({"key": pl.String(), "value": pl.String(), "is_json": pl.Boolean}))

SCHEMA = pl.Schema(
    {
        "record": pl.String(),  # span, event or log
        "trace_id": pl.String(),
        "span_id": pl.String(),  # for an event or a log record, the span that it belongs to
        "parent_id": pl.String(),
        "name": pl.String(),
        "span_kind": pl.Int32(),
        "start": pl.Int64(),
        "end": pl.Int64(),
        "status": pl.Int32(),
        "status_message": pl.String(),
        "flags": pl.UInt32(),
        "trace_state": pl.String(),
        "dropped": pl.Int64(),  # attributes and events that the SDK discarded
        "instrumentation": pl.String(),
        "resource": pl.String(),  # a JSON object
        "attributes": ATTRIBUTES,
        "body": pl.String(),
        "span_start": pl.Int64(),  # with the ids, names an event's span even where span ids are reused
        "position": pl.Int64(),  # an event's place among those of its span
    }
)

SOURCE = "source"  # an audit adds this column, with the file or server that each row came from
STATUS_OK, STATUS_ERROR = 1, 2
SDK_LIMIT = 128  # the attributes, and the events, that an SDK keeps of a span unless it is told otherwise
_LATEST_TIME = 2**62  # the year 2116; leaves room to add a duration


@dataclass
class Batch:
    """The rows that a decoder made, and the damage that it found."""

    rows: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SCHEMA))
    damage: list[Damage] = field(default_factory=list)
    places: Sequence[str] = ()
    origins: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.Int64))  # each row's position in `places`

    @property
    def problems(self) -> list[Problem]:
        return [each.as_problem() for each in self.damage]


def as_json(value: Any) -> str:
    """Return a value's JSON as the table spells it, whatever format it came from."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def attribute_entries(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `key`, `value` and `is_json` of every attribute of these rows, in order."""
    return rows["attributes"].explode(empty_as_null=False, keep_nulls=False).struct.unnest()


def without_inbox_marks(rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows that do not say that an inbox recorded them. Only a store can vouch for that, and only of its own."""
    return rows.with_columns(
        pl.col("resource").str.replace(INBOX_RESOURCE, INBOX_RESOURCE.replace(" ", ""), literal=True)
    )


def attribute_lists(offsets: Any, keys: Any, values: Any, is_json: Any) -> pl.Series:
    """Build the `attributes` column from flat Arrow arrays and the offset at which each row's entries begin."""
    entries = pa.StructArray.from_arrays([keys, values, is_json], ["key", "value", "is_json"])
    return pl.Series(pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), entries))


def assemble(
    record: str, columns: Mapping[str, Any], places: Sequence[str], events: Mapping[str, Any] | None = None
) -> Batch:
    """Check a decoder's columns and give them the table's shape.

    `columns["origin"]` indexes `places`. `events["owner"]` indexes the rows of `columns`.
    """
    rows = pl.DataFrame(dict(columns))
    rows = rows.with_columns(record=pl.lit(record), fault=_fault(record), span_start="start")
    faults = Counter(rows["origin", "fault"].drop_nulls().iter_rows() if rows["fault"].count() else ())
    noun = "span" if record == "span" else "log record"
    damage = [Damage(places[origin], f"{counted(n, noun)} with {fault}", n) for (origin, fault), n in faults.items()]
    parts = [rows]
    if events is not None and len(events["owner"]):
        own = pl.DataFrame(dict(events))
        of_span = ("trace_id", "span_id", "span_start", "instrumentation", "resource", "fault", "origin")
        shared = rows[of_span][own["owner"]]
        time = pl.when(pl.col("start").is_between(1, _LATEST_TIME)).then("start").otherwise("span_start")
        position = pl.int_range(pl.len()).over("owner")
        parts.append(own.hstack(shared).with_columns(record=pl.lit("event"), start=time, end=time, position=position))
    if damage:
        parts = [part.filter(pl.col("fault").is_null()) for part in parts]
    return Batch(pl.concat(map(_conform, parts)), damage, places, pl.concat(part["origin"] for part in parts))


@cache
def _fault(record: str) -> pl.Expr:
    """Return an expression for why a record is invalid, which is null for a valid one."""
    return _span_fault() if record == "span" else _time_fault()


def _span_fault() -> pl.Expr:
    def bad(name: str, digits: int) -> pl.Expr:
        return (pl.col(name).str.len_bytes() != digits) | (pl.col(name) == "0" * digits)

    return (
        pl.when(bad("trace_id", 32))
        .then(pl.lit("a trace id that is missing, zero or not 16 bytes long"))
        .when(bad("span_id", 16))
        .then(pl.lit("a span id that is missing, zero or not 8 bytes long"))
        .when(~pl.col("parent_id").str.len_bytes().is_in([0, 16]))
        .then(pl.lit("a parent id that is not 8 bytes long"))
        .otherwise(_time_fault())
    )


def _time_fault() -> pl.Expr:
    return (
        pl.when(pl.col("start") == 0)
        .then(pl.lit("no time, so no place in the order"))
        .when(pl.max_horizontal("start", "end") > _LATEST_TIME)
        .then(pl.lit("a time after the year 2116"))
    )


def _conform(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(_conforming(tuple(rows.columns)))


@cache
def _conforming(present: tuple[str, ...]) -> list[pl.Expr]:
    """Return the expressions that give a frame with these columns the table's schema, with null for empty ids."""

    def column(name: str) -> pl.Expr:
        if name not in present:
            return pl.lit(None)
        value = pl.col(name)
        if name.endswith("_id"):
            return pl.when(value.str.strip_chars_start("0") != "").then(value)
        if name in ("status_message", "trace_state"):
            return pl.when(value != "").then(value)
        return pl.max_horizontal("start", "end") if name == "end" else value

    return [column(name).cast(dtype).alias(name) for name, dtype in SCHEMA.items()]
