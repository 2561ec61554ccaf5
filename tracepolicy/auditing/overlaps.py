"""This module mends what happens when two policies judge one call: shared ids, and secrets that only one hides."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.engine.findings import second_id
from tracepolicy.events.coverage import is_covered
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor

_QUOTING = {"evidence": ("text",), "evidence_data": ("field", "value")}


def with_own_ids(audits: Sequence[Audit]) -> tuple[list[Audit], dict[str, str]]:
    """Give a finding its `second_id` if an earlier policy has its id. Also return the first id of each of those."""
    distinct, taken, first_ids = [], pl.Series(dtype=pl.String), dict[str, str]()
    for audit in audits:
        ids = audit.findings["id"]
        seconds = {first: second_id(first, audit.policy.name) for first in ids.filter(ids.is_in(taken.implode()))}
        distinct.append(audit.with_findings(audit.findings.with_columns(ids.replace(seconds))) if seconds else audit)
        first_ids |= {second: first for first, second in seconds.items()}
        taken = pl.concat([taken, ids])
    return distinct, first_ids


def without_others_secrets(audits: Sequence[Audit]) -> list[Audit]:
    """Hide in each finding what the patterns of the other policies for its service match."""
    hiding = [each.policy for each in audits if any(each.policy.content_patterns)]
    shown = []
    for audit in audits:
        findings, others = audit.findings, [each for each in hiding if each is not audit.policy]
        for policy in others:
            findings = _hidden(findings, policy)
        own = audit if findings is audit.findings else audit.with_findings(findings)
        shown.append(reduce(_challenges_hidden, others, own))
    return shown


def _challenges_hidden(audit: Audit, policy: Policy) -> Audit:
    if not any(each.challenged for each in audit.results):
        return audit
    redactor = DisplayRedactor(policy)
    results = [replace(each, challenged=[run.redacted(redactor) for run in each.challenged]) for each in audit.results]
    return replace(audit, results=results)


def _hidden(findings: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    numbered = findings.with_row_index()
    own = numbered.filter(is_covered(findings, policy.applies_to)) if policy.applies_to else numbered
    if own.is_empty():
        return findings
    redactor = DisplayRedactor(policy)
    own = redactor.columns(own, ["message"])
    for name, fields in _QUOTING.items():
        texts = pl.concat([own[name].explode().struct.field(each) for each in fields]).drop_nulls().unique()
        hidden = {before: after for before, after in zip(texts, redactor.texts(texts), strict=True) if before != after}
        if hidden:
            changed = (pl.element().struct.field(each).replace(hidden) for each in fields)
            own = own.with_columns(pl.col(name).list.eval(pl.element().struct.with_fields(changed)))
    return pl.concat([own, numbered.join(own, on="index", how="anti")]).sort("index").drop("index")
