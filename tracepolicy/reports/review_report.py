"""This module writes the report of `tracepolicy review`: the queue, or what its labels say of the rules."""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.evidence.percentages import percent, range_in_words, with_confidence
from tracepolicy.evidence.review.estimates import Estimate
from tracepolicy.evidence.review.labels import LABEL
from tracepolicy.evidence.review.workflow import Review
from tracepolicy.model.statuses import BAD_INPUT, UNVERIFIED
from tracepolicy.model.text import counted
from tracepolicy.reports.document import (
    INCOMPLETE,
    TOO_LITTLE_EVIDENCE,
    Block,
    Cell,
    Document,
    EpisodeLink,
    Item,
    Section,
    Table,
    Toned,
)
from tracepolicy.reports.evidence_parts import first_items, first_rows, traffic_in_words
from tracepolicy.reports.incidents import verdict_name
from tracepolicy.reports.json_report import audit_head, json_object
from tracepolicy.reports.notes import note_sections
from tracepolicy.reports.provenance import title_of

_MOST_ROWS = 30
MOST_DISPUTED = 5
TROUBLE = {BAD_INPUT: INCOMPLETE, UNVERIFIED: TOO_LITTLE_EVIDENCE}
HOW_TO_LABEL = (
    "To label it, save it with `--output queue.csv`, write yes, no or unsure under {column}, "
    "and run this again with `--labels queue.csv`."
)


def review_document(review: Review, *, everything: bool = False) -> Document:
    audit = review.evidence.audit
    if review.label_file:
        verdict, headline, sections = "REVIEWED", _labels_headline(review), _label_sections(review, everything)
    else:
        episodes = f"{review.drawn['episode'].n_unique():,} of {counted(audit.summary.episodes, 'episode')}"
        verdict, headline = "DRAWN", f"{counted(len(review.drawn), 'item')} to label, from {episodes}"
        sections = _queue(review, None if everything else _MOST_ROWS)
        if review.triaged:
            headline += f"; {counted(review.triaged, 'incident')} triaged"
            sections = [_precision_section(review), *_disputed_sections(review, everything), *sections]
    if review.warnings:
        sections.append(Section("Left out", [list(map(Item, review.warnings))]))
    sections += note_sections(audit, everything=everything)
    headline = "; ".join([headline, *audit.shortfalls])
    return Document(
        f"Review of {title_of(audit.policy)}",
        TROUBLE.get(review.exit_status, Toned("strong", verdict)),
        headline,
        sections,
    )


def review_json(review: Review) -> Iterator[str]:
    head = audit_head(review.evidence.audit, *review.warnings)
    triage = {"triaged": review.triaged, "precision": review.precision, "disputed": review.disputed}
    head |= triage if review.triaged else {}
    if not review.label_file:
        return json_object({**head, "strata": review.strata, "queue": review.queue})
    scores = {"precision": review.precision, "misses": review.misses._asdict(), "disputed": review.disputed}
    return json_object({**head, "labelled": review.labelled, **scores})


def _queue(review: Review, most: int | None) -> list[Section]:
    if review.drawn.is_empty():
        return []
    strata = [[workflow, reason.replace("_", " "), *counts] for workflow, reason, *counts in review.strata.iter_rows()]
    drawn = [
        f"From {traffic_in_words(review.evidence.audit)}.",
        *first_rows(["workflow", "reason", "episodes", "drawn"], strata, most),
    ]
    rows: list[list[Cell]] = [
        [
            row["reason"].replace("_", " "),
            row["verdict"] and verdict_name(row["verdict"]),
            row["rule"],
            EpisodeLink(row["episode"], row["finding"]),
        ]
        for row in review.drawn.iter_rows(named=True)
    ]
    how = HOW_TO_LABEL.format(column=LABEL)
    return [
        Section("The draw", drawn),
        Section("Queue", [*first_rows(["reason", "verdict", "rule", "episode"], rows, most), how]),
    ]


def _precision_section(review: Review) -> Section:
    rows = [
        [
            row["rule"] or Toned("strong", "any rule"),
            row["incidents"],
            row["labelled"],
            row["confirmed"],
            _precision(row) if review.labelled else _precision_by_triage(row),
        ]
        for row in review.precision.iter_rows(named=True)
    ]
    table: Block = Table(["rule", "incidents", "labelled", "confirmed", "precision"], rows)
    blocks: list[Block] = [table if rows else "No rule found a violation."]
    if review.triaged:
        blocks.append(
            f"Labelled by triage: {counted(review.triaged, 'incident')}. Resolved counts as confirmed, and a false "
            "alarm as not. People choose what they triage, so it is no random sample: label the queue for the rest."
        )
    return Section("Precision", blocks)


def _label_sections(review: Review, everything: bool) -> list[Section]:
    missed = review.misses
    counts = f"No violation was found in {counted(missed.total, 'episode')}. "
    counts += f"Of {missed.labelled:,} labelled, {missed.confirmed:,} held one."
    misses = Section("Misses", [counts, f"Missed in all: {_misses(missed)}."])
    return [_precision_section(review), misses, *_disputed_sections(review, everything)]


def _disputed_sections(review: Review, everything: bool) -> list[Section]:
    sections: list[Section] = []
    for title, disputed in (
        ("False alarms", review.disputed.filter(~pl.col(LABEL))),
        ("Missed", review.disputed.filter(LABEL)),
    ):
        shown = disputed if everything else disputed.head(MOST_DISPUTED)
        items = [
            Item(
                EpisodeLink(row["episode"], row["finding"]), [f"{row['rule']}: {row['message']}"] if row["rule"] else []
            )
            for row in shown.iter_rows(named=True)
        ]
        sections += [Section(title, first_items(items, len(disputed), "item"))] if items else []
    return sections


def _precision(row: dict[str, Any]) -> str:
    if row["precision"] is None:
        return "unknown"
    if row["labelled"] == row["incidents"]:
        return percent(row["precision"])
    return f"{percent(row['precision'])} ({with_confidence(range_in_words(row['low'], row['high']))})"


def _precision_by_triage(row: dict[str, Any]) -> str:
    """Give the bounds that hold whatever the other incidents are, since nothing was sampled."""
    if row["precision"] is None or row["labelled"] == row["incidents"]:
        return _precision(row)
    return f"{percent(row['precision'])} of those triaged; {percent(row['low'])} to {percent(row['high'])} of all"


def _misses(missed: Estimate) -> str:
    if missed.estimate is None:
        return "an unknown number of episodes"
    if missed.labelled == missed.total:
        return counted(missed.confirmed, "episode")
    bounds = with_confidence(f"{math.floor(missed.low):,} to {math.ceil(missed.high):,}")
    return f"about {counted(round(missed.estimate), 'episode')} ({bounds})"


def _labels_headline(review: Review) -> str:
    if not review.labelled:
        return "no item is labelled yes or no"
    overall = [f"precision {_precision(row)}" for row in review.precision.iter_rows(named=True) if not row["rule"]]
    return "; ".join([counted(review.labelled, "label"), *overall, f"missed {_misses(review.misses)}"])
