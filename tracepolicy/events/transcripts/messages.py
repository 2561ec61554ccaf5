"""This module reads the user's messages from the inputs of model calls."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracepolicy.events.edits import CONTEXT
from tracepolicy.events.transcripts.dspy_prompts import users_texts
from tracepolicy.events.transcripts.memo import TextReader, one_by_one
from tracepolicy.events.transcripts.old_turns import lack_a_user
from tracepolicy.events.transcripts.order import is_one_episode_in_order
from tracepolicy.events.transcripts.turns import Turn, after_the_assistant, latest_turns, messages_in, role_of
from tracepolicy.events.tree import NONE, Rows, mask_of
from tracepolicy.model.challenges import PROMPT_SPAN
from tracepolicy.sql.frames import is_known, side_by_side, with_series


class NewTurn(NamedTuple):
    """What a model's input brings of the user's. A text that is not known is None."""

    is_possible: bool
    text: str | None = None
    is_certain: bool = True
    shown: str | None = None  # the assistant's text that it answers
    comes_with_results: bool = False  # a tool's turn also follows the assistant's


_NOTHING = NewTurn(is_possible=False)


def _new_turn(text: str) -> NewTurn:
    try:
        messages = messages_in(text, "user", latest=True)
    except RecursionError:
        messages = None
    if messages is None:
        return NewTurn(is_possible=True, is_certain=False)
    if "user" not in map(role_of, messages[after_the_assistant(messages) :]):
        return _NOTHING
    before, latest = latest_turns(messages)
    texts = (each for turn in latest if turn.role == "user" for each in turn.texts)
    if not (parts := [part for each in texts for part in users_texts(each)]):
        return _NOTHING
    return NewTurn(True, _joined(parts), True, _text_of(before), any(turn.responses for turn in latest))


new_turns = TextReader(one_by_one(_new_turn), megabytes=6)


def _joined(parts: list[str | None]) -> str | None:
    return None if None in parts else "\n".join(map(str, parts))


def _text_of(turns: list[Turn]) -> str | None:
    return _joined([part for turn in turns for part in turn.texts]) if turns else None


def _answer_in(output: str | None) -> str | None:
    try:
        return _text_of(latest_turns(messages_in(output, "assistant") or [])[0]) if output else None
    except RecursionError:
        return None


_answers_in = TextReader(one_by_one(lambda output: (_answer_in(output),)), megabytes=4)


def with_shown_text(events: pl.DataFrame) -> pl.DataFrame:
    """Fill in `shown` for the messages that came with no history, from the output of the model call before each."""
    if not (is_message := events["kind"] == "message").any():
        return events
    if not len(waiting := np.flatnonzero(mask_of(is_message & ~is_known(events["shown"])))):
        return events
    # With episode and position as one number, the model call before a message is found by bisection.
    places = events["episode_no"].to_numpy().astype(np.int64) * len(events) + np.arange(len(events))
    models = np.sort(np.append(places[mask_of(events["kind"] == "model")], NONE))
    before = models[np.searchsorted(models, places[waiting]) - 1]
    has_model = before // len(events) == places[waiting] // len(events)
    said = iter(_answers_in(events["output"][before[has_model] % len(events)]))
    answers = pl.Series([next(said)[0] if each else "" for each in has_model], dtype=pl.String)
    return with_series(events, events["shown"].clone().scatter(waiting, answers))


def read_messages(facts: pl.DataFrame, prompts: list[int]) -> pl.DataFrame:
    """Return an event for each model call that brings a new user turn, or whose input may hide one.

    `prompts` are the rows that report a user's turn themselves. Their episodes need no reading.
    """
    is_read = (facts["kind"] == "model") | (facts["name"] == PROMPT_SPAN)
    if prompts:
        is_read &= ~facts["episode"].is_in(facts["episode"].gather(prompts).implode())
    has_inputs = facts["input"].null_count() < len(facts) and is_read.any()
    rows = _new_inputs(facts, np.flatnonzero(mask_of(is_read))) if has_inputs else np.empty(0, np.int64)
    read = new_turns(facts["input"][rows])
    found = [each for each in read if each.is_possible]
    names = [*CONTEXT, "model", "call", *(["attributes"] if "attributes" in facts else [])]
    own = side_by_side(facts[name if name != "end_ns" else "start_ns"].alias(name) for name in names)
    possible: Rows = rows[np.array([each.is_possible for each in read], bool)]
    return own[possible].hstack(
        [
            pl.Series("text", [each.text for each in found], pl.String),
            pl.Series("certain", [each.is_certain for each in found], pl.Boolean),
            pl.Series("shown", [each.shown for each in found], pl.String),
            pl.Series("kind", ["message"] * len(found), pl.String),
        ]
    )


def _new_inputs(facts: pl.DataFrame, models: Rows) -> Rows:
    """Return in order the model calls whose input may have a new message: it is no retry's, and no tool sent it."""
    keys = ("episode", "start_ns", "end_ns", "span_id")
    own = side_by_side(facts[name] for name in (*keys, "input", "call", "row"))[models].rechunk()
    own = own if is_one_episode_in_order(own) else own.sort(keys)
    inputs, episodes = own["input"], own["episode"]
    is_retry = np.append(False, mask_of((inputs[1:] == inputs[:-1]) & (episodes[1:] == episodes[:-1])))
    rows: Rows = own["row"].to_numpy()[mask_of(~lack_a_user(inputs) & (own["call"] == NONE)) & ~is_retry]
    return rows
