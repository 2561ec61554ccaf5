"""This module matches globs, and turns them into regular expressions that Python and DuckDB read alike."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from tracepolicy.support.caches import sized_cache

T = TypeVar("T")

_PIECES = re.compile(r"\*\*/|/\*\*$|\*\*|\*|\?|\[\[\]|\[!?[\w-]+\]|.", re.DOTALL)
_NAME_WILDCARDS = {"**/": ".*/", "/**": "/.*", "**": ".*", "*": ".*", "?": "."}
_PATH_WILDCARDS = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_RUNS = (".*", "[^/]*")
_SEQUENCES = {".*/": (".*", "/"), "/.*": ("/", ".*")}
# Python's `re` backtracks, in time of a path's length to the power of the stars. It is given no more than these.
_MOST_STARS = 2
_LONGEST_PATH = 1000  # for a glob with several stars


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
    if piece == "[[]":  # a bracket that opens no set, as in the shell
        return r"\["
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
    if not path:
        return _any_of(map(_name_pattern, globs))
    stars = {glob: len(re.findall(r"\*+", glob)) for glob in globs}
    for_short, for_long = _path_matcher(stars, _MOST_STARS), _path_matcher(stars, 1)
    return lambda text: (for_short if len(text) <= _LONGEST_PATH else for_long)(text)


def _any_of(patterns: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(patterns) or "(?!)").fullmatch


def _name_pattern(glob: str) -> str:
    """Return a pattern that takes the first place where each part between two stars fits, and tries no other."""
    parts: list[list[str]] = [[]]
    for pattern in (each for piece in _patterns(glob, path=False) for each in _SEQUENCES.get(piece, (piece,))):
        if pattern in _RUNS:
            parts.append([])
        else:
            parts[-1].append(pattern)
    first, *others = map("".join, parts)
    middle = "".join(f"(?>.*?{part})" for part in others[:-1])
    return f"(?s:{first}{middle}.*{others[-1]})" if others else f"(?s:{first})"


def _path_matcher(stars: Mapping[str, int], most_stars: int) -> Callable[[str], object]:
    simple = _any_of(glob_pattern(glob, path=True) for glob, count in stars.items() if count <= most_stars)
    stepwise = [_patterns(glob, path=True) for glob, count in stars.items() if count > most_stars]
    if not stepwise:
        return simple
    return lambda text: simple(text) or any(_matches_by_steps(each, text) for each in stepwise)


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


@sized_cache(megabytes=2)  # a shell line has globs too
def _matcher_of(glob: str) -> Callable[[str], object]:
    return matcher([glob])


def matches(glob: str, name: str) -> bool:
    return glob == name or (is_glob(glob) and bool(_matcher_of(glob)(name)))


def look_up(table: Mapping[str, T], name: str) -> T | None:
    """Return the entry for a name: that of an exact key, or else of the first glob that matches."""
    if name in table:
        return table[name]
    return next((entry for glob, entry in table.items() if is_glob(glob) and matches(glob, name)), None)
