"""This module reads the user's messages from the inputs of model calls."""

import polars as pl

from tracepolicy.events.edits import CONTEXT
from tracepolicy.events.transcripts.dspy_prompts import users_texts
from tracepolicy.events.transcripts.turns import latest_turns, messages_in
from tracepolicy.events.tree import NONE

_NOTHING = (False, None, True)


def _new_user_text(text: str) -> tuple[bool, str | None, bool]:
    """Return whether an input may bring a new message, its text if that is known, and whether it surely does."""
    try:
        messages = messages_in(text, "user", latest=True)
    except RecursionError:
        messages = None
    if messages is None:
        return True, None, False
    texts = (each for turn in latest_turns(messages)[1] if turn.role == "user" for each in turn.texts)
    parts = [part for each in texts for part in users_texts(each)]
    if not parts:
        return _NOTHING
    return True, None if None in parts else "\n".join(map(str, parts)), True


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
        schema={"found": pl.Boolean, "text": pl.String, "certain": pl.Boolean},
        orient="row",
    )
    return (
        models.with_columns(read["text"], read["certain"], kind=pl.lit("message"), end_ns="start_ns")
        .filter(read["found"])
        .drop("input")
    )
