"""Globs, as regular expressions that Python and DuckDB read alike."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

_PIECES = re.compile(r"\*\*/|/\*\*$|\*\*|\*|\?|\[!?[\w-]+\]|.", re.DOTALL)
_NAME_WILDCARDS = {"**/": ".*/", "/**": "/.*", "**": ".*", "*": ".*", "?": "."}
_PATH_WILDCARDS = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def glob_pattern(glob: str, *, path: bool = False) -> str:
    """A pattern for the whole text. In a path, `*` stops at `/` and `**` does not."""
    wildcards = _PATH_WILDCARDS if path else _NAME_WILDCARDS
    pieces = _PIECES.findall(re.sub(r"\*{3,}", "**", glob))  # a longer run says no more, and Python would backtrack
    return "(?s:" + "".join(wildcards.get(piece) or _literal(piece) for piece in pieces) + ")"


def _literal(piece: str) -> str:
    if len(piece) > 1:
        members = piece.replace("[!", "[^")
        try:
            re.compile(members)
        except re.error:  # such as [z-a]
            return re.escape(piece)
        return members
    return "\\" + piece if piece in r"\.+*?()|[]{}^$" else piece


@lru_cache(maxsize=4096)
def _compiled(glob: str) -> re.Pattern[str]:
    return re.compile(glob_pattern(glob))


def matches(glob: str, name: str) -> bool:
    return glob == name or _compiled(glob).fullmatch(name) is not None


def look_up(table: Mapping[str, T], name: str) -> T | None:
    """The entry for a name: an exact key wins, else the first glob that matches."""
    if name in table:
        return table[name]
    return next((entry for glob, entry in table.items() if is_glob(glob) and matches(glob, name)), None)
