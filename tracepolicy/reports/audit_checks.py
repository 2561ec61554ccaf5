"""This module turns an audit into JUnit test cases: one for each rule, each family of challenges, and the input."""

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.model.text import counted
from tracepolicy.reports.audit_summary import Tally, stamp, tallies
from tracepolicy.reports.challenge_report import challenge_cases
from tracepolicy.reports.incidents import evidence_of, ids_of
from tracepolicy.reports.junit import JUnitCase
from tracepolicy.reports.notes import not_shown

_MOST_FINDINGS_A_CHECK = 50


def audit_suites(audit: Audit, *, everything: bool = False) -> list[tuple[str, list[JUnitCase]]]:
    """Return the name and the cases of each policy's suite. None is a failure or an error exactly when it exits with 0.

    With several policies, the case for the input has a suite of its own.
    """
    suites = [(each.policy.name, _policy_checks(each, everything)) for each in audit.members]
    if len(suites) == 1:
        return [(audit.policy.name, [*suites[0][1], _input_check(audit)])]
    return [*suites, (audit.policy.name, [_input_check(audit)])]


def _policy_checks(audit: Audit, everything: bool) -> list[JUnitCase]:
    audit = audit.with_findings(audit.counted_findings) if audit.excused else audit
    found = tallies(audit.findings)
    shadow = {rule.id: rule.mode == "shadow" for rule in audit.policy.rules}
    shadow |= {rule: bool(audit.findings.filter(rule=rule)["shadow"].all()) for rule in found}
    checks = []
    for rule, is_shadow in shadow.items():
        tally = found.get(rule, Tally())
        message = f"{tally} in {counted(audit.summary.episodes, 'episode')}"
        if rule in audit.failures:
            message = audit.failures[rule].cause
        details = _details(audit.findings.filter(rule=rule), everything)
        if is_shadow:
            checks.append(JUnitCase(rule, "skipped", f"in shadow: {message}", details))
        elif tally.violation:
            checks.append(JUnitCase(rule, "failure", message, details))
        elif tally.unverifiable or rule in audit.failures:
            checks.append(JUnitCase(rule, "error", message, details))
        elif gaps := audit.account.blind_rules.get(rule):
            checks.append(JUnitCase(rule, "error", gaps[0].what, [*map(str, gaps), *details]))
        else:
            checks.append(JUnitCase(rule, "passed" if audit.summary.calls else "skipped", message, details))
    return [*checks, *challenge_cases(audit, everything=everything)]


def _details(findings: pl.DataFrame, everything: bool) -> list[str]:
    shown = findings if everything else findings.head(_MOST_FINDINGS_A_CHECK)
    lines = []
    for finding in shown.iter_rows(named=True):
        lines.append(f"{stamp(finding['time'])}  {finding['verdict']}  {finding['message']}")
        lines += [f"    {text}" for text in (*evidence_of(finding), f"episode {finding['episode']}  {ids_of(finding)}")]
    return [*lines, not_shown(len(findings) - len(shown), "finding").text] if len(shown) < len(findings) else lines


def _input_check(audit: Audit) -> JUnitCase:
    name = "the traces were read and hold tool calls"  # with spaces, so that no rule has this name
    notes = [*map(str, audit.gaps), *audit.warnings]
    if problems := list(map(str, audit.input_problems)):
        return JUnitCase(name, "error", f"{counted(len(problems), 'error')} in the input", [*problems, *notes])
    if not audit.summary.calls:
        return JUnitCase(name, "error", "no tool call was judged", notes)
    # In the suite of a lone policy, a blind rule and an uncaught challenge fail cases of their own.
    unseen = audit.account.suspected_calls or audit.calls_without_environment or audit.calls_without_service
    if audit.shortfalls and (unseen or audit.fails_strictly or len(audit.members) > 1):
        return JUnitCase(name, "error", "; ".join(audit.shortfalls), notes)
    if audit.unjudged_traces:
        return JUnitCase(name, "error", f"{counted(audit.unjudged_traces, 'trace')} still to be judged", notes)
    return JUnitCase(name, "passed", f"{counted(audit.summary.calls, 'call')} judged", notes)
