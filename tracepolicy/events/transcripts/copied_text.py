"""This module tells whether a prompt holds a long copy of a tool's result, and so is not the user's own words."""

import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress

import polars as pl

from tracepolicy.events.transcripts.turns import messages_in, read_turn
from tracepolicy.support import cutoffs

# An address, a URL or an id is one word. So are up to three characters of a script that has no spaces.
_WORD = re.compile(r"[\u3040-\u9fff]{1,3}|\w(?:[\w@.+/:?=&%#~-]*\w)?")
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+[nrt]")
# A quoted key with the start of its value. These are compared in any order, since a result's keys have been sorted.
_FIELD = re.compile(r"""["'](\w{1,64})\\*["']\s?:\s?[\\"'\[]{0,8}([^\s"',{}\]\\]{1,64})""")
_NO_LETTERS = bytes(code for code in range(128) if not chr(code).isalnum())
_WORDS_IN_A_PASSAGE = 12  # more than a postal address has
_FIELDS_OF_A_RECORD = 3
_OUTPUTS_TO_COMPARE = 4
_HALVES_TO_SEARCH = 50  # one at a time
_SHORTEST_OUTPUT = 40  # characters

Passage = tuple[str, ...]
Field = tuple[str, str]


def _words(text: str) -> list[str]:
    return _WORD.findall(_ESCAPE.sub(" ", text))


def _passages(text: str) -> Iterator[Passage]:
    if len(words := _words(text)) < _WORDS_IN_A_PASSAGE:
        return iter(())
    return zip(*(words[at:] for at in range(_WORDS_IN_A_PASSAGE)), strict=False)


def _letters(text: str) -> str:
    """Return only the ASCII letters and digits of a text."""
    return text.encode("ascii", "ignore").translate(None, _NO_LETTERS).decode()


def _halves(messages: list[str]) -> set[str]:
    """Return the letters of some half passages, one of which is in every passage of these messages.

    A result that shares a passage has one of them among its own letters. To search for those is far cheaper than to
    split the result into words.
    """
    half = _WORDS_IN_A_PASSAGE // 2
    return {
        _letters("".join(words[at : at + half]))
        for words in map(_words, messages)
        if len(words) >= _WORDS_IN_A_PASSAGE
        for at in range(0, len(words) - half + 1, half + 1)
    }


def _unrelated(results: list[str], halves: set[str]) -> set[str]:
    """Return results that surely share no passage with the messages that have these halves."""
    if "" in halves or sum(map(len, results)) <= cutoffs.CHARACTERS_TO_SPLIT_UNFILTERED:
        return set()
    letters = pl.concat(pl.Series([_letters(_ESCAPE.sub(" ", text))]) for text in results)
    return set(compress(results, ~letters.str.contains_any(list(halves))))


class SeenResults:
    """What an episode's results have shown so far, as far as any message that was announced repeats it."""

    def __init__(self) -> None:
        self._wanted: set[Passage] = set()
        self._wanted_fields: set[Field] = set()
        self._announced: set[Passage | Field] = set()
        self._unrelated: set[str] = set()
        self._results: list[str] = []
        self._letters, self._spelled = "", 0  # the letters of so many of the results
        self._passages: set[Passage] = set()
        self._fields: dict[Field, int] = {}  # with how many fields make a copy of its smallest result
        self._outputs: deque[str] = deque(maxlen=_OUTPUTS_TO_COMPARE)
        self._texts = lru_cache(maxsize=_OUTPUTS_TO_COMPARE * 2)(_texts)

    def announce(self, messages: list[str], results: list[str]) -> None:
        """Prepare for messages that will be asked about, and for results that will be added before those."""
        passages = {passage for text in messages for passage in _passages(text)}
        fields = {each for text in messages for each in _FIELD.findall(text)}
        halves = _halves(messages) if passages else set()
        if self._results:
            self._catch_up(passages - self._announced, fields - self._announced, halves)
        are_all_new = not self._wanted  # or else a result may have a passage of an earlier message
        self._wanted |= passages - self._announced
        self._wanted_fields |= fields - self._announced
        self._announced |= passages | fields
        self._unrelated = _unrelated(results, halves) if halves and are_all_new else set()

    def _catch_up(self, passages: set[Passage], fields: set[Field], halves: set[str]) -> None:
        """Look for what is newly wanted in the results that were added already."""
        if passages:
            self._letters += "".join(_letters(_ESCAPE.sub(" ", text)) for text in self._results[self._spelled :])
            self._spelled = len(self._results)
        if passages and (len(halves) > _HALVES_TO_SEARCH or any(map(self._letters.__contains__, halves))):
            for text in set(self._results) - _unrelated(self._results, halves):
                self._passages |= passages.intersection(_passages(text))
        for text in set(self._results) if fields else ():
            self._note_fields(text, fields)

    def add_result(self, text: str) -> None:
        self._results.append(text)
        if self._wanted and text not in self._unrelated:
            self._passages |= self._wanted.intersection(_passages(text))
        if self._wanted_fields:
            self._note_fields(text, self._wanted_fields)

    def _note_fields(self, result: str, wanted: set[Field]) -> None:
        fields = set(_FIELD.findall(result))
        for each in fields & wanted:
            self._fields[each] = min(len(fields), self._fields.get(each, _FIELDS_OF_A_RECORD))

    def add_output(self, output: str) -> None:
        """Note the output of a model that had seen a result, and so may repeat it in other words."""
        self._outputs.append(output)

    def add_users_words(self, text: str) -> None:
        """Note a message of the user's, which stays theirs if a result echoes it."""
        if self._wanted:
            self._wanted.difference_update(_passages(text))
        if self._wanted_fields:
            self._wanted_fields.difference_update(_FIELD.findall(text))

    def are_copied_in(self, text: str) -> bool:
        """Tell whether the text has a passage or a record of a result, or the whole of a recent output."""
        if self._passages and not self._passages.isdisjoint(_passages(text)):
            return True
        needed = [self._fields[each] for each in set(_FIELD.findall(text)) if each in self._fields]
        if needed and len(needed) >= min(needed):
            return True
        return len(text) >= _SHORTEST_OUTPUT and any(
            said in text for each in self._outputs for said in self._texts(each)
        )


def _texts(output: str) -> list[str]:
    try:
        turns = list(map(read_turn, messages_in(output, "assistant") or ()))
    except RecursionError:
        return []
    return [text.strip() for turn in turns for text in turn.texts if text and len(text.strip()) >= _SHORTEST_OUTPUT]
