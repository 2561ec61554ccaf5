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
from tracepolicy.evidence.statistics import rate_in_words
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
    return Document(f"Audit of {audit.policy.name}", OUTCOMES[audit.exit_status], _headline(audit), sections)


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
    # Findings come worst first, so each incident is placed by its worst.
    shown = findings.with_row_index("rank").with_columns(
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
    counts = findings.group_by("rule", maintain_order=True).agg(
        *((pl.col("verdict") == verdict).sum().alias(verdict) for verdict in VERDICTS),
        episodes=pl.col("episode").n_unique(),
    )
    return {row.pop("rule"): Tally(**row) for row in counts.iter_rows(named=True)}


def rules_section(audit: Audit, *, with_silent: bool = True) -> Section:
    found, rules = tallies(audit.findings), {rule.id: rule for rule in audit.policy.rules}
    rows: list[list[Cell]] = []
    for name in {**found, **rules} if with_silent else found:
        tally = found.get(name, Tally())
        if name in audit.failures and name not in found:
            rows.append([name, Toned("unverifiable", "could not be run"), None, None, None, None])
        else:
            rows.append([name, _standing(rules.get(name)), *_counts(tally), tally.episodes])
    headings = ["rule", "severity", "violations", "near misses", "unverifiable", "episodes"]
    return Section("By rule", [Table(headings, rows)])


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
