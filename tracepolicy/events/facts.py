"""The first pass reads each record through its dialect into the facts: one row a record, one column a field."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import get_args

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.dialects import DIALECTS
from tracepolicy.events.dialects.base import Field
from tracepolicy.events.records import Records
from tracepolicy.events.schema import FACTS, RAW_FACTS
from tracepolicy.events.tree import Rows, mask_of
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.masks import NOT_NAMES
from tracepolicy.spans.table import SCHEMA, STATUS_ERROR
from tracepolicy.sql.frames import is_among, no_values, numbered, rows_at, with_schema
from tracepolicy.support.caches import sized_cache

_FIELDS: tuple[Field, ...] = get_args(Field)
# An empty text says nothing, and a mask must not join unrelated conversations or pass for a person.
_NAMES = ("conversation", "agent", "user", "tenant", "scenario", "tool", "call_id", "approver", "blocked_by")
_RESOURCE = {
    "service": ("service.name",),
    "service_version": ("service.version",),
    "environment": ("deployment.environment.name", "deployment.environment"),
}


class _FieldSource:
    """One expression of a dialect, with the columns and attributes that it refers to."""

    def __init__(self, expression: pl.Expr) -> None:
        self.expression = expression
        self.references = set(expression.meta.root_names())
        self.looked_up = self.references - set(SCHEMA)

    def finds_any(self, records: Records) -> bool:
        return any(records.column(name) is not None for name in self.looked_up)


_MARKERS = [_FieldSource(dialect.marker) for dialect in DIALECTS[:-1]]


@cache
def _sources(number: int) -> dict[Field, list[_FieldSource]]:
    return {field: list(map(_FieldSource, DIALECTS[number].sources(field))) for field in _FIELDS}


def read_facts(build: Build) -> None:
    """Read every field of every record. The columns that later passes fill are there, and empty."""
    records = build.records
    own = records.rows["record", "trace_id", "span_id", "parent_id", "name", "status", "resource"].hstack(
        [records.rows["start"].alias("start_ns"), records.rows["end"].alias("end_ns")]
    )
    read = _read_fields(records, _FIELDS).rename({"args": "raw_args", "result": "raw_result"})
    facts = _with_outcomes_and_amounts(read.hstack(own).hstack(resource_columns(own["resource"])))
    build.facts = with_schema(facts, FACTS | RAW_FACTS)


def attach_attributes(build: Build) -> None:
    """Add each record's whole list of attributes, if the policy reads any by name."""
    if build.needs.attributes:
        build.facts = build.facts.with_columns(build.records.rows["attributes"])


def read_field(records: Records, field: Field) -> pl.Series:
    """Return one field of each record, without the cost of the others."""
    return _read_fields(records, (field,))[field]


def _read_fields(records: Records, fields: Sequence[Field]) -> pl.DataFrame:
    numbers = _dialect_numbers(records)
    present = np.flatnonzero(np.bincount(numbers)).tolist() or [len(DIALECTS) - 1]
    if len(present) == 1:
        facts = _read(records, fields, present[0], None)
    else:
        groups = [np.flatnonzero(numbers == number) for number in present]
        facts = pl.concat(_read(records, fields, number, rows) for number, rows in zip(present, groups, strict=True))
        facts = rows_at(facts, pl.Series(np.argsort(np.concatenate(groups), kind="stable")))
    names = (name for name in _NAMES if name in fields and facts[name].null_count() < len(facts))
    nameless = {name: mask for name in names if (mask := is_among(facts[name], NOT_NAMES)).any()}
    return facts.with_columns(pl.when(~mask).then(name).alias(name) for name, mask in nameless.items())


def _frame(records: Records, references: Iterable[str], rows: Rows | None) -> pl.DataFrame:
    """Return the columns that some expressions refer to, for these rows or for all."""
    size = len(records) if rows is None else len(rows)
    nothing = no_values(size, pl.String())
    columns = {reference: records.column(reference) for reference in {"record", *references}}
    return pl.DataFrame(
        {
            name: nothing if found is None else found if rows is None else found.gather(rows)
            for name, found in columns.items()
        }
    )


def _dialect_numbers(records: Records) -> Rows:
    """Return each record's dialect, as a position in `DIALECTS`.

    A marker is tried only if one of its attributes is there, or if it can hold by a scope's name alone.
    """
    by_scope = {number for scope in records.rows["instrumentation"].unique() for number in _marked_by_scope(scope)}
    markers = {n: marker for n, marker in enumerate(_MARKERS) if n in by_scope or marker.finds_any(records)}
    numbers = np.full(len(records), len(_MARKERS))
    if markers:
        frame = _frame(records, (name for marker in markers.values() for name in marker.references), None)
        speaks = frame.select(marker.expression.alias(str(number)) for number, marker in markers.items())
        for number in reversed(markers):
            numbers[mask_of(speaks[str(number)])] = number
    return numbers


@sized_cache(megabytes=1)
def _marked_by_scope(scope: str | None) -> list[int]:
    """Return the dialects whose marker holds for any record of this instrumentation scope."""
    bare = {name: [None] for marker in _MARKERS for name in marker.references} | {"instrumentation": [scope]}
    frame = pl.DataFrame(bare, schema=dict.fromkeys(bare, pl.String))
    speaks = frame.select(marker.expression.alias(str(number)) for number, marker in enumerate(_MARKERS))
    return [number for number, holds in enumerate(speaks.row(0)) if holds]


def _read(records: Records, fields: Sequence[Field], number: int, rows: Rows | None) -> pl.DataFrame:
    """Read these fields of these rows in one dialect. A source whose attributes no record has is skipped."""
    usable = {
        field: [source for source in sources if not source.looked_up or source.finds_any(records)]
        for field, sources in _sources(number).items()
        if field in fields
    }
    frame = _frame(records, (name for each in usable.values() for source in each for name in source.references), rows)
    found = frame.with_columns(
        pl.coalesce(source.expression for source in sources).cast(pl.String).alias(field)
        for field, sources in usable.items()
        if sources
    )
    nothing = no_values(len(frame), pl.String())
    columns = [found[field] if usable[field] else nothing.alias(field) for field in fields]
    return pl.DataFrame(columns).with_columns(dialect=pl.lit(DIALECTS[number].name))


def resource_columns(resources: pl.Series) -> pl.DataFrame:
    """Return the `service`, `service_version` and `environment` that each resource names."""
    distinct, numbers = numbered(resources)
    read = [_of_resource(text) for text in distinct]
    return rows_at(pl.DataFrame(read, schema=dict.fromkeys(_RESOURCE, pl.String), orient="row"), numbers)


@sized_cache(megabytes=2)
def _of_resource(text: str) -> tuple[str | None, ...]:
    resource = decode_json(text)
    found = (
        next((resource[key] for key in keys if resource.get(key) is not None), None) for keys in _RESOURCE.values()
    )
    return tuple(value if value is None or isinstance(value, str) else canonical(value) for value in found)


def _with_outcomes_and_amounts(facts: pl.DataFrame) -> pl.DataFrame:
    """Decide each record's outcome, name a call by its span where nothing else does, and make counts numbers."""
    kind, outcome = pl.col("kind"), pl.col("outcome")
    is_call = kind == "call"
    failed = (outcome == "failed") | (pl.col("status") == STATUS_ERROR)

    def amount(name: str) -> pl.Expr:
        number = pl.col(name).cast(pl.Float64, strict=False)
        return pl.when(number.is_between(0, 1e15)).then(number)

    return facts.with_columns(
        row=pl.int_range(pl.len()),
        # An approval whose own recording failed approves nothing.
        kind=pl.when((kind == "approval") & failed & pl.col("decision").ne_missing("denied"))
        .then(None)
        .otherwise(kind),
        tool=pl.when(is_call & pl.col("tool").is_null())
        .then(pl.col("name").str.strip_prefix("execute_tool "))
        .otherwise("tool"),
        outcome=pl.when(is_call & pl.col("blocked_by").is_not_null())
        .then(pl.lit("blocked"))
        .when(is_call & (outcome == "paused"))
        .then(outcome)
        .when(failed)
        .then(pl.lit("failed"))
        .otherwise(pl.lit("ok")),
        input_tokens=amount("input_tokens").cast(pl.Int64),
        output_tokens=amount("output_tokens").cast(pl.Int64),
        cost=amount("cost"),
    )
