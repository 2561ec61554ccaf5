"""This module judges `forbid_content`: no secret or personal data may be in what was sent or returned."""

from functools import cache

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.evidence import evidence_line
from tracepolicy.events.transcripts.turns import messages_in, read_turn
from tracepolicy.model.content import before_the_cut, parse, strings_in
from tracepolicy.model.masks import QUOTED_MASKS
from tracepolicy.model.tokens import ANY_TOKEN
from tracepolicy.policy.verbs.content import KINDS_WITH, ForbidContent
from tracepolicy.scan.detectors import DETECTORS, detect, prefilter
from tracepolicy.sql.prefilter import matches_decoded
from tracepolicy.sql.query import Query

_HITS = {"seq": pl.Int64, "hit": pl.String}


def forbid_content(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.forbid_content
    assert spec
    subjects = context.subject_rows(
        "kind", "outcome", "result_state", "args", "args_text", "result", "result_text", "error", "input", "output"
    )
    texts = pl.concat(_texts(subjects, place, spec) for place in spec.places)
    readable = texts.drop_nulls("text")
    if spec.patterns:  # a token keeps its kind for the detectors, but a pattern might have matched what it hides
        texts = texts.with_columns(pl.col("is_whole") & ~pl.col("text").str.contains(ANY_TOKEN).fill_null(False))
    hits = (
        pl.concat([_detected(readable, spec), _matched(context, readable, spec)])
        .unique()
        .sort("hit")
        .group_by("seq")
        .agg("hit")
    )
    unknown = texts.filter(~pl.col("is_whole")).group_by("seq").agg(pl.col("place").min())
    found = subjects.select("seq", "selected").join(hits, on="seq", how="left").join(unknown, on="seq", how="left")
    return found.filter(pl.col("hit").is_not_null() | pl.col("place").is_not_null()).with_columns(
        broken=pl.when(pl.col("hit").is_not_null()).then(True),
        reason=pl.lit("content"),
        detail=pl.lit("with ") + pl.col("hit").list.join(" and "),
        evidence=pl.col("hit").list.eval(evidence_line(pl.element())),
        unknown_reason=pl.when(pl.col("hit").is_null() & pl.col("place").is_in(["input", "output"])).then(
            pl.lit("no_transcript")
        ),
    )


def _texts(subjects: pl.DataFrame, place: str, spec: ForbidContent) -> pl.DataFrame:
    """Return each subject's text in this place, and `is_whole`, which is false if some of it is missing or masked."""
    rows = subjects.filter(pl.col("kind").is_in(KINDS_WITH[place]))
    text = pl.col(place)
    is_whole = pl.lit(True)
    if place in ("args", "result"):
        text, is_whole = pl.coalesce(place, f"{place}_text"), ~text.str.contains_any(QUOTED_MASKS).fill_null(True)
        if place == "result" and "error" in spec.places:  # a failed call returned its error in place of a result
            is_whole |= (pl.col("result_state") == "omitted") & pl.col("outcome").eq_missing("failed")
    elif place != "error":
        is_whole = pl.lit(pl.Series(list(map(_is_whole_transcript, rows[place])), dtype=pl.Boolean))
    return rows.with_columns(text=text, is_whole=is_whole, place=pl.lit(place)).select(
        "seq", "place", "text", "is_whole"
    )


def _is_whole_transcript(text: str | None) -> bool:
    messages = None if text is None else messages_in(text, "assistant")
    turns = list(map(read_turn, messages or ()))
    hidden = any(None in turn.texts or any(call.args.state != "known" for call in turn.calls) for turn in turns)
    return messages is not None and not hidden


def _in_place(name: str, place: str) -> str:
    article = "an" if name.startswith(("A", "a", "O")) else "a"
    return f"{article} {name} in its {place.replace('args', 'arguments')}"


def _detected(texts: pl.DataFrame, spec: ForbidContent) -> pl.DataFrame:
    detectors = [detector for detector in DETECTORS if detector.group in spec.detect]
    candidates = texts.filter(matches_decoded(texts["text"], prefilter(detectors))) if detectors else texts.clear()
    names = cache(lambda text: detect(text, detectors))
    hits = [(seq, _in_place(name, place)) for seq, place, text, _ in candidates.iter_rows() for name in names(text)]
    return pl.DataFrame(hits, schema=_HITS, orient="row")


def _matched(context: RuleContext, texts: pl.DataFrame, spec: ForbidContent) -> pl.DataFrame:
    """Return the hits of the rule's patterns.

    Each is tried on the whole text and on each string in it, so that anchors and escapes work as written.
    """
    if not spec.patterns:
        return pl.DataFrame(schema=_HITS)

    def pieces(text: str) -> list[str]:
        content = parse(text)
        return [text, *strings_in(before_the_cut(text, last_string=True) if content.state == "cut" else content.value)]

    texts = texts.with_columns(pl.col("text").str.replace_all(ANY_TOKEN, "\ufffd"))
    context.space.load(
        "pieces",
        texts.with_columns(text=pl.Series(list(map(pieces, texts["text"])), dtype=pl.List(pl.String))).explode("text"),
    )
    query = Query()
    selects = (
        f"SELECT DISTINCT seq, place, {number} FROM pieces WHERE regexp_matches(text, {query.bind(pattern)})"
        for number, pattern in enumerate(spec.patterns, 1)
    )
    rows = context.space.run(query, " UNION ALL ".join(selects)).rows()
    # The pattern itself may spell out the secret, so it goes by its number.
    return pl.DataFrame(
        [(seq, _in_place(f"match of pattern {n}", place)) for seq, place, n in rows], schema=_HITS, orient="row"
    )
