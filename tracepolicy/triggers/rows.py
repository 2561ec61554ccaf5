"""Rows of the table of findings, as triggers take them."""

import polars as pl

from tracepolicy.model.decisions import Finding, Release

_LINES_OF_EVIDENCE = 5


def to_findings(table: pl.DataFrame) -> list[Finding]:
    rows = table.select(
        *("id", "rule", "verdict", "severity", "message", "episode", "trace_id", "span_id", "end_ns"),
        *("tool", "scope", "model", "service", "service_version", "environment"),
        pl.col("evidence").list.head(_LINES_OF_EVIDENCE).list.eval(pl.element().struct.field("text")),
        pl.col("incomplete").fill_null(False),
    )
    return [
        Finding(*row[:12], release=Release(*row[12:15]), evidence=tuple(row[15]), incomplete=row[16])  # type: ignore[misc]
        for row in rows.iter_rows()
    ]
