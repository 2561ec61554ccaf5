"""This module turns rows of the engine's table of findings into the `Finding` objects that triggers take."""

import polars as pl

from tracepolicy.model.decisions import Finding, Release

_LINES_OF_EVIDENCE = 5


def to_findings(table: pl.DataFrame) -> list[Finding]:
    if table.is_empty():
        return []
    rows = table.select(
        *("id", "rule", "verdict", "severity", "message", "episode", "trace_id", "span_id", "tool", "scope", "model"),
        pl.col("incomplete", "inferred").fill_null(False),
        time_ns="end_ns",
    )
    releases = table.select("service", "service_version", "environment").iter_rows()
    evidence = table["evidence"].list.head(_LINES_OF_EVIDENCE).list.eval(pl.element().struct.field("text")).to_list()
    return [
        Finding(**row, release=Release(*release), evidence=tuple(filter(None, lines)))
        for row, release, lines in zip(rows.iter_rows(named=True), releases, evidence, strict=True)
    ]
