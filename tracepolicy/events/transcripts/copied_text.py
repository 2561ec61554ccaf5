"""This module tells whether a prompt holds a long copy of a tool's result, and so is not the user's own words."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from functools import cache

from tracepolicy.events.transcripts.turns import messages_in, read_turn

# An address, a URL or an id is one word. So are up to three characters of a script that has no spaces.
_WORD = re.compile(r"[\u3040-\u9fff]{1,3}|\w(?:[\w@.+/:?=&%#~-]*\w)?")
_ESCAPE = re.compile(r"\\+[nrt]")
# A quoted key with the start of its value. These are compared in any order, since a result's keys have been sorted.
_FIELD = re.compile(r"""["'](\w{1,64})\\*["']\s?:\s?[\\"'\[]{0,8}([^\s"',{}\]\\]{1,64})""")
_WORDS_IN_A_PASSAGE = 12  # more than a postal address has
_FIELDS_OF_A_RECORD = 3
_OUTPUTS_TO_COMPARE = 4
_SHORTEST_OUTPUT = 40  # characters

Passage = tuple[str, ...]


def _passages(text: str) -> Iterator[Passage]:
    words = _WORD.findall(_ESCAPE.sub(" ", text))
    return zip(*(words[at:] for at in range(_WORDS_IN_A_PASSAGE)), strict=False)


class Sources:
    """What an episode's results have shown so far, as far as any of its `messages` repeats it."""

    def __init__(self, messages: list[str]) -> None:
        self._wanted = {passage for text in messages for passage in _passages(text)}
        self._wanted_fields = {each for text in messages for each in _FIELD.findall(text)}
        self._passages: set[Passage] = set()
        self._fields: dict[tuple[str, str], int] = {}  # with how many fields make a copy of its smallest result
        self._outputs: deque[str] = deque(maxlen=_OUTPUTS_TO_COMPARE)
        self._texts = cache(_texts)

    def add_result(self, text: str) -> None:
        if self._wanted:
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
