"""This module runs the `audit` command's audit, and adds what the chosen format shows beside the findings.

Those extras are the tables of rates and trials, and the pages that the policy's triggers would have opened.
"""

from collections.abc import Sequence
from dataclasses import replace

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.sets import audit_policies, by_policy, of_policy
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.evidence.gathering import Evidence, EvidenceOptions, gather_each
from tracepolicy.policy import Policy
from tracepolicy.reports.challenge_report import challenge_data, challenge_sections
from tracepolicy.reports.evidence_report import evidence_data, evidence_sections
from tracepolicy.reports.formats import Extras
from tracepolicy.reports.sets import data_by_policy, titled
from tracepolicy.reports.triggers import triggers_data, triggers_section
from tracepolicy.triggers import would_fire

_NO_PLACE_FOR_TRIGGERS = ("jsonl", "csv", "junit", "sarif", "ocsf")


def audit_for(
    form: str, traces: Traces, policies: Sequence[Policy], options: EvidenceOptions, *, everything: bool = False
) -> tuple[Audit, Extras]:
    """Audit the traces, and return the audit with the extras that the format `form` has a place for."""
    is_html = form == "html"
    if is_html or options.asked or traces.sample is not None:
        # Timelines show the user's messages, whether or not a rule reads them.
        audit, parts = gather_each(traces, policies, options, needs=Needs.only(messages=is_html))
        extras = [_of_evidence(_with_trials(each) if is_html else each, everything) for each in parts]
    else:
        audit = audit_policies(traces, policies)
        extras = [Extras(everything=everything)] * len(policies)
    extras = list(map(_with_challenges, audit.members, extras))
    if form not in _NO_PLACE_FOR_TRIGGERS:
        extras = list(map(_with_triggers, audit.members, extras))
    return audit, extras[0] if len(extras) == 1 else _as_one(audit, extras)


def _with_trials(evidence: Evidence) -> Evidence:
    has_scenarios = evidence.audit.episodes["scenario"].is_not_null().any()
    return replace(evidence, options=replace(evidence.options, trials=True)) if has_scenarios else evidence


def _with_challenges(audit: Audit, extras: Extras) -> Extras:
    sections = challenge_sections(audit, everything=extras.everything)
    return replace(extras, sections=[*sections, *extras.sections], data={**extras.data, **challenge_data(audit)})


def _with_triggers(audit: Audit, extras: Extras) -> Extras:
    if not audit.policy.triggers:
        return extras
    decisions = would_fire(audit.policy, audit.findings, audit.episodes)
    return replace(
        extras,
        sections=[*extras.sections, triggers_section(decisions, everything=extras.everything)],
        data={**extras.data, "pages": triggers_data(decisions)},
    )


def _as_one(audit: Audit, extras: Sequence[Extras]) -> Extras:
    """Join the extras of each policy. One that had no call has no sections, which would be all zeros."""
    own = {each.policy.name: extra for each, extra in zip(audit.members, extras, strict=True)}
    busy = [each.policy.name for each in audit.members if not each.is_idle]
    tables = {name: each.table for name, each in own.items() if each.table is not None}
    return Extras(
        [section for name in busy for section in titled(name, own[name].sections)],
        data_by_policy({name: each.data for name, each in own.items()}),
        by_policy(tables) if tables else None,
        [of_policy(name, warning) for name in busy for warning in own[name].warnings],
        extras[0].everything,
    )


def _of_evidence(evidence: Evidence, everything: bool) -> Extras:
    sections = evidence_sections(evidence, everything=everything)
    return Extras(sections, evidence_data(evidence), evidence.breakdown, evidence.warnings, everything)
