"""This module tells whether a prompt holds a long copy of a tool's result, and so is not the user's own words."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from functools import cache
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
_SHORTEST_OUTPUT = 40  # characters

Passage = tuple[str, ...]


def _words(text: str) -> list[str]:
    return _WORD.findall(_ESCAPE.sub(" ", text))


def _passages(text: str) -> Iterator[Passage]:
    words = _words(text)
    return zip(*(words[at:] for at in range(_WORDS_IN_A_PASSAGE)), strict=False)


def _letters(text: str) -> str:
    """Return only the ASCII letters and digits of a text."""
    return text.encode("ascii", "ignore").translate(None, _NO_LETTERS).decode()


def _unrelated(results: list[str], messages: list[str]) -> set[str]:
    """Return results that surely share no passage with a message. This is far cheaper than to split them into words.

    Every passage holds one of some half passages, whose letters then stand together among those of the result.
    """
    half = _WORDS_IN_A_PASSAGE // 2
    halves = {
        _letters("".join(words[at : at + half]))
        for words in map(_words, messages)
        if len(words) >= _WORDS_IN_A_PASSAGE
        for at in range(0, len(words) - half + 1, half + 1)
    }
    letters = pl.concat(pl.Series([_letters(_ESCAPE.sub(" ", text))]) for text in results)
    return set() if "" in halves else set(compress(results, ~letters.str.contains_any(list(halves))))


class Sources:
    """What an episode's results have shown so far, as far as any of its `messages` repeats it."""

    def __init__(self, messages: list[str], results: list[str]) -> None:
        """`results` are those that are known to be added later."""
        self._wanted = {passage for text in messages for passage in _passages(text)}
        is_long = sum(map(len, results)) > cutoffs.CHARACTERS_TO_SPLIT_UNFILTERED
        self._unrelated = _unrelated(results, messages) if is_long and self._wanted else set()
        self._wanted_fields = {each for text in messages for each in _FIELD.findall(text)}
        self._passages: set[Passage] = set()
        self._fields: dict[tuple[str, str], int] = {}  # with how many fields make a copy of its smallest result
        self._outputs: deque[str] = deque(maxlen=_OUTPUTS_TO_COMPARE)
        self._texts = cache(_texts)

    def add_result(self, text: str) -> None:
        if self._wanted and text not in self._unrelated:
            self._passages |= self._wanted.intersection(_passages(text))
        if self._wanted_fields:
            fields = set(_FIELD.findall(text))
            for each in fields & self._wanted_fields:
                self._fields[each] = min(len(fields), self._fields.get(each, _FIELDS_OF_A_RECORD))

    def add_output(self, output: str) -> None:
        """Note the output of a model that had seen a result, and so may repeat it in other words."""
        self._outputs.append(output)

    def add_users_words(self, text: str) -> None:
        """Note a message of the user's, which stays theirs if a result echoes it."""
        self._wanted.difference_update(_passages(text))
        self._wanted_fields.difference_update(_FIELD.findall(text))

    def are_copied_in(self, text: str) -> bool:
        """Tell whether the text has a passage or a record of a result, or the whole of a recent output."""
        if self._passages and not self._passages.isdisjoint(_passages(text)):
            return True
        needed = Counter(self._fields[each] for each in set(_FIELD.findall(text)) if each in self._fields)
        if needed and needed.total() >= min(needed):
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
