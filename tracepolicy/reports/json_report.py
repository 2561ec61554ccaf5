"""This module writes results and events as JSON, in pieces, so that a large report is never in memory whole."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.engine.rendering import iso_time
from tracepolicy.redaction.display import RedactedEvents
from tracepolicy.redaction.output import shown_data, shown_table
from tracepolicy.reports.provenance import Provenance
from tracepolicy.reports.sets import policies_data
from tracepolicy.sql.frames import is_made_up

_ROWS_AT_ONCE = 10_000
# JSON lets these through raw, and a terminal would obey them.
_UNSAFE = "[\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]"
_EVENT_FIELDS = (
    *("kind", "episode", "trace_id", "span_id", "time", "duration", "tool", "call_id", "outcome", "blocked_by"),
    *("error", "args_state", "result_state", "text", "decision", "approver", "role", "method", "model"),
    *("input_tokens", "output_tokens", "cost", "effect", "scope", "agent", "user", "tenant", "scenario"),
    *("service", "service_version", "environment", "dialect", "inferred"),
)


def _escaped(texts: pl.Series) -> pl.Series:
    is_ascii = (texts.str.len_bytes() == texts.str.len_chars()).all()  # far quicker to tell than the pattern is
    if not texts.str.contains("\x7f" if is_ascii else _UNSAFE).any():
        return texts
    unsafe = texts.str.extract_all(_UNSAFE).explode().drop_nulls().unique()
    return texts.str.replace_many({mark: f"\\u{ord(mark):04x}" for mark in unsafe})


def _objects(rows: pl.DataFrame) -> pl.Series:
    return rows.select(pl.struct(pl.all()).struct.json_encode()).to_series()


def _in_pieces(table: pl.DataFrame) -> Iterator[pl.Series]:
    for rows in shown_table(table).iter_slices(_ROWS_AT_ONCE):
        yield _escaped(_objects(rows.with_columns(iso_time(pl.col(pl.Datetime).dt.epoch("ns")))))


def json_lines(table: pl.DataFrame) -> Iterator[str]:
    """Write each row as a JSON object on a line of its own."""
    for objects in _in_pieces(table):
        yield (objects + "\n").str.join("").item()


def audit_head(audit: Audit, *warnings: str) -> dict[str, Any]:
    """Return the keys that an audit's JSON starts with."""
    notes: dict[str, list[Any]] = {"errors": audit.errors, "gaps": audit.gaps}
    head: dict[str, Any] = {
        "summary": asdict(audit.summary),
        **{name: list(map(asdict, each)) for name, each in notes.items()},
    }
    account = {"sources": audit.account.sources.to_dicts(), "rules": audit.account.rules.to_dicts()}
    head |= {"warnings": [*audit.warnings, *warnings], "account": account, "provenance": Provenance.of(audit).as_data()}
    if len(audit.members) > 1:
        head["policies"] = policies_data(audit)
    return head | ({"uncovered": audit.uncovered.to_dicts()} if audit.traffic else {})


def json_object(data: Mapping[str, Any]) -> Iterator[str]:
    """Write one object, in pieces. A frame becomes a list, with one row a line."""
    for number, (key, value) in enumerate(data.items()):
        yield (",\n" if number else "{") + f"{json.dumps(key)}: "
        if isinstance(value, pl.DataFrame):
            yield "["
            for at, objects in enumerate(_in_pieces(value)):
                yield ",\n" if at else "\n"
                yield objects.str.join(",\n").item()
            yield "]"
        else:
            yield json.dumps(shown_data(value))
    yield "}\n"


def event_lines(events: RedactedEvents) -> Iterator[str]:
    """Write events as JSON lines. `args` and `result` are copied as text, so no number loses a digit."""
    for rows in events.iter_slices(_ROWS_AT_ONCE):
        fields = rows.with_columns(
            time=iso_time(pl.col("start_ns")),
            duration=pl.when(~is_made_up(pl.col("start_ns"))).then((pl.col("end_ns") - pl.col("start_ns")) / 1e9),
        )
        content = ',"args":' + rows["args"].fill_null("null") + ',"result":' + rows["result"].fill_null("null")
        if "evaluations" in rows:
            content += (',"evaluations":' + rows["evaluations"]).fill_null("")
        content += "}\n"
        objects = _objects(shown_table(fields.select(*_EVENT_FIELDS, "^judged$")))
        yield _escaped(objects.str.head(-1) + content).str.join("").item()
