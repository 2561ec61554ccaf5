"""This module writes an audit as text: the incidents, worst first, and then what could not be checked."""

from collections.abc import Sequence
from operator import itemgetter

from tracepolicy.auditing.audit import Audit
from tracepolicy.policy import Rule, english
from tracepolicy.reports.account_report import account_sections
from tracepolicy.reports.advice import FALSE_ALARM, with_advice
from tracepolicy.reports.audit_summary import audit_document, rules_section, stamp
from tracepolicy.reports.document import Section
from tracepolicy.reports.incidents import Incident, evidence_of, ids_of, incidents
from tracepolicy.reports.notes import not_shown, note_sections
from tracepolicy.reports.terminal import Lines, Part, line, verdict_label
from tracepolicy.reports.text import document_lines

_MOST_INCIDENTS_WITHOUT_A_TABLE = 5  # more than this also get a table by rule
# Many rules share a remedy, which is long.
_SEE_REMEDY = 'It is not known whether the rule was broken. The remedy is under "Could not be checked".'


def incident_log(audit: Audit, sections: Sequence[Section] = (), *, everything: bool = False) -> Lines:
    # A rule is introduced at its first incident only, and each piece of advice on it is given once.
    unintroduced = {rule.id: rule for rule in audit.policy.rules}
    runbooks = {rule.id: rule.runbook for rule in audit.policy.rules}
    advised: set[tuple[str, str | None]] = set()
    shown = 0
    for incident in incidents(with_advice(audit.findings, audit), everything=everything):
        name, advice = incident.worst["rule"], incident.worst["advice"]
        if incident.worst["verdict"] == "unverifiable" and advice != FALSE_ALARM:
            advice = _SEE_REMEDY
        yield from _incident(incident, unintroduced.pop(name, None))
        if (name, advice) not in advised:
            advised.add((name, advice))
            yield from _what_to_do(advice, runbooks.get(name))
        yield ""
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


def _what_to_do(advice: str | None, runbook: str | None) -> Lines:
    if advice:
        yield line(advice, indent=2)
    elif runbook:
        yield line(("strong", "Runbook: "), " ".join(runbook.split()), indent=2)
