"""Run an audit so that it has what a format shows beside the findings: rates, trials, and what would have fired."""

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
    form: str, traces: Traces, policy: Policy, questions: EvidenceOptions, *, everything: bool = False
) -> tuple[Audit, Extras]:
    is_page = form == "html"
    if is_page or questions.asked or traces.sample is not None:
        # Timelines show the user's messages, whether or not a rule reads them.
        evidence = gather(traces, policy, questions, needs=Needs.only(messages=is_page))
        if is_page and evidence.audit.episodes["scenario"].is_not_null().any():
            evidence = replace(evidence, questions=replace(questions, trials=True))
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
