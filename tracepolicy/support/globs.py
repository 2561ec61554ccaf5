"""This module matches globs, and turns them into regular expressions that Python and DuckDB read alike."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import TypeVar

T = TypeVar("T")

_PIECES = re.compile(r"\*\*/|/\*\*$|\*\*|\*|\?|\[!?[\w-]+\]|.", re.DOTALL)
_NAME_WILDCARDS = {"**/": ".*/", "/**": "/.*", "**": ".*", "*": ".*", "?": "."}
_PATH_WILDCARDS = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_RUNS = (".*", "[^/]*")
_SEQUENCES = {".*/": (".*", "/"), "/.*": ("/", ".*")}
# Python's `re` backtracks, in time of the text's length to the power of the stars. It is given no glob with more.
_MOST_STARS = 2


def is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def glob_pattern(glob: str, *, path: bool = False) -> str:
    """Return a pattern to match against the whole text. In a path, `*` stops at `/` and `**` does not."""
    return "(?s:" + "".join(_patterns(glob, path)) + ")"


def literal_pattern(text: str) -> str:
    """Return a pattern that matches only this text."""
    return "".join(map(_literal, text))


def _patterns(glob: str, path: bool) -> list[str]:
    wildcards = _PATH_WILDCARDS if path else _NAME_WILDCARDS
    pieces = _PIECES.findall(re.sub(r"\*{3,}", "**", glob))  # a longer run says no more
    return [wildcards.get(piece) or _literal(piece) for piece in pieces]


def _literal(piece: str) -> str:
    if len(piece) > 1:
        members = piece.replace("[!", "[^")
        try:
            re.compile(members)
        except re.error:  # such as [z-a]
            return re.escape(piece)
        return members
    return "\\" + piece if piece in r"\.+*?()|[]{}^$" else piece


def matcher(globs: Iterable[str], *, path: bool = False) -> Callable[[str], object]:
    """Return a test of whether any of the globs matches a whole text."""
    simple, stepwise = [], []
    for glob in globs:
        if len(re.findall(r"\*+", glob)) <= _MOST_STARS:
            simple.append(glob_pattern(glob, path=path))
        else:
            stepwise.append(partial(_matches_by_steps, _patterns(glob, path)))
    tests: list[Callable[[str], object]] = [re.compile("|".join(simple) or "(?!)").fullmatch, *stepwise]
    return (lambda text: any(test(text) for test in tests)) if stepwise else tests[0]


def _matches_by_steps(patterns: list[str], text: str) -> bool:
    """Match without backtracking. It follows every way to match at once, so each piece reads the text once."""
    ends = {0}
    for pattern in patterns:
        ends = _ends_after(pattern, text, ends)
    return len(text) in ends


def _ends_after(pattern: str, text: str, starts: set[int]) -> set[int]:
    """Return every position at which one piece of a glob can end, if it begins at any of `starts`."""
    if pattern.startswith("(?:"):  # optional
        return starts | _ends_after(pattern[3:-2], text, starts)
    if pattern in _SEQUENCES:
        first, second = _SEQUENCES[pattern]
        return _ends_after(second, text, _ends_after(first, text, starts))
    match, ends = re.compile(pattern, re.DOTALL).match, set[int]()
    for start in sorted(starts):
        if pattern not in _RUNS:
            ends.update([start + 1] if match(text, start) else [])
        elif start not in ends and (run := match(text, start)):
            ends.update(range(start, run.end() + 1))
    return ends


@lru_cache(maxsize=4096)
def _matcher_of(glob: str) -> Callable[[str], object]:
    return matcher([glob])


def matches(glob: str, name: str) -> bool:
    return glob == name or (is_glob(glob) and bool(_matcher_of(glob)(name)))


def look_up(table: Mapping[str, T], name: str) -> T | None:
    """Return the entry for a name: that of an exact key, or else of the first glob that matches."""
    if name in table:
        return table[name]
    return next((entry for glob, entry in table.items() if is_glob(glob) and matches(glob, name)), None)
