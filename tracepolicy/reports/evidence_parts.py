"""What the reports of gate, replay, review and drift have in common."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from tracepolicy.model.text import counted
from tracepolicy.offline.audit import Audit
from tracepolicy.offline.evidence.statistics import percent
from tracepolicy.reports.audit_summary import not_shown, stamp
from tracepolicy.reports.document import Block, Cell, Item, Table
from tracepolicy.reports.json_report import json_lines


def first_rows(
    headings: Sequence[str], rows: Sequence[Sequence[Cell]], most: int | None, *, is_grid: bool = False
) -> list[Block]:
    """A table, and a word on the rows that are left out of it."""
    table = Table(headings, rows[:most], is_grid)
    hidden = len(rows) - len(table.rows)
    return [table, not_shown(hidden, "row")] if hidden else [table]


def first_items(items: list[Item], total: int, noun: str) -> list[Block]:
    return [items, not_shown(total - len(items), noun)] if total > len(items) else [items]


def traffic_in_words(audit: Audit) -> str:
    """Such as `200 episodes with 1,164 calls, from ... to ...`."""
    text = f"{counted(audit.summary.episodes, 'episode')} with {counted(audit.summary.calls, 'call')}"
    if audit.summary.episodes:
        first, last = audit.episodes.select(pl.col("start").min(), pl.col("end").max()).row(0)
        text += f", from {stamp(first)} to {stamp(last)}"
    return text if audit.scope.sample is None else f"{text} (a {percent(audit.scope.sample)} sample)"


def audit_head(audit: Audit, *warnings: str) -> dict[str, Any]:
    """The keys that an audit's JSON starts with."""
    notes: dict[str, list[Any]] = {"errors": audit.errors, "gaps": audit.gaps}
    head = {"summary": asdict(audit.summary), **{name: list(map(asdict, each)) for name, each in notes.items()}}
    return head | {"warnings": [*audit.warnings, *warnings]}


def json_object(data: Mapping[str, Any]) -> Iterator[str]:
    """One object, in pieces. A frame becomes a list, with one row a line."""
    for number, (key, value) in enumerate(data.items()):
        yield (",\n" if number else "{") + f"{json.dumps(key)}: "
        if isinstance(value, pl.DataFrame):
            yield "["
            for at, lines in enumerate(json_lines(value)):
                yield ("," if at else "") + "\n" + lines.rstrip("\n").replace("\n", ",\n")
            yield "]"
        else:
            yield json.dumps(value)
    yield "}\n"
