"""This module judges `forbid_content`: no secret or personal data may be in what was sent or returned."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl

from tracepolicy.engine.context import NO_OUTCOMES, OUTCOMES, RuleContext, outcomes_of
from tracepolicy.engine.evidence import EvidenceLine
from tracepolicy.events.transcripts.turns import messages_in, read_turn
from tracepolicy.model.content import before_the_cut, parse, strings_in
from tracepolicy.model.tokens import ANY_TOKEN
from tracepolicy.policy.verbs.content import KINDS_WITH, ForbidContent
from tracepolicy.scan.detectors import DETECTORS, Detector, detect, prefilter
from tracepolicy.sql.prefilter import matches_decoded
from tracepolicy.sql.query import Query
from tracepolicy.sql.rows import Numbers, Rows
from tracepolicy.sql.sorts import of_kinds
from tracepolicy.sql.texts import QUOTED_MASK, matching_texts
from tracepolicy.sql.truth import FALSE, TRUE, UNKNOWN

_TRANSCRIPTS = ("input", "output")


def forbid_content(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.forbid_content
    assert spec
    chosen = context.reported_selection()
    hits: defaultdict[int, set[str]] = defaultdict(set)
    broken, lacks_transcript = np.full(len(chosen), FALSE), np.zeros(len(chosen), bool)
    for place in sorted(spec.places, reverse=True):  # the first in which something is missing gives the reason
        having = of_kinds(context.space, tuple(KINDS_WITH[place]))[chosen.rows.at].nonzero()[0]
        texts = _texts(rows := chosen.rows.only(having), place)
        partial = having[~_are_whole(rows, texts, place, spec)]
        broken[partial], lacks_transcript[partial] = UNKNOWN, place in _TRANSCRIPTS
        if texts.null_count() < len(texts):
            for at, name in (*_detected(texts, tuple(spec.detect)), *_matched(context, texts, spec)):
                hits[having[at]].add(_in_place(name, place))
    broken[list(hits)], lacks_transcript[list(hits)] = TRUE, False
    if not len(places := broken.nonzero()[0]):
        return NO_OUTCOMES
    found = [sorted(hits.get(at, ())) for at in places.tolist()]
    evidence = [[EvidenceLine(hit)._asdict() for hit in own] or None for own in found]
    return outcomes_of(chosen, broken, reason="content").hstack(
        [
            pl.Series("detail", [f"with {' and '.join(own)}" if own else None for own in found], pl.String),
            pl.Series("evidence", evidence, OUTCOMES["evidence"]),
            pl.Series(
                "unknown_reason", ["no_transcript" if each else None for each in lacks_transcript[places]], pl.String
            ),
        ]
    )


def _texts(rows: Rows, place: str) -> pl.Series:
    """Return each event's text in this place, or as much of it as was recorded."""
    texts = rows[place]
    if place in ("args", "result") and texts.null_count():
        return texts.zip_with(texts.is_not_null(), rows[f"{place}_text"])
    return texts


def _are_whole(rows: Rows, texts: pl.Series, place: str, spec: ForbidContent) -> Numbers:
    """Return false for each text of which some is missing or masked."""
    is_whole = np.ones(len(rows), bool)
    if place in _TRANSCRIPTS:
        is_whole = np.array(list(map(_is_whole_transcript, texts.to_list())), bool)
    elif place != "error":
        is_whole = matching_texts(rows[place], QUOTED_MASK) == FALSE
        # A failed call returned its error in place of a result.
        if place == "result" and "error" in spec.places and not is_whole.all():
            is_whole |= (rows["result_state"].eq_missing("omitted") & rows["outcome"].eq_missing("failed")).to_numpy()
    if spec.patterns:  # a token keeps its kind for the detectors, but a pattern might have matched what it hides
        is_whole &= matching_texts(texts, ANY_TOKEN) != TRUE
    return is_whole


def _is_whole_transcript(text: str | None) -> bool:
    messages = None if text is None else messages_in(text, "assistant")
    turns = list(map(read_turn, messages or ()))
    hidden = any(None in turn.texts or any(call.args.state != "known" for call in turn.calls) for turn in turns)
    return messages is not None and not hidden


def _in_place(name: str, place: str) -> str:
    article = "an" if name[0] in "AEIOaeio" else "a"
    return f"{article} {name} in its {place.replace('args', 'arguments')}"


@cache
def _detectors(groups: tuple[str, ...]) -> tuple[list[Detector], str]:
    detectors = [detector for detector in DETECTORS if detector.group in groups]
    return detectors, prefilter(detectors)


def _detected(texts: pl.Series, groups: tuple[str, ...]) -> list[tuple[int, str]]:
    """Return the place of each text in which a detector finds something, with the detector's name."""
    detectors, pattern = _detectors(groups)
    if not detectors or not len(candidates := matches_decoded(texts, pattern).arg_true()):
        return []
    names = cache(lambda text: detect(text, detectors))
    found = zip(candidates.to_list(), texts[candidates].to_list(), strict=True)
    return [(at, name) for at, text in found for name in names(text)]


def _matched(context: RuleContext, texts: pl.Series, spec: ForbidContent) -> Iterator[tuple[int, str]]:
    """Yield the hits of the rule's patterns.

    Each is tried on the whole text and on each string in it, so that anchors and escapes work as written.
    """
    if not spec.patterns:
        return

    def pieces(text: str) -> list[str]:
        content = parse(text)
        return [text, *strings_in(before_the_cut(text, last_string=True) if content.state == "cut" else content.value)]

    readable = enumerate(texts.str.replace_all(ANY_TOKEN, "\ufffd").to_list())
    rows = [(at, piece) for at, text in readable if text is not None for piece in pieces(text)]
    context.space.load("pieces", pl.DataFrame(rows, {"place": pl.Int64, "text": pl.String}, orient="row"))
    query = Query()
    selects = (
        f"SELECT DISTINCT place, {number} FROM pieces WHERE regexp_matches(text, {query.bind(pattern)})"
        for number, pattern in enumerate(spec.patterns, 1)
    )
    for at, number in context.space.run(query, " UNION ALL ".join(selects)).rows():
        yield at, f"match of pattern {number}"  # the pattern itself may spell out the secret
