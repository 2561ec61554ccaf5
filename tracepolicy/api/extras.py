"""This module runs the `audit` command's audit, and adds what the chosen format shows beside the findings.

Those extras are the tables of rates and trials, and the pages that the policy's triggers would have opened.
"""

from dataclasses import replace

from tracepolicy.auditing.audit import Audit, audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.evidence.gathering import Evidence, EvidenceOptions, gather
from tracepolicy.policy import Policy
from tracepolicy.reports.evidence_report import evidence_data, evidence_sections
from tracepolicy.reports.formats import Extras
from tracepolicy.reports.triggers import triggers_data, triggers_section
from tracepolicy.triggers import would_fire

_NO_PLACE_FOR_TRIGGERS = ("jsonl", "csv", "junit", "sarif")


def audit_for(
    form: str, traces: Traces, policy: Policy, evidence_options: EvidenceOptions, *, everything: bool = False
) -> tuple[Audit, Extras]:
    """Audit the traces, and return the audit with the extras that the format `form` has a place for."""
    is_html = form == "html"
    if is_html or evidence_options.asked or traces.sample is not None:
        # Timelines show the user's messages, whether or not a rule reads them.
        evidence = gather(traces, policy, evidence_options, needs=Needs.only(messages=is_html))
        if is_html and evidence.audit.episodes["scenario"].is_not_null().any():
            evidence = replace(evidence, questions=replace(evidence_options, trials=True))
        audit, extras = evidence.audit, _of_evidence(evidence, everything)
    else:
        audit, extras = audit_traces(traces, policy), Extras(everything=everything)
    if policy.triggers and form not in _NO_PLACE_FOR_TRIGGERS:
        decisions = would_fire(policy, audit.findings, audit.episodes)
        extras = replace(
            extras,
            sections=[*extras.sections, triggers_section(decisions, everything=everything)],
            data={**extras.data, "pages": triggers_data(decisions)},
        )
    return audit, extras


def _of_evidence(evidence: Evidence, everything: bool) -> Extras:
    sections = evidence_sections(evidence, everything=everything)
    return Extras(sections, evidence_data(evidence), evidence.breakdown, evidence.warnings, everything)
