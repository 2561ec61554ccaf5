"""This module adds to a store's findings what people have said of them, and the silence that kept them from paging."""

from dataclasses import replace

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.sets import AuditSet
from tracepolicy.engine.findings import FINDINGS

_TRIAGED = pl.when(pl.col("triage") != "open").then(
    pl.concat_str(
        pl.format("triaged as {}", pl.col("triage").str.replace("_", " ")),
        pl.format(" by {}", "triaged_by"),
        pl.format(": {}", "triage_note"),
        ignore_nulls=True,
    )
)
_SAID = pl.concat_str(_TRIAGED, pl.format("silenced by the silence {}", "silence"), separator="; ", ignore_nulls=True)


def with_triage_in_words(audit: Audit, triage: pl.DataFrame) -> Audit:
    """Return the audit with a last line of evidence on each finding that was triaged or silenced."""
    if (said := triage.select("id", said=_SAID).filter(pl.col("said") != "")).is_empty():
        return audit
    if isinstance(audit, AuditSet):
        return replace(audit, audits=[with_triage_in_words(each, triage) for each in audit.members])
    nothing, text = pl.lit(None, pl.String), pl.col("said")
    lines = {
        "evidence": pl.struct(text=text, trace_id=nothing, span_id=nothing),
        "evidence_data": pl.struct(kind=pl.lit("triage"), field=nothing, value=text),
    }
    findings = audit.findings.join(said, on="id", how="left", maintain_order="left").with_columns(
        pl.when(text.is_null()).then(name).otherwise(pl.concat_list(name, line)).alias(name)
        for name, line in lines.items()
    )
    return audit.with_findings(findings.select(FINDINGS.names()))
