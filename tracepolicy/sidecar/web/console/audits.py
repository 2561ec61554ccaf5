"""This module narrows a store's audits and findings to what a caller may see."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from tracepolicy.auditing.stored import StoredAudit
from tracepolicy.engine.findings import FINDINGS, in_order
from tracepolicy.sidecar.scoping import with_own_evidence
from tracepolicy.sidecar.web.console.visit import Visit
from tracepolicy.store.findings import STATES, read_findings


def with_findings(audit: StoredAudit, findings: pl.DataFrame, episodes: pl.DataFrame | None = None) -> StoredAudit:
    """Return the audit with these stored findings in place of its own, and with these episodes if any are given."""
    (result,) = audit.results
    judgement = replace(result.judgement, findings=in_order([findings.select(*FINDINGS)]))
    if episodes is not None:
        times = {name: pl.col(f"{name}_ns").cast(FINDINGS["time"]) for name in ("start", "end")}
        result = replace(result, episodes=episodes.with_columns(**times))
    return replace(audit, results=[replace(result, judgement=judgement)])


def of_services(rows: pl.DataFrame, services: list[str] | None) -> pl.DataFrame:
    """Return the rows of these services. None is all."""
    return rows if services is None else rows.filter(pl.col("service").fill_null("").is_in(services))


def own_messages(visit: Visit, ids: Collection[str]) -> dict[str, str]:
    """Return what to say in place of those of these findings' messages that may tell of another service's event."""
    if visit.scope.is_whole or not ids:
        return {}
    found = read_findings(visit.snapshot.database, states=STATES, id=ids).filter(reason="mismatch")
    return dict(with_own_evidence(visit.snapshot, visit.caller, found)["id", "message"].rows())
