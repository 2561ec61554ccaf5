"""This module builds what every form of an audit's report says: the verdict, each rule's counts and the incidents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.engine.findings import VERDICTS, evidence_items
from tracepolicy.evidence.rates.violations import (
    IS_VIOLATION,
    rates_by_rule,
    says_something,
)
from tracepolicy.evidence.statistics import percent, rate_in_words, upper_bound
from tracepolicy.model.made_up_times import MADE_UP_TIMES
from tracepolicy.model.statuses import BAD_INPUT, CLEAN, UNVERIFIED, VIOLATION
from tracepolicy.model.text import counted
from tracepolicy.policy import Rule
from tracepolicy.reports.document import Cell, Document, EpisodeLink, Section, Table, Tone, Toned
from tracepolicy.reports.notes import not_shown
from tracepolicy.support.durations import SECOND

_MOST_INCIDENTS_A_RULE = 5
_MOST_FINDINGS_AN_INCIDENT = 3
_LONGEST_CELL = 800
_GRADING = ("rule", "episode", "verdict", "shadow", "severity")  # all that is needed to count and rank findings
OUTCOMES = {
    VIOLATION: Toned("violation", "FAILED"),
    BAD_INPUT: Toned("unverifiable", "INCOMPLETE"),
    UNVERIFIED: Toned("unverifiable", "NOT VERIFIED"),
    CLEAN: Toned("good", "PASSED"),
}


@dataclass(frozen=True)
class Incident:
    """One rule's findings in one episode."""

    findings: list[dict[str, Any]]  # the worst first; maybe not all of them
    size: int

    @property
    def worst(self) -> dict[str, Any]:
        return self.findings[0]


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
    title, verdict = f"Audit of {audit.policy.name}", OUTCOMES[audit.exit_status]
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


def verdict_name(verdict: Tone) -> Toned:
    return Toned(verdict, verdict.replace("_", " "))


def incidents(findings: pl.DataFrame, *, everything: bool = False) -> Iterator[Incident]:
    """Yield the incidents, worst first.

    Without `everything`, only the first few of each rule come, each with its first few findings.
    """
    # Each incident is placed by its worst finding.
    shown = findings.with_columns(rank=_ranks(findings)).with_columns(
        incident=pl.col("rank").min().over("rule", "episode"), size=pl.len().over("rule", "episode")
    )
    if not everything:
        shown = shown.filter(
            pl.col("incident").rank("dense").over("rule") <= _MOST_INCIDENTS_A_RULE,
            pl.int_range(pl.len()).over("incident") < _MOST_FINDINGS_AN_INCIDENT,
        )
    for _, group in groupby(shown.sort("incident", "rank").iter_rows(named=True), key=itemgetter("incident")):
        rows = list(group)
        yield Incident(rows, rows[0]["size"])


def _ranks(findings: pl.DataFrame) -> pl.Series:
    """Return each finding's place. They come worst first, and among equals a rule with more episodes goes first."""
    ranked = findings.select("rule", "episode", grade=pl.struct("verdict", "shadow", "severity").rle_id())
    spread = pl.col("episode").n_unique().over("grade", "rule")
    order = pl.arg_sort_by("grade", spread, descending=[False, True], maintain_order=True)
    return ranked.select(order.arg_sort()).to_series()


def worst_first(findings: pl.DataFrame) -> pl.DataFrame:
    """Return the findings in the order in which reports for people give them."""
    return findings[_ranks(findings).arg_sort()]


def evidence_of(finding: dict[str, Any]) -> list[str]:
    """Return the lines of a finding's evidence that its message does not say already."""
    news = [
        item["text"]
        for item in evidence_items(finding)
        if item["value" if item["kind"] == "destination" else "text"] not in finding["message"]
    ]
    if finding["incomplete"]:
        news.append("spans of this episode may be missing")
    if finding["inferred"]:
        news.append("the call was read from a model's transcript, not from a span of its own")
    return news


def ids_of(finding: dict[str, Any]) -> str:
    """Return a finding's ids on one line. An event that was read from a log record may have no trace."""
    ids = {"finding": finding["id"], "trace": finding["trace_id"], "span": finding["span_id"]}
    return "  ".join(f"{name} {value}" for name, value in ids.items() if value)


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


def incidents_section(findings: pl.DataFrame, *, everything: bool = False, most: int | None = None) -> Section:
    """Return a table with a row for each incident, which shows its worst finding."""
    rows: list[list[Cell]] = [
        [
            verdict_name(each.worst["verdict"]),
            each.worst["rule"] + (" (shadow)" if each.worst["shadow"] else ""),
            _cut("; ".join([each.worst["message"], *evidence_of(each.worst)])),
            EpisodeLink(each.worst["episode"], each.worst["id"]),
            each.size,
        ]
        for each in islice(incidents(findings, everything=everything), None if everything else most)
    ]
    table = Table(["verdict", "rule", "what happened", "episode", "findings"], rows)
    more = findings.n_unique(["rule", "episode"]) - len(rows)
    return Section("Incidents", [table, not_shown(more, "incident")] if more else [table])


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"
