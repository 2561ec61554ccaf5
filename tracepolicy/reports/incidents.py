"""This module groups findings into incidents, and puts them in the order in which reports for people give them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import polars as pl

from tracepolicy.engine.findings import evidence_items
from tracepolicy.reports.document import Cell, EpisodeLink, Section, Table, Tone, Toned
from tracepolicy.reports.notes import not_shown

_MOST_INCIDENTS_A_RULE = 5
_MOST_FINDINGS_AN_INCIDENT = 3
_LONGEST_CELL = 800


@dataclass(frozen=True)
class Incident:
    """One rule's findings in one episode."""

    findings: list[dict[str, Any]]  # the worst first; maybe not all of them
    size: int

    @property
    def worst(self) -> dict[str, Any]:
        return self.findings[0]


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
