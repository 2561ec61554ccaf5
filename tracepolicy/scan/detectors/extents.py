"""This module finds where a value that starts at some place in a text ends: in quotes, as a bare word, or as cookies.

A value never takes in a quote, an operator or a substitution that a shell would read, so a command keeps its meaning.
"""

import re

from tracepolicy.scan.detectors.names import (
    Secrecy,
)
from tracepolicy.scan.detectors.values import (
    SCHEME,
    SecretPlace,
    is_reference,
    is_secret,
    looks_generated,
    runs_a_command,
)
from tracepolicy.support.patterns import lazy_pattern

_QUOTED = lazy_pattern(r"""[bru]?(?:"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*+)')""")
_PLAIN = r"""(?:[^\s"'`;&|<>(),\\]|,(?![\s"']|[\w.-]{1,80}=|\Z))++"""
# An operator is part of a password only in the last word of a line, and where no command or parameter follows it.
_OPERATORS = r"(?:(?:[;&|<>()]{1,3}(?=[a-z]*+[A-Z0-9!#%^*@])[\w!#%^*@+~?-]++){1,8}+[;&|<>()]?(?=\r?\n|\Z))?"
_BARE = lazy_pattern(rf"""(?:["'](?=[^\s"']++\Z))?(?P<value>{_PLAIN}{_OPERATORS})""")
COOKIE = lazy_pattern(r"""(?:; ?)?[\w.-]++=([^\s;"'`\\&|<>()]*+)""")
PHRASE = lazy_pattern(r"[^\s;&|<>/]++(?: [^\s;&|<>/-][^\s;&|<>/]*+)++")
_HEADER_VALUE = lazy_pattern(rf"{SCHEME}[^\s;&|<>]+|[\w.-]++=[^\s;]*+(?:; [\w.-]++=[^\s;]*+)++")


def place_of(found: re.Match[str] | None, group: int | str) -> SecretPlace | None:
    return SecretPlace(*found.span(group), found[group]) if found else None


def quoted_value(text: str, at: int, before: str) -> SecretPlace | None:
    """Return the content of the quotes that open here, unless it may be a command, or what lies between two strings."""
    if not (found := _QUOTED.match(text, at)):
        return None
    group = found.lastindex or 1
    value, quote = found[group], found[0][-1]
    if not value or (quote == '"' and runs_a_command(value)) or value[0] in "\"'":
        return None
    if before.count(quote) % 2:  # as in `grep "password=" a | grep "b"`, or else after an apostrophe
        is_one = looks_generated(value) and not any(mark in value for mark in ";&|<>(),")
    else:
        is_one = " " not in value or any(each.fullmatch(value) for each in (PHRASE, _HEADER_VALUE))
    return place_of(found, group) if is_one else None


def bare_value(text: str, at: int) -> SecretPlace | None:
    """Return the word that starts here, without the brackets and the full stop that close what is around it."""
    if not (found := _BARE.match(text, at)):
        return None
    value = found["value"].rstrip(".")
    value = value if is_reference(value) or "[" in value else value.rstrip("}]")
    if not value or (value.endswith("$") and text.startswith("(", found.end())):
        return SecretPlace(at, found.end(), "")  # no secret, and yet it has been read
    return SecretPlace(found.start("value"), found.start("value") + len(value), value)


def cookie_values(text: str, at: int, *, is_first_only: bool) -> tuple[list[SecretPlace], int]:
    found = []
    while cookie := COOKIE.match(text, at):
        at = cookie.end()
        if is_secret(cookie[1], Secrecy.CERTAIN):
            found.append(SecretPlace(*cookie.span(1), cookie[1]))
        if is_first_only:
            break
    return found, at
