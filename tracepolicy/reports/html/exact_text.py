"""This module writes a text for someone who must vouch for all of it, so that no part can hide or pose as another."""

import json
import re
import unicodedata
from typing import Any

import msgspec
from markupsafe import Markup, escape

from tracepolicy.model.content import canonical

# These are letters, marks and symbols by their category, and yet draw nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0000-\U000e0fff]"
)
_PARTS = re.compile(r"(?P<gap>[ \t\n]{24,}|(?:[ \t]*\n){4,})|(?P<line>\n)|(?P<word>[^ \t\n]+)|[ \t]+")
_LOOKALIKES = ("CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE", "FULLWIDTH", "MATHEMATICAL")
_MOST_MARKS = 3  # on one letter; a taller stack is drawn over the lines around it


def _is_invisible(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] == "C" or (category[0] == "Z" and character != " ") or bool(_BLANK.match(character))


def _mark(text: str) -> Markup:
    return Markup("<mark>{}</mark>").format(text)


def _word(word: str) -> str:
    if word.isascii() and word.isprintable():
        return escape(word)
    has_latin, marks, parts = bool(re.search("[A-Za-z]", word)), 0, []
    for character in word:
        marks = marks + 1 if unicodedata.category(character)[0] == "M" else 0
        if _is_invisible(character) or marks > _MOST_MARKS:
            parts.append(_mark(f"U+{ord(character):04X}"))
        elif has_latin and unicodedata.name(character, "").startswith(_LOOKALIKES):
            parts.append(_mark(f"{character} U+{ord(character):04X}"))
        else:
            parts.append(escape(character))
    # Each word stands alone, so that words in a right-to-left script cannot change places with those beside them.
    return Markup("<bdi>{}</bdi>").format(Markup().join(parts))


def exact(text: str) -> Markup:
    """Return all of a text, with a mark for each invisible character, lookalike letter, line end and long gap."""
    parts: list[str] = []
    for part in _PARTS.finditer(text):
        if gap := part["gap"]:
            lines = gap.count("\n")
            counts = f"{len(gap) - lines:,} spaces" * (len(gap) > lines), f"{lines:,} × ↵" * bool(lines)  # noqa: RUF001
            parts.append(_mark(", ".join(filter(None, counts))) + "\n" * bool(lines))
        else:
            parts.append(Markup("<i>↵</i>\n") if part["line"] else _word(part[0]) if part["word"] else part[0])
    return Markup().join(parts)


def fields_of(value: Any, name: str = "") -> list[tuple[Markup, Markup, bool]]:
    """Return each value within some arguments: its place, how it is written, and whether it is a text."""
    if isinstance(value, dict) and value:
        keys = {key: key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False) for key in value}
        return [field for key, each in value.items() for field in fields_of(each, f"{name}.{keys[key]}".lstrip("."))]
    if isinstance(value, list) and value:
        return [field for at, each in enumerate(value) for field in fields_of(each, f"{name}[{at}]")]
    return [(exact(name), exact(value if isinstance(value, str) else canonical(value)), isinstance(value, str))]


def editable(text: str) -> str:
    """Return JSON laid out for a person to change, with an escape for each invisible character."""
    laid_out = msgspec.json.format(text, indent=2)
    return "".join(json.dumps(each)[1:-1] if each > "~" and _is_invisible(each) else each for each in laid_out)
