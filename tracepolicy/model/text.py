"""These helpers make text fit to show to people."""

import re

# C0 and C1 controls, line separators, and the marks that hide or reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]")


def printable(text: str) -> str:
    """Return a text as one line that cannot move a terminal's cursor or disguise itself."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as `1 call` or `2,000 calls`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def cut_short(text: str, most: int) -> str:
    """Return the first characters of a text, and an ellipsis if it has more."""
    return text[:most] + "…" * (len(text) > most)
