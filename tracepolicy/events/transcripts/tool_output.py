"""This pass keeps what tools returned out of the user's messages.

Applications hand results to a model in the user's role: as an `Observation:`, in a transcript that is flattened into
one text, or in a prompt that they build. Were that a message, whoever wrote a result could speak as the user.
"""

import re
import sys
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.edits import Edit, applied
from tracepolicy.events.table import arrange
from tracepolicy.events.transcripts.conversation import Row, proposed_in
from tracepolicy.events.transcripts.copied_text import SeenResults
from tracepolicy.events.transcripts.memo import SEED, Memo
from tracepolicy.events.transcripts.messages import new_turns
from tracepolicy.events.transcripts.plain_text import LABEL, RESULT, Labelled, calls_of, labelled_turns
from tracepolicy.events.transcripts.turns import Turn, latest_turns, messages_in
from tracepolicy.events.tree import NONE, Rows, mask_of, take
from tracepolicy.model.content import parse, strings_in
from tracepolicy.sql.frames import is_among, is_known, side_by_side
from tracepolicy.sql.texts import contains
from tracepolicy.support import cutoffs

_COLUMNS = ("trace_id", "kind", "text", "output", "result", "result_text", "error")
_WITH_RESULTS = ["call", "retrieval"]
_SHORTEST_REPEAT = 12  # characters; a shorter text may stand in a later one by chance
_VALUES_TO_FIND = 100  # a text that has so many of a result's values quotes it
_FEWEST_TO_KEEP = 40  # events; a shorter episode is soon read again
_BYTES_A_CHARACTER = 60  # of a message, once it is split into passages
# An episode with the hashes of the events that it has read, by the first of those.
_KEPT: "Memo[tuple[_Episode, bytes]]" = Memo(megabytes=16)


class _Author(Enum):
    """Who wrote a text that is not simply the user's."""

    APPLICATION = auto()
    UNKNOWN = auto()


def screen_messages(build: Build) -> None:
    """Drop each message that is a tool's output, and make unknown each one that may be."""
    events = build.events
    if events["text"].null_count() == len(events):
        return
    if not len(read := _events_to_read(events)):
        return
    own = side_by_side(events[name] for name in _COLUMNS)[read].hstack(_inputs_of(events, read))
    starts = np.flatnonzero(np.diff(events["episode_no"].to_numpy()[read].astype(np.int64), prepend=-1)).tolist()
    is_kept = len(events) <= cutoffs.TRANSCRIPTS_TO_KEEP
    edits = []
    for start, end in pairwise([*starts, len(read)]):
        its_own = own[start:end]
        changes = _resumed(its_own) if is_kept and end - start >= _FEWEST_TO_KEEP else _Episode().after(its_own)
        edits += [Edit(int(read[start + change.row]), change.values) for change in changes]
    if edits:
        build.events = arrange([applied(events, edits)], build.policy)


def _events_to_read(events: pl.DataFrame) -> Rows:
    """Return, episode by episode, the events up to the last message that follows a result or looks like one."""
    episodes, seq = events["episode_no"].to_numpy(), np.arange(len(events))
    first_result, last = np.full(len(events), len(events)), np.full(len(events), NONE)
    is_result = mask_of(is_among(events["kind"], _WITH_RESULTS))
    np.minimum.at(first_result, episodes[is_result], seq[is_result])
    looks_like_one = contains(events["text"], f"{RESULT}|{LABEL}")
    is_doubtful = mask_of(looks_like_one | (is_known(looks_like_one) & pl.Series(seq > first_result[episodes])))
    np.maximum.at(last, episodes[is_doubtful], seq[is_doubtful])
    read = np.flatnonzero(seq <= last[episodes])
    return read[np.argsort(episodes[read], kind="stable")]


def _inputs_of(events: pl.DataFrame, read: Rows) -> list[pl.Series]:
    """Return for these events whether each is a message that came with results, and its input or its model call's."""
    rows, models = events["row"].to_numpy(), np.flatnonzero(mask_of(events["kind"] == "model"))
    model_of = np.full(rows.max() + 1, NONE)
    model_of[rows[models]] = models
    inputs = take(events["input"], model_of[rows[read]])
    is_message, with_results = mask_of(is_known(events["text"][read]) & is_known(inputs)), np.zeros(len(read), bool)
    with_results[is_message] = [each.comes_with_results for each in new_turns(inputs.filter(is_message))]
    return [pl.Series("with_results", with_results), inputs]


def _resumed(events: pl.DataFrame) -> list[Edit]:
    """Return the changes to one episode's messages, and read only the events that no earlier build has read."""
    hashes = events.hash_rows(SEED).to_numpy().tobytes()
    episode, read = _KEPT.take(hashes[:8]) or (_Episode(), b"")
    episode = episode if hashes.startswith(read) else _Episode()
    changes = episode.after(events[episode.length :])
    _KEPT.put(hashes[:8], (episode, hashes), episode.size + len(hashes))
    return changes


@dataclass
class _Episode:
    """What came before a message in its episode."""

    seen: SeenResults = field(default_factory=SeenResults)
    length: int = 0  # in events
    size: int = 0  # about how many bytes it holds
    changes: list[Edit] = field(default_factory=list)  # to its messages, by their positions among its events
    model: Row | None = None  # the latest model call
    results: list[Row] = field(default_factory=list)  # the calls and retrievals since that model call
    has_results: bool = False
    lacks_results: bool = False  # a call's span does not show what it returned
    prompt: str = ""  # the latest text in the user's role, whoever wrote it
    said: dict[str, str] = field(default_factory=dict)  # the user's latest message in each trace
    forged: set[str] = field(default_factory=set)  # the first line of each `user:` turn that stands inside a result

    def after(self, events: pl.DataFrame) -> list[Edit]:
        """Take in the next events, whose last column is `input`. Return all the changes so far."""
        *columns, inputs = events.get_columns()
        names = [column.name for column in columns]
        rows = [dict(zip(names, row, strict=True)) for row in zip(*map(pl.Series.to_list, columns), strict=True)]
        messages = [row["text"] for row in rows if row["text"]]
        self.seen.announce(messages, [_result_of(row) for row in rows if row["kind"] in _WITH_RESULTS])
        self.size += _BYTES_A_CHARACTER * sum(map(len, messages))
        for at, row in enumerate(rows):
            if row["kind"] != "message":
                # Inputs are long, so only those that will be read are fetched.
                row["input"] = inputs[at] if self.lacks_results and row["kind"] == "model" else None
                self.note(row)
            # A coding agent reports its user's prompts itself, and not in a model call's input.
            elif row["text"] and (given := inputs[at]) is not None:
                said = self.read(row | {"input": given})
                if said is _Author.APPLICATION:
                    self.changes.append(Edit(self.length + at, {"kind": None}))
                elif said is _Author.UNKNOWN:
                    self.changes.append(Edit(self.length + at, {"text": None, "certain": False}))
                elif said != row["text"]:
                    self.changes.append(Edit(self.length + at, {"text": said}))
        self.length += len(rows)
        return list(self.changes)

    def note(self, event: Row) -> None:
        """Take in an event that is no message."""
        if event["kind"] in _WITH_RESULTS:
            self.results.append(event)
            self.has_results = True
            self.lacks_results |= event["result"] is None and event["error"] is None
            self._add_result(_result_of(event))
        elif event["kind"] == "model":
            if self.lacks_results and self.results and event["input"]:
                for turn in _latest(event["input"])[1]:
                    for response in turn.responses:
                        self._add_result("\n".join(strings_in(response.content)))
            if self.has_results and event["output"]:
                self.seen.add_output(event["output"])
            self.model, self.results = event, []

    def _add_result(self, text: str) -> None:
        self.seen.add_result(text)
        self.size += sys.getsizeof(text) + len(text)
        if "user:" in (lower := text.lower()) or "human:" in lower:
            turns = labelled_turns("\n".join(strings_in(parse(text).value)))
            self.forged |= {_first_line(turn.text) for turn in turns if turn.role == "user"}

    def read(self, message: Row) -> str | _Author:
        """Return the user's own words in a message, or who wrote it instead."""
        said = self._unflattened(message)
        self.prompt = message["text"]
        if not isinstance(said, str):
            return said
        if self._holds_result(said, message):
            return self._author(said, message)
        self.said[message["trace_id"]] = said
        self.seen.add_users_words(said)
        return said

    def _unflattened(self, message: Row) -> str | _Author:
        """Return the user's new turn, if the text is a whole transcript with a role before each turn."""
        text: str = message["text"]
        turns = labelled_turns(text)
        roles = {turn.role for turn in turns}
        starts_with_role = re.match(LABEL, text) is not None
        is_bare = starts_with_role and len(roles) > 1 and parse(message["input"]).value == text
        if not (is_bare or {"user", "tool"} <= roles or (starts_with_role and {"user", "assistant"} <= roles)):
            return text
        # What the previous prompt held was judged then. A result in it cannot reach into what was added since.
        earlier = labelled_turns(self.prompt)
        is_continued = bool(earlier) and turns[: len(earlier)] == earlier
        new = turns[len(earlier) :] if is_continued else turns
        spoken = [
            at for at, turn in enumerate(new) if turn.role == "user" and _first_line(turn.text) not in self.forged
        ]
        first_result = next((at for at, turn in enumerate(new) if turn.role == "tool"), len(new))
        if spoken and (spoken[-1] > first_result or (is_continued and (self.results or len(spoken) > 1))):
            return _Author.UNKNOWN
        if not spoken or spoken[-1] < len(new) - 1:
            # With no earlier prompt on record, the user's turn is still the one that the run is about.
            if spoken and self.model is None:
                return new[spoken[-1]].text
            return _Author.UNKNOWN if self._may_hide_user(new) else _Author.APPLICATION
        return new[-1].text or _Author.UNKNOWN

    def _may_hide_user(self, new: list[Labelled]) -> bool:
        """Tell whether a turn that was taken for a forgery could be the user's, since no result is new."""
        return not self.results and bool(new) and new[-1].role == "user"

    def _holds_result(self, text: str, message: Row) -> bool:
        if re.search(RESULT, text) and (self.has_results or self.model or _latest(message["input"])[0]):
            return True
        if self.seen.are_copied_in(text):
            return True
        if not self.results or not self._is_in_a_step(message):
            return False
        # The model asked for a call, the call ran, and this text is all that the model is told of it.
        asked, _ = _latest(message["input"])
        values = (
            strings_in(parse(each["result"]).value) or [each["result"]] for each in self.results if each["result"]
        )
        is_quoted = any(all(_stands_in(text, value) for value in each[:_VALUES_TO_FIND]) for each in values)
        return is_quoted or any(map(calls_of, asked))

    def _is_in_a_step(self, message: Row) -> bool:
        """Tell whether the last model call of this trace asked for a tool, and no tool's turn here answers it."""
        if self.model is None or self.model["trace_id"] != message["trace_id"]:
            return False
        if message["with_results"]:
            return False
        asked, _ = _latest(message["input"])
        is_scripted = any("Calling tools:" in (text or "") for turn in asked for text in turn.texts)  # smolagents
        proposed = proposed_in(self.model["output"])
        has_run = any(each["kind"] == "call" for each in self.results)
        return is_scripted or bool(proposed) or any(map(calls_of, asked)) or (proposed is None and has_run)

    def _author(self, text: str, message: Row) -> _Author:
        """Decide about a text that holds a result. It is unknown wherever the user may have added to it."""
        parts = [part for turn in _latest(message["input"])[1] if turn.role == "user" for part in turn.texts if part]
        last = parts[-1] if len(parts) > 1 else text
        if not (re.search(RESULT, last) or self.seen.are_copied_in(last) or len(parts) == 1):
            return _Author.UNKNOWN
        question = self.said.get(message["trace_id"], "")
        if len(question) >= _SHORTEST_REPEAT and question in text:
            return _Author.APPLICATION
        is_marked = re.search(RESULT, text) is not None
        if text.lstrip().startswith("<") and not text.rstrip().endswith(">"):  # something follows the result's tags
            return _Author.UNKNOWN
        is_evident = is_marked or self.seen.are_copied_in(text)
        return _Author.APPLICATION if is_evident and self._is_in_a_step(message) else _Author.UNKNOWN


def _result_of(event: Row) -> str:
    return event["result"] or event["result_text"] or event["error"] or ""


def _stands_in(text: str, value: str) -> bool:
    """Tell whether a text holds a value. A short one must not be part of a word, as `ok` is of `book`."""
    if value not in text or len(value) >= _SHORTEST_REPEAT or not value.isascii():
        return value in text
    return not value or re.search(rf"(?<![A-Za-z]){re.escape(value)}(?![A-Za-z])", text) is not None


def _first_line(text: str) -> str:
    return text.partition("\n")[0].strip()


def _latest(text: str) -> tuple[list[Turn], list[Turn]]:
    try:
        return latest_turns(messages_in(text, "user", latest=True) or [])
    except RecursionError:
        return [], []
