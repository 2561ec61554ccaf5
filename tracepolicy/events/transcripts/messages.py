"""This module reads the user's messages from the inputs of model calls."""

import polars as pl

from tracepolicy.events.edits import CONTEXT
from tracepolicy.events.transcripts.dspy_prompts import users_texts
from tracepolicy.events.transcripts.turns import Turn, latest_turns, messages_in
from tracepolicy.events.tree import NONE

_NOTHING = (False, None, True, None)


def _new_user_text(text: str) -> tuple[bool, str | None, bool, str | None]:
    """Return whether an input may bring a new message, its text, whether it surely does, and the text that it answers.

    A text that is not known is None.
    """
    try:
        messages = messages_in(text, "user", latest=True)
    except RecursionError:
        messages = None
    if messages is None:
        return True, None, False, None
    before, latest = latest_turns(messages)
    texts = (each for turn in latest if turn.role == "user" for each in turn.texts)
    parts = [part for each in texts for part in users_texts(each)]
    if not parts:
        return _NOTHING
    return True, _joined(parts), True, _text_of(before)


def _joined(parts: list[str | None]) -> str | None:
    return None if None in parts else "\n".join(map(str, parts))


def _text_of(turns: list[Turn]) -> str | None:
    return _joined([part for turn in turns for part in turn.texts]) if turns else None


def _answer_in(output: str | None) -> str | None:
    try:
        return _text_of(latest_turns(messages_in(output, "assistant") or [])[0]) if output else None
    except RecursionError:
        return None


def with_shown_text(events: pl.DataFrame) -> pl.DataFrame:
    """Fill in `shown` for the messages that came with no history, from the output of the model call before each."""
    is_open = (pl.col("kind") == "message") & pl.col("shown").is_null()
    last_model = pl.when(pl.col("kind") == "model").then("seq").forward_fill().over("episode_no")
    open_messages = events.select("seq", is_open=is_open, model=last_model).filter("is_open")
    if open_messages.is_empty():
        return events
    said = {
        model: "" if model is None else _answer_in(events["output"][model]) for model in set(open_messages["model"])
    }
    answers = [said[model] for model in open_messages["model"]]
    return events.with_columns(
        events["shown"].clone().scatter(open_messages["seq"], pl.Series(answers, dtype=pl.String))
    )


def read_messages(facts: pl.DataFrame, prompts: list[int]) -> pl.DataFrame:
    """Return an event for each model call that brings a new user turn, or whose input may hide one.

    `prompts` are the rows that report a user's turn themselves. Their episodes need no reading.
    """
    is_read = (facts["kind"] == "model") & ~facts["episode"].is_in(facts["episode"].gather(prompts).implode())
    own = facts.select(*CONTEXT, "input", "model", "call", pl.selectors.by_name("attributes", require_all=False))
    models = own.filter(is_read).rechunk().sort("episode", "start_ns", "end_ns", "span_id")
    is_retry = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in ("episode", "input"))
    models = models.filter(pl.col("input").is_not_null() & ~is_retry & (pl.col("call") == NONE))
    read = pl.DataFrame(
        list(map(_new_user_text, models["input"])),
        schema={"found": pl.Boolean, "text": pl.String, "certain": pl.Boolean, "shown": pl.String},
        orient="row",
    )
    return (
        models.with_columns(read["text"], read["certain"], read["shown"], kind=pl.lit("message"), end_ns="start_ns")
        .filter(read["found"])
        .drop("input")
    )
