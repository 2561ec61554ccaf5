"""This module turns rows of the engine's table of findings into the `Finding` objects that triggers take."""

import polars as pl

from tracepolicy.model.decisions import Finding, Release
from tracepolicy.policy import Policy

_LINES_OF_EVIDENCE = 5


def to_findings(table: pl.DataFrame, policy: Policy) -> list[Finding]:
    """Return a policy's findings, each with its rule's tags and OWASP ids."""
    if table.is_empty():
        return []
    rows = table.select(
        *("id", "rule", "verdict", "severity", "message", "episode", "trace_id", "span_id", "tool", "scope", "model"),
        *("user", "tenant", "agent"),
        pl.col("incomplete", "inferred", "evaluated").fill_null(False),
        time_ns="end_ns",
    )
    releases = table.select("service", "service_version", "environment").iter_rows()
    evidence = table["evidence"].list.head(_LINES_OF_EVIDENCE).list.eval(pl.element().struct.field("text")).to_list()
    tags = {rule.id: rule.tags for rule in policy.rules}
    owasp = {rule.id: rule.owasp for rule in policy.rules}
    return [
        Finding(
            **row,
            release=Release(*release),
            evidence=tuple(filter(None, lines)),
            tags=tags.get(row["rule"], ()),
            owasp=owasp.get(row["rule"], ()),
            policy=policy.name,
            policy_digest=policy.source.digest,
        )
        for row, release, lines in zip(rows.iter_rows(named=True), releases, evidence, strict=True)
    ]
