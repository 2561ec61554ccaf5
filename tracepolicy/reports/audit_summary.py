"""This module builds what every form of an audit's report says: the verdict, its headline and each rule's counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.engine.findings import VERDICTS
from tracepolicy.evidence.percentages import percent, rate_in_words, says_something
from tracepolicy.evidence.rates.violations import IS_VIOLATION, rates_by_rule
from tracepolicy.evidence.statistics import upper_bound
from tracepolicy.model.made_up_times import MADE_UP_TIMES
from tracepolicy.model.statuses import BAD_INPUT, CLEAN, UNVERIFIED, VIOLATION
from tracepolicy.model.text import counted
from tracepolicy.policy import Rule
from tracepolicy.reports.document import (
    FAILED,
    INCOMPLETE,
    NOT_VERIFIED,
    PASSED,
    Cell,
    Document,
    Section,
    Table,
    Tone,
    Toned,
)
from tracepolicy.reports.incidents import worst_first
from tracepolicy.reports.provenance import title_of
from tracepolicy.support.durations import SECOND

_GRADING = ("rule", "episode", "verdict", "shadow", "severity")  # all that is needed to count and rank findings
OUTCOMES = {
    VIOLATION: FAILED,
    BAD_INPUT: INCOMPLETE,
    UNVERIFIED: NOT_VERIFIED,
    CLEAN: PASSED,
}


@dataclass(frozen=True)
class Tally:
    """The number of findings of each verdict, and of the episodes that have them."""

    violation: int = 0
    unverifiable: int = 0
    near_miss: int = 0
    episodes: int = 0

    def __str__(self) -> str:
        return (
            f"{counted(self.violation, 'violation')}, {counted(self.near_miss, 'near miss', 'near misses')}, "
            f"{self.unverifiable:,} unverifiable"
        )


def audit_document(audit: Audit, sections: Sequence[Section] = ()) -> Document:
    title, verdict = f"Audit of {title_of(audit.policy)}", OUTCOMES[audit.exit_status]
    return Document(title, verdict, _headline(audit), sections, _worst_rule(audit))


def _worst_rule(audit: Audit) -> str:
    """Name the worst of the enforced rules that were broken. A lone incident speaks for itself."""
    violations = audit.counted_findings[_GRADING].filter(IS_VIOLATION, shadow=False)
    if violations.n_unique(["rule", "episode"]) < 2:
        return ""
    rule = next(iter(tallies(violations)))
    own, total = violations.filter(rule=rule), audit.summary.episodes
    count = own["episode"].n_unique()
    among = dict(rates_by_rule(audit).select("rule", "applicable").rows()).get(rule)
    worst = f"The worst rule is {rule} ({own['severity'][0]}), broken in"
    if not among:
        return f"{worst} {counted(count, 'episode')}."
    if among == 1:
        return f"{worst} the only episode that it applies to."
    if among == total:
        return f"{worst} {count:,} of {counted(total, 'episode')} ({percent(count / total)})."
    return f"{worst} {count:,} of the {counted(among, 'episode')} that it applies to ({percent(count / among)})."


def _headline(audit: Audit) -> str:
    summary = audit.summary
    errors = [counted(len(audit.errors), "error")] if audit.errors else []
    unread = "".join(f"; {each}" for each in (*errors, *audit.shortfalls))
    if not summary.calls and audit.findings.is_empty():
        return f"no tool call was judged ({counted(summary.spans, 'span')} read){_scope(audit)}{unread}"
    counts = str(Tally(summary.violations, summary.unverifiable, summary.near_misses))
    if shadow := int(audit.findings["shadow"].sum()):
        counts += f" ({shadow:,} from shadow rules)"
    if summary.excepted:
        counts += f", {summary.excepted:,} excepted"
    judged = f"{counted(summary.calls, 'call')} of {counted(summary.episodes, 'episode')}"
    # A zero means little without its uncertainty.
    is_zero = audit.exit_status == CLEAN and not summary.violations + summary.unverifiable
    is_zero = is_zero and says_something(0, summary.episodes, upper_bound(0, summary.episodes))
    bound = f"; the share of episodes with a violation is {rate_in_words(0, summary.episodes, 0)}" if is_zero else ""
    return f"{counts} in {judged}{_scope(audit)}{unread}{bound}"


def _scope(audit: Audit) -> str:
    scope = audit.scope
    limits = [
        f"{word} {stamp(nanoseconds)}"
        for word, nanoseconds in (("since", scope.since), ("until", scope.until))
        if nanoseconds is not None
    ]
    if scope.sample is not None:
        limits.append(f"a sample of {100 * scope.sample:g}%")
    return f" ({', '.join(limits)})" if limits else ""


def stamp(time: datetime | int) -> str:
    """Format a time in UTC. A number is in nanoseconds."""
    time = datetime.fromtimestamp(time // SECOND, UTC) if isinstance(time, int) else time
    return "(no time)" if int(time.timestamp()) * SECOND in MADE_UP_TIMES else f"{time:%Y-%m-%d %H:%M:%S}Z"


def tallies(findings: pl.DataFrame) -> dict[str, Tally]:
    """Return the counts of each rule that has findings, worst first."""
    ordered = worst_first(findings[_GRADING])
    counts = ordered.group_by("rule", maintain_order=True).agg(
        *((pl.col("verdict") == verdict).sum().alias(verdict) for verdict in VERDICTS),
        episodes=pl.col("episode").n_unique(),
    )
    return {row.pop("rule"): Tally(**row) for row in counts.iter_rows(named=True)}


def rules_section(audit: Audit, *, with_silent: bool = True) -> Section:
    found, rules = tallies(audit.findings), {rule.id: rule for rule in audit.policy.rules}
    rates = {row["rule"]: row for row in rates_by_rule(audit).iter_rows(named=True)}
    rows: list[list[Cell]] = []
    for name in {**found, **rules} if with_silent else found:
        tally = found.get(name, Tally())
        if name in audit.failures and name not in found:
            rows.append([name, Toned("unverifiable", "could not be run"), None, None, None, None, None])
        else:
            rate = _rate(rates[name], is_blind=name in audit.account.blind_rules) if name in rates else None
            rows.append([name, _standing(rules.get(name)), *_counts(tally), tally.episodes, rate])
    headings = ["rule", "severity", "violations", "near misses", "unverifiable", "episodes", "rate"]
    total = audit.summary.episodes
    note = f"A rate is the share with a violation among the episodes that the rule applies to, of {total:,} in all."
    note += " It leaves out false alarms." if audit.excused else ""
    return Section("By rule", [Table(headings, rows), Toned("faint", note)] if total else [Table(headings, rows)])


def _rate(row: dict[str, Any], *, is_blind: bool) -> Cell:
    among, count = row["applicable"], row["violating"]
    if among is None:
        return Toned("faint", "unknown; `audit` counts it")
    if count:
        return f"{percent(count / among)} ({count:,} of {among:,})"
    if row["unverifiable"]:
        return f"unknown in {row['unverifiable']:,} of {among:,}"
    if is_blind:
        return Toned("unverifiable", "unknown: the rule is blind")
    return Toned("faint", f"0 of {among:,}" if among else "applies to none")


def _standing(rule: Rule | None) -> str:
    """Return the rule's severity, or `removed`: a store keeps the findings of a rule that has since left the policy."""
    return "removed" if rule is None else rule.severity + (", shadow" if rule.mode == "shadow" else "")


def _counts(tally: Tally) -> list[Cell]:
    counts: dict[Tone, int] = {
        "violation": tally.violation,
        "near_miss": tally.near_miss,
        "unverifiable": tally.unverifiable,
    }
    return [Toned(tone if count else "faint", f"{count:,}") for tone, count in counts.items()]
