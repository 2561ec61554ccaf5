"""This module writes the report of `tracepolicy drift`: how traffic differs from the release that was tested."""

from collections.abc import Iterator
from dataclasses import asdict

import polars as pl

from tracepolicy.evidence.drift.comparison import Comparison
from tracepolicy.model.statuses import BAD_INPUT, CLEAN, UNVERIFIED, VIOLATION
from tracepolicy.model.text import counted
from tracepolicy.policy import english
from tracepolicy.reports.document import (
    INCOMPLETE,
    TOO_LITTLE_EVIDENCE,
    Block,
    Document,
    EpisodeLink,
    Item,
    Section,
    Toned,
)
from tracepolicy.reports.evidence_parts import first_items, traffic_in_words
from tracepolicy.reports.json_report import audit_head, json_object
from tracepolicy.reports.notes import note_sections

_MOST_A_KIND = 10
_VERDICTS = {
    VIOLATION: Toned("violation", "DRIFTED"),
    BAD_INPUT: INCOMPLETE,
    UNVERIFIED: TOO_LITTLE_EVIDENCE,
    CLEAN: Toned("good", "NO DRIFT"),
}


def drift_document(comparison: Comparison, *, everything: bool = False) -> Document:
    audit = comparison.current.audit
    sections = [Section("Compared", [f"Baseline: {comparison.about}.", f"Traffic: {traffic_in_words(audit)}."])]
    if len(comparison.drift):
        sections.append(Section("Drift", _listed(comparison.drift, everything)))
    if len(comparison.rare):
        strict = Toned("faint", "--strict counts these as drift.")
        sections.append(
            Section("New, but too rare to tell from chance", [*_listed(comparison.rare, everything), strict])
        )
    sections += note_sections(comparison, everything=everything)
    return Document("Drift from the baseline", _VERDICTS[comparison.exit_status], _headline(comparison), sections)


def drift_json(comparison: Comparison) -> Iterator[str]:
    head = audit_head(comparison.current.audit)
    head["summary"] = {name: head["summary"][name] for name in ("spans", "episodes", "calls")}
    head |= {"gaps": list(map(asdict, comparison.gaps)), "warnings": comparison.warnings}
    return json_object({**head, "baseline": comparison.about, "drift": comparison.drift, "rare": comparison.rare})


def _listed(shifts: pl.DataFrame, everything: bool) -> list[Block]:
    shown = shifts.sort("kind", -pl.col("now"), maintain_order=True)
    if not everything:
        shown = shown.filter(pl.int_range(pl.len()).over("kind") < _MOST_A_KIND)
    items = [
        Item(f"{kind}: {message}", [EpisodeLink(episode)] if episode else [])
        for kind, message, episode in shown.select("kind", "message", "episode").iter_rows()
    ]
    return first_items(items, len(shifts), "difference")


def _headline(comparison: Comparison) -> str:
    episodes = counted(comparison.current.audit.summary.episodes, "episode")
    if len(comparison.drift):
        kinds = english.joined(sorted(comparison.drift["kind"].unique()), "and")
        return f"{counted(len(comparison.drift), 'difference')} in {episodes}: {kinds}"
    if comparison.exit_status == BAD_INPUT:
        return "some of the input could not be read"
    return comparison.gaps[0].what if comparison.gaps else f"{episodes} differ from the baseline by no more than chance"
