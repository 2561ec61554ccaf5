"""This module writes an audit as text: the incidents, worst first, and then what could not be checked."""

from collections.abc import Sequence
from operator import itemgetter

from tracepolicy.auditing.audit import Audit
from tracepolicy.policy import Rule, english
from tracepolicy.reports.account_report import account_sections
from tracepolicy.reports.audit_summary import (
    Incident,
    audit_document,
    evidence_of,
    ids_of,
    incidents,
    rules_section,
    stamp,
)
from tracepolicy.reports.document import Section
from tracepolicy.reports.notes import not_shown, note_sections
from tracepolicy.reports.terminal import Lines, Part, line, verdict_label
from tracepolicy.reports.text import document_lines

_MOST_INCIDENTS_WITHOUT_A_TABLE = 5  # more than this also get a table by rule


def incident_log(audit: Audit, sections: Sequence[Section] = (), *, everything: bool = False) -> Lines:
    # A rule is introduced at its first incident only.
    unintroduced = {rule.id: rule for rule in audit.policy.rules}
    shown = 0
    for incident in incidents(audit.findings, everything=everything):
        yield from _incident(incident, unintroduced.pop(incident.worst["rule"], None))
        shown += 1
    total = audit.findings.n_unique(["rule", "episode"])
    if shown < total:
        yield from (line(not_shown(total - shown, "incident")), "")
    by_rule = [rules_section(audit, with_silent=False)] if total > _MOST_INCIDENTS_WITHOUT_A_TABLE else []
    account, notes = account_sections(audit, everything=everything), note_sections(audit, everything=everything)
    yield from document_lines(audit_document(audit, [*by_rule, *sections, *account, *notes]))


def _incident(incident: Incident, rule: Rule | None) -> Lines:
    worst = incident.worst
    severity = worst["severity"] + (", shadow" if worst["shadow"] else "")
    yield line(
        verdict_label(worst["verdict"]), "  ", ("strong", worst["rule"]), f" ({severity})  episode {worst['episode']}"
    )
    if rule:
        yield line(("faint", english.purpose(rule)), indent=2)
    for finding in sorted(incident.findings, key=itemgetter("time")):
        label: list[Part] = [] if finding["verdict"] == worst["verdict"] else [verdict_label(finding["verdict"]), " "]
        yield line(("faint", f"{stamp(finding['time'])}  "), *label, finding["message"], indent=2)
        yield from (line(text, indent=6) for text in evidence_of(finding))
        yield line(("faint", ids_of(finding)), indent=6)
    if more := incident.size - len(incident.findings):
        yield line(("faint", f"and {more:,} more in this episode"), indent=2)
    if rule and rule.runbook:
        yield line(("strong", "Runbook: "), " ".join(rule.runbook.split()), indent=2)
    yield ""
