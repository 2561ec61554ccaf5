"""This module writes the report of `tracepolicy review --question`: the draw, or how well a model has answered."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import polars as pl

from tracepolicy.evidence.percentages import percent, range_in_words, with_confidence
from tracepolicy.evidence.review.labels import ANSWER
from tracepolicy.evidence.review.questions import MeasuredShare, QuestionReview
from tracepolicy.model.text import counted
from tracepolicy.reports.document import Cell, Document, EpisodeLink, Item, Section, Table, Toned
from tracepolicy.reports.evidence_parts import first_items
from tracepolicy.reports.json_report import json_object
from tracepolicy.reports.review_report import HOW_TO_LABEL, MOST_DISPUTED, TROUBLE

_MEANINGS = {
    "agreement": "of all answers are the person's too",
    "precision": "of the flagged calls should have been flagged",
    "recall": "of the calls that should have been flagged were",
}


def question_document(review: QuestionReview, *, everything: bool = False) -> Document:
    answered = sum(each.calls for each in review.strata.values())
    rows: list[list[Cell]] = []
    for name, each in review.strata.items():
        drawn = len(review.drawn.filter(flagged=name == "flagged"))
        rows.append([name, each.calls, *([each.labelled, each.to_flag] if review.label_file else [drawn])])
    headings = ["the model", "calls", *(["labelled", "should be flagged"] if review.label_file else ["drawn"])]
    said = [f"Left out: {counted(review.unanswered, 'selected call')} with no answer."] * bool(review.unanswered)
    said += [] if answered else ["Name the file that `assess` wrote among the traces."]
    said += [HOW_TO_LABEL.format(column=ANSWER)] if answered and not review.label_file else []
    sections = [Section("Answers", [review.question.ask, Table(headings, rows), *said])]
    verdict, headline = "DRAWN", f"{len(review.drawn):,} of {counted(answered, 'answered call')} to label"
    if review.label_file:
        measures = review.measures.items()
        shares = [f"{name} {'unknown' if each.estimate is None else percent(each.estimate)}" for name, each in measures]
        verdict, headline = "REVIEWED", "; ".join([counted(review.labelled, "label"), *shares])
        items = [Item(f"{name}: {_in_words(each)} {_MEANINGS[name]}") for name, each in measures]
        sections += [Section("Against the labels", [items]), *_disputed(review, everything)]
    notes = {"Errors": list(map(str, review.audit.errors)), "Warnings": review.warnings}
    sections += [Section(title, [list(map(Item, texts))]) for title, texts in notes.items() if texts]
    toned = TROUBLE.get(review.exit_status, Toned("strong", verdict))
    return Document(f"Review of the question {review.question.id}", toned, headline, sections)


def _in_words(share: MeasuredShare) -> str:
    if share.estimate is None:
        return "an unknown share"
    bounds = f" ({with_confidence(range_in_words(share.low, share.high))})" if share.low < share.high else ""
    return percent(share.estimate) + bounds


def _disputed(review: QuestionReview, everything: bool) -> Iterator[Section]:
    for title, is_flagged in (("False alarms", True), ("Missed", False)):
        own = review.disputed.filter(flagged=is_flagged)
        items = [
            Item(EpisodeLink(episode), [f"{tool}: the model said {answer}" + (f": {why}" if why else "")])
            for _, episode, tool, _, answer, why in (own if everything else own.head(MOST_DISPUTED)).iter_rows()
        ]
        if items:
            yield Section(title, first_items(items, len(own), "call"))


def measures_table(review: QuestionReview) -> pl.DataFrame:
    schema = pl.Schema({"measure": pl.String(), **dict.fromkeys(MeasuredShare._fields, pl.Float64())})
    return pl.DataFrame([(name, *each) for name, each in review.measures.items()], schema, orient="row")


def question_json(review: QuestionReview) -> Iterator[str]:
    head: dict[str, Any] = {"question": review.question.id, "unanswered": review.unanswered}
    head |= {name: each._asdict() for name, each in review.strata.items()}
    head |= {"errors": list(map(asdict, review.audit.errors)), "warnings": review.warnings}
    if not review.label_file:
        return json_object({**head, "queue": review.queue})
    return json_object({**head, "measures": measures_table(review), "disputed": review.disputed})
