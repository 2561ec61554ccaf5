"""An audit as text: the incidents, worst first, and then what could not be checked."""

from typing import Any

import polars as pl

from tracepolicy.model.text import counted
from tracepolicy.offline.audit import BAD_INPUT, CLEAN, UNVERIFIED, VIOLATION, Audit, Report
from tracepolicy.policy import Rule
from tracepolicy.reports.terminal import Lines, Part, line, table, verdict_label

_MOST_INCIDENTS_A_RULE = 10
_MOST_FINDINGS_AN_INCIDENT = 3
_MOST_NOTES = 20
_CONCLUSIONS = {
    VIOLATION: ("violation", "FAILED"),
    BAD_INPUT: ("unverifiable", "INCOMPLETE"),
    UNVERIFIED: ("unverifiable", "NOT VERIFIED"),
    CLEAN: ("good", "PASSED"),
}


def incident_log(audit: Audit, *, everything: bool = False) -> Lines:
    report, rules = Report(audit), {rule.id: rule for rule in audit.policy.rules}
    # Findings come worst first, so each incident is placed by its worst.
    findings = report.findings.with_row_index("rank").with_columns(
        incident=pl.col("rank").min().over("rule", "episode"), size=pl.len().over("rule", "episode")
    )
    shown = findings
    if not everything:
        shown = findings.filter(
            pl.col("incident").rank("dense").over("rule") <= _MOST_INCIDENTS_A_RULE,
            pl.int_range(pl.len()).over("incident") < _MOST_FINDINGS_AN_INCIDENT,
        )
    introduced: set[str] = set()
    for _, incident in shown.group_by("incident", maintain_order=True):
        rows = incident.rows(named=True)
        yield from _incident(rows, rules[rows[0]["rule"]], introduce=rows[0]["rule"] not in introduced)
        introduced.add(rows[0]["rule"])
    if len(shown) < len(findings):
        yield line(("faint", f"{counted(len(findings) - len(shown), 'more finding')} not shown; --all shows them."))
        yield from _by_rule(findings)
        yield ""
    yield from _notes(report, everything)
    yield _conclusion(report, int(findings["shadow"].sum()))


def _incident(findings: list[dict[str, Any]], rule: Rule, *, introduce: bool) -> Lines:
    worst = findings[0]
    shadow = "  (shadow)" if worst["shadow"] else ""
    yield line(
        verdict_label(worst["verdict"]),
        "  ",
        ("strong", rule.id),
        f"  {rule.severity}{shadow}  episode {worst['episode']}",
    )
    if introduce and rule.description:
        yield line(("faint", " ".join(rule.description.split())), indent=2)
    for finding in sorted(findings, key=lambda each: each["time"]):
        label: list[Part] = [] if finding["verdict"] == worst["verdict"] else [verdict_label(finding["verdict"]), " "]
        yield line(("faint", f"{finding['time']:%Y-%m-%d %H:%M:%S}Z  "), *label, finding["message"], indent=2)
        yield from (
            line(item["text"], indent=6) for item in finding["evidence"] if item["text"] not in finding["message"]
        )
        if finding["incomplete"]:
            yield line("spans of this episode may be missing", indent=6)
        yield line(
            ("faint", f"finding {finding['id']}  trace {finding['trace_id']}  span {finding['span_id']}"), indent=6
        )
    if (more := worst["size"] - len(findings)) > 0:
        yield line(("faint", f"and {more:,} more in this episode"), indent=2)
    if introduce and rule.runbook:
        yield line("Runbook: ", " ".join(rule.runbook.split()), indent=2)
    yield ""


def _by_rule(findings: pl.DataFrame) -> Lines:
    counts = findings.group_by("rule", maintain_order=True).agg(
        *(
            (pl.col("verdict") == verdict).sum().alias(verdict)
            for verdict in ("violation", "near_miss", "unverifiable")
        ),
        pl.col("episode").n_unique(),
    )
    rows = [[rule, *(f"{number:,}" for number in numbers)] for rule, *numbers in counts.rows()]
    return table([["rule", "violations", "near misses", "unverifiable", "episodes"], *rows], indent=2)


def _notes(report: Report, everything: bool) -> Lines:
    sections = {
        "Errors": [[str(error)] for error in report.errors],
        "Could not be checked": [[gap.what, f"To mend: {gap.remedy}"] for gap in report.gaps],
        "Warnings": [[warning] for warning in report.warnings],
    }
    for heading, notes in sections.items():
        if notes:
            yield line(("strong", heading))
            for first, *rest in notes if everything else notes[:_MOST_NOTES]:
                yield line(first, indent=2)
                yield from (line(text, indent=4) for text in rest)
            if not everything and len(notes) > _MOST_NOTES:
                yield line(f"and {len(notes) - _MOST_NOTES:,} more; --all shows them", indent=2)
            yield ""


def _conclusion(report: Report, shadow: int) -> str:
    summary = report.summary
    if not summary.calls and report.findings.is_empty():
        return line(
            _CONCLUSIONS[report.exit_status], f"  no tool call was judged ({counted(summary.spans, 'span')} read)"
        )
    counts = [
        counted(summary.violations, "violation"),
        counted(summary.near_misses, "near miss", "near misses"),
        f"{summary.unverifiable:,} unverifiable",
        *([f"{summary.excepted:,} excepted"] if summary.excepted else []),
    ]
    of_shadow = f" ({shadow:,} from shadow rules)" if shadow else ""
    scope = (
        f"{counted(summary.calls, 'call')}, {counted(summary.episodes, 'episode')}, {counted(summary.spans, 'span')}"
    )
    return line(_CONCLUSIONS[report.exit_status], f"  {', '.join(counts)}{of_shadow} in {scope}")
