"""This module writes a table of findings as OCSF Detection Findings."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from tracepolicy.model.decisions import Finding, Release
from tracepolicy.model.ocsf import Standing, Status, finding_event
from tracepolicy.policy import Policy, Rule
from tracepolicy.redaction.output import shown_data, shown_table

_ROWS_AT_ONCE = 10_000
_AS_THEY_ARE = (
    *("id", "rule", "verdict", "severity", "message", "episode", "trace_id", "span_id", "tool", "scope", "model"),
    *("user", "tenant", "agent", "policy", "policy_digest"),
)


def ocsf_events(findings: pl.DataFrame, policies: Iterable[Policy]) -> Iterator[str]:
    """Yield each finding as one line of JSON. Those of a store may have the columns of their triage and state."""
    rules = {(policy.name, rule.id): rule for policy in policies for rule in policy.rules}
    times = pl.col(pl.Datetime).dt.epoch("ns")
    for rows in findings.iter_slices(_ROWS_AT_ONCE):
        for row in shown_table(rows).with_columns(times).iter_rows(named=True):
            yield json.dumps(_event(row, rules.get((row["policy"], row["rule"]))))


def _event(row: dict[str, Any], rule: Rule | None) -> dict[str, Any]:
    finding = Finding(
        **{name: row[name] for name in _AS_THEY_ARE},
        time_ns=row["end_ns"] or row["time"] or 0,
        release=Release(row["service"], row["service_version"], row["environment"]),
        evidence=tuple(line["text"] for line in row["evidence"] or () if line["text"]),
        incomplete=bool(row["incomplete"]),
        inferred=bool(row["inferred"]),
        tags=tuple(shown_data(rule.tags)) if rule else (),
        owasp=rule.owasp if rule else (),
    )
    status: Status = "withdrawn" if row.get("state") == "withdrawn" else row.get("triage") or "open"
    standing = Standing(status, row.get("triaged_at"), row.get("triaged_by"), row.get("triage_note"))
    return finding_event(
        finding,
        standing,
        "-".join(str(each) for each in (finding.id, finding.verdict, standing.status, standing.changed_ns) if each),
        shadow=bool(row["shadow"]),
        is_quiet=bool(row.get("silence")) or row.get("state") == "waiting",
        # A runbook says what to do about a breach, which neither a blocked call nor a doubtful one is.
        runbook=shown_data(rule.runbook) if rule and finding.verdict == rule.report_as else None,
        more={name: row.get(name) for name in ("reason", "outcome", "silence", "state")},
    )
