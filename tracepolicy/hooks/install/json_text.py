"""This module changes one value in a JSON text, and leaves its comments and its layout as they are."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

Keys = Sequence[str | int]
_STRING = r'"(?:[^"\\]|\\.)*"'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)\*/")
_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    """One entry of an object or a list, by its positions in the text."""

    start: int
    value: int
    end: int


def parse(text: str, *, comments: bool) -> Any:
    """Return a text's value. Raises `ValueError`, which names the line."""
    return json.loads(_blanked(text) if comments else text, object_pairs_hook=_without_repeats)


def put(text: str, keys: Keys, value: Any) -> str:
    """Set a value in an object or a list that exists. A new one goes last, since Codex knows a hook by its position."""
    plain = _blanked(text)
    opening, members, closing = _container(plain, keys[:-1])
    is_one_line = bool(members) and "\n" not in plain[opening:closing]
    step = found[1] if (found := re.search(r"(?m)^([ \t]+)\S", plain)) else "  "
    last = list(members.values())[-1] if members else None
    indent = _indent(plain, last.start) if last else _indent(plain, opening) + step
    spelled = json.dumps(value, indent=None if is_one_line else step, ensure_ascii=False).replace("\n", f"\n{indent}")
    if old := members.get(keys[-1]):
        return text[: old.value] + spelled + text[old.end :]
    entry = f"{json.dumps(keys[-1])}: {spelled}" if isinstance(keys[-1], str) else spelled
    entry = f" {entry}" if is_one_line else f"\n{indent}{entry}"
    at = len(text[:closing].rstrip())  # after any comment, which belongs to the entry before it
    if last:
        return f"{text[: last.end]},{text[last.end : at]}{entry}{text[at:]}"
    ending = "" if "\n" in text[at:closing] else f"\n{_indent(plain, opening)}"
    return text[:at] + entry + ending + text[at:]


def remove(text: str, keys: Keys) -> str:
    """Take out a value that exists, with its comma."""
    plain = _blanked(text)
    opening, members, closing = _container(plain, keys[:-1])
    gone = members[keys[-1]]
    start = len(text[: gone.start].rstrip())
    before, after = text[:start], text[gone.end :]
    if (comma := plain.find(",", gone.end, closing)) >= 0:
        after = text[gone.end : comma] + text[comma + 1 :]
    elif (comma := plain.rfind(",", opening, gone.start)) >= 0:
        before = text[:comma] + text[comma + 1 : start]
    elif not (text[opening + 1 : start] + text[gone.end : closing]).strip():
        return text[: opening + 1] + text[closing:]
    # What followed on the entry's line must not end up in a comment on the line before.
    follows_comment = text[start - 1] != plain[start - 1] and not after.startswith("\n")
    return before + (text[start : gone.start] if follows_comment else "") + after


def _blanked(text: str) -> str:
    """Return the text with spaces for its comments, so that every position stays."""
    return _STRING_OR_COMMENT.sub(lambda found: found[0] if found[0][0] == '"' else re.sub(".", " ", found[0]), text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key `{key}` is there twice in one object")
        found[key] = value
    return found


def _container(plain: str, keys: Keys) -> tuple[int, dict[str | int, _Member], int]:
    """Return the position of the opening bracket at these keys, its members, and the position of the closing one."""
    opening = _container(plain, keys[:-1])[1][keys[-1]].value if keys else _next(plain, 0)
    members: dict[str | int, _Member] = {}
    at = _next(plain, opening + 1)
    while plain[at] not in "]}":
        key, after = _DECODER.raw_decode(plain, at) if plain[opening] == "{" else (len(members), at)
        value = _next(plain, after)
        members[key] = _Member(at, value, _DECODER.raw_decode(plain, value)[1])
        at = _next(plain, members[key].end)
    return opening, members, at


def _next(plain: str, at: int) -> int:
    gap = _GAP.match(plain, at)
    return gap.end() if gap else at


def _indent(plain: str, at: int) -> str:
    line = plain[plain.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip())]
