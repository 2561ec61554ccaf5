"""This module decodes the Collector's ClickHouse tables from Arrow columns, which a server or a Parquet file gave."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tracepolicy.spans.damage import Damage
from tracepolicy.spans.formats import clickhouse_values as values
from tracepolicy.spans.formats import loose
from tracepolicy.spans.table import as_json, assemble, attribute_lists

# The columns that are read. The tables have more, and an older one may lack any that is not required.
_SHARED = ("Timestamp", "TraceId", "SpanId", "ServiceName", "ResourceAttributes", "ScopeName")
EVENTS = ("Events.Timestamp", "Events.Name", "Events.Attributes")
_OF_A_SPAN = ("ParentSpanId", "SpanName", "SpanKind", "Duration", "StatusCode", "StatusMessage", "TraceState")
COLUMNS = {
    "span": (*_SHARED, *_OF_A_SPAN, "SpanAttributes", *EVENTS),
    "log": (*_SHARED, "EventName", "Body", "LogAttributes"),
}
ATTRIBUTES = {"span": "SpanAttributes", "log": "LogAttributes"}
REQUIRED = {"span": ("Timestamp", "TraceId", "SpanId", "SpanAttributes"), "log": ("Timestamp", "LogAttributes")}


def record_in(names: Collection[str]) -> str | None:
    """Return `span` or `log` if these are the columns of one of the exporter's tables."""
    return next((record for record, required in REQUIRED.items() if all(name in names for name in required)), None)


def claims(schema: Any) -> bool:
    """Tell whether columns have the exporter's names and types, and were not retyped by a data frame on their way."""
    if not (record := record_in(schema.names)):
        return False
    attributes, time = _storage_type(schema.field(ATTRIBUTES[record]).type), schema.field("Timestamp").type
    return pa.types.is_timestamp(time) and (pa.types.is_map(attributes) or attributes in (pa.string(), pa.binary()))


def decode(batch: Any, place: str) -> Iterator[pl.DataFrame | Damage]:
    """Yield the rows of the span table for a batch that `claims` takes, and what was wrong with any others."""
    try:
        yield from _Decoder(batch, place).decoded()
    except (ValueError, TypeError, RecursionError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        if len(batch) > 1 and isinstance(error, _BadAttributes):  # so that the damage costs only its own row
            yield from decode(batch.slice(0, len(batch) // 2), place)
            yield from decode(batch.slice(len(batch) // 2), place)
        else:
            cause = " ".join(str(error).split())[:200]
            yield Damage(place, f"{len(batch):,} of a ClickHouse table's rows could not be read ({cause})", len(batch))


class _BadAttributes(ValueError):
    """A row's attributes are text that is not a JSON object."""


def _storage_type(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _plain(array: Any) -> Any:
    array = array.storage if isinstance(array.type, pa.BaseExtensionType) else array
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _nanoseconds(times: Any) -> pl.Series:
    if pa.types.is_timestamp(times.type):
        times = times.cast(pa.timestamp("ns", times.type.tz))
    return pl.Series(times.cast(pa.int64())).fill_null(0).clip(0)


def _of_json(text: str | None) -> dict[str, Any]:
    try:
        return values.of_json(text)
    except (ValueError, RecursionError):
        raise _BadAttributes("its attributes are not a JSON object") from None


class _Decoder:
    """A decoder of one batch of rows of either table."""

    def __init__(self, batch: Any, place: str) -> None:
        self._size, self._place, self._has_bad_bytes = len(batch), place, False
        self._columns = dict(zip(batch.schema.names, map(_plain, batch.columns), strict=True))
        if (events := self._columns.get("Events")) is not None:  # a server with `flatten_nested` off
            offsets = np.append(0, np.cumsum(pc.list_value_length(events).fill_null(0)))
            for field, items in zip(events.type.value_type, events.flatten().flatten(), strict=True):
                self._columns[f"Events.{field.name}"] = pa.LargeListArray.from_arrays(offsets, items)

    def decoded(self) -> Iterator[pl.DataFrame | Damage]:
        record = record_in(self._columns) or "span"
        start = _nanoseconds(self._columns["Timestamp"])
        attributes = self._attributes(self._columns[ATTRIBUTES[record]])
        columns = {
            "origin": np.zeros(self._size, np.int64),
            "trace_id": self._id("TraceId"),
            "span_id": self._id("SpanId"),
            "start": start,
            "end": start,
            "instrumentation": self._text("ScopeName"),
            "resource": self._resources(),
            "attributes": attributes,
        }
        events = self._events()
        counts = np.bincount(events["owner"], minlength=self._size) if events else 0
        columns["dropped"] = values.dropped(attributes.list.len().to_numpy(), counts).astype(np.int64)
        columns |= self._of_spans(start) if record == "span" else self._of_logs()
        batch = assemble(record, columns, [self._place], events)
        yield batch.rows
        yield from batch.damage
        if self._has_bad_bytes:
            yield Damage(self._place, "bytes that are not UTF-8, read as U+FFFD", 0)

    def _of_spans(self, start: pl.Series) -> dict[str, Any]:
        durations = self._columns.get("Duration", pa.nulls(self._size))
        return {
            "parent_id": self._id("ParentSpanId"),
            "name": self._text("SpanName"),
            "span_kind": self._code("SpanKind", loose.kind_code),
            # The column is unsigned, so a span that ends before it starts has wrapped around.
            "end": start + pl.Series(durations.cast(pa.int64(), safe=False)).fill_null(0).clip(0, 2**62),
            "status": self._code("StatusCode", loose.status_code),
            "status_message": self._text("StatusMessage"),
            "flags": np.zeros(self._size, np.uint32),
            "trace_state": self._text("TraceState"),
        }

    def _of_logs(self) -> dict[str, Any]:
        return {"name": self._text("EventName"), "body": values.all_unescaped(self._text("Body")).replace("", None)}

    def _events(self) -> dict[str, Any] | None:
        if (names := self._columns.get("Events.Name")) is None or not len(flat := names.flatten()):
            return None
        owners = np.repeat(np.arange(self._size), pc.list_value_length(names).fill_null(0))
        times, attributes = (self._columns.get(name) for name in ("Events.Timestamp", "Events.Attributes"))
        return {
            "owner": owners,
            "name": self._texts(flat),
            "start": _nanoseconds(pa.nulls(len(flat)) if times is None else times.flatten()),
            "attributes": self._attributes(pa.nulls(len(flat)) if attributes is None else attributes.flatten()),
        }

    def _texts(self, array: Any) -> pl.Series:
        """Return an array as texts. ClickHouse's strings are any bytes, whatever their type in Arrow says."""
        array = _plain(array)
        if array.type in (pa.string(), pa.large_string()) or pa.types.is_fixed_size_binary(array.type):
            array = array.cast(pa.large_binary())
        try:
            return pl.Series(array.cast(pa.large_string())).fill_null("")
        except pa.ArrowInvalid:
            self._has_bad_bytes = True
            return pl.Series([(each or b"").decode(errors="replace") for each in array.to_pylist()], dtype=pl.String)

    def _text(self, name: str) -> pl.Series:
        return self._texts(self._columns.get(name, pa.nulls(self._size)))

    def _id(self, name: str) -> pl.Series:
        return self._text(name).str.strip_chars_end("\0").str.to_lowercase()  # a FixedString is padded

    def _code(self, name: str, code_of: Any) -> pl.Series:
        words = self._text(name)
        return words.replace_strict({word: code_of(word) for word in words.unique()}, return_dtype=pl.Int64)

    def _entries(self, maps: Any) -> tuple[Any, pl.Series, pl.Series]:
        """Return the offset of each map's entries, and the keys and values of all of them."""
        offsets = maps.offsets.to_numpy()
        keys, items = (self._texts(each[offsets[0] : offsets[-1]]) for each in (maps.keys, maps.items))
        return offsets - offsets[0], keys, items

    def _attributes(self, column: Any) -> pl.Series:
        if pa.types.is_map((column := _plain(column)).type):
            offsets, keys, texts = self._entries(column)
            is_json = values.are_json(texts := values.all_unescaped(texts))
        else:
            rows = list(map(_of_json, self._texts(column)))
            offsets = np.cumsum([0, *map(len, rows)])
            items = [item for row in rows for item in row.values()]
            keys = pl.Series([key for row in rows for key in row], dtype=pl.String)
            is_json = pl.Series([not isinstance(item, str) for item in items], dtype=pl.Boolean)
            spelled = [item if isinstance(item, str | None) else as_json(item) for item in items]
            texts = pl.Series(spelled, dtype=pl.String)
        newest = pl.CompatLevel.newest()
        return attribute_lists(
            offsets, *(each.rechunk().to_arrow(compat_level=newest) for each in (keys, texts, is_json))
        )

    def _resources(self) -> pl.Series:
        """Return each row's resource as JSON. Few of them differ, so each is converted once."""
        column = self._columns.get("ResourceAttributes", pa.nulls(self._size))
        if is_map := pa.types.is_map(column.type):
            offsets, keys, texts = self._entries(column)
            entries = pa.StructArray.from_arrays([keys.to_arrow(), texts.to_arrow()], ["key", "value"])
            lists = pl.Series("entries", pa.LargeListArray.from_arrays(offsets.astype(np.int64), entries))
            spelled = lists.to_frame().to_struct().struct.json_encode()
        else:
            spelled = self._texts(column)
        rows = pl.DataFrame({"spelled": spelled, "service": self._text("ServiceName")})
        distinct, resources = rows.unique(), []
        for text, service in distinct.rows():
            pairs = ((each["key"], each["value"]) for each in loose.as_object(text)["entries"]) if is_map else ()
            found = values.of_map(pairs) if is_map else _of_json(text)
            resources.append(as_json({"service.name": service} | found if service else found))
        distinct = distinct.with_columns(resource=pl.Series(resources, dtype=pl.String))
        return rows.join(distinct, on=rows.columns, maintain_order="left")["resource"]
