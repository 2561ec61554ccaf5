"""This module sees through a terminal's colours and the escapes of JSON and URLs, which can split or touch a secret."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator

# A control sequence of a terminal, as it stands or as JSON and source code spell it.
_COLOUR = r"(?:\x1b|\\{1,8}(?:u001[bB]|x1[bB]|033|e))\[[0-9;:?]{0,40}[A-Za-z]"
_CHARACTER = r"(?:\\{1,8}(?:u00|x)|%(?:25)?)(?:[2-7][0-9A-Fa-f]|0[9AaDd])"
# Python and Polars read this alike. It leaves out `\n`, which nearly all JSON has and which splits no secret.
ESCAPE = rf"{_COLOUR}|{_CHARACTER}|\\{{1,8}}/"
_WHITE_SPACE = r"\\[nrt]"
_ESCAPE = re.compile(ESCAPE)
_BLANKED = re.compile(f"{_COLOUR}|{_WHITE_SPACE}")
_DECODED = re.compile(f"{ESCAPE}|{_WHITE_SPACE}")


def readings(text: str) -> Iterator[tuple[str, Callable[[int, int], tuple[int, int]]]]:
    """Yield the ways to read a text, each with a function from a span in that reading to the span in the text.

    In the first, colours and `\\n` are spaces, so that their last letter does not stick to the next word. In the
    second, colours are gone and escapes are decoded.
    """
    yield _BLANKED.sub(lambda escape: " " * len(escape[0]), text), lambda start, end: (start, end)
    if not _ESCAPE.search(text):
        return
    ends, shifts = [0], [0]  # from each such place in the reading on, the text is longer by so much
    for escape in _DECODED.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_meaning(escape)))
        ends.append(escape.end() - shifts[-1])

    def place(at: int) -> int:
        return at + shifts[bisect_right(ends, at) - 1]

    def span(start: int, end: int) -> tuple[int, int]:
        last = _ESCAPE.match(text, place(end - 1))  # so that a colour after the last character stays
        return place(start), last.end() if last else place(end - 1) + 1

    yield decoded(text), span


def decoded(text: str) -> str:
    """Return the text without its colours, and with the ASCII character that each escape stands for."""
    return _DECODED.sub(_meaning, text)


def _meaning(escape: re.Match[str]) -> str:
    spelled = escape[0]
    if "[" in spelled:
        return ""
    if spelled[-1] in "nrt/":
        return "/" if spelled[-1] == "/" else "  "
    return chr(int(spelled[-2:], 16))
