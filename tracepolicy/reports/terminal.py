"""This module makes lines for a terminal. No secret or control character from a trace gets through it."""

from collections.abc import Iterator

import click

from tracepolicy.redaction.output import shown

_STYLES: dict[str, dict[str, object]] = {
    "violation": {"fg": "red", "bold": True},
    "unverifiable": {"fg": "magenta", "bold": True},
    "near_miss": {"fg": "yellow", "bold": True},
    "good": {"fg": "green", "bold": True},
    "strong": {"bold": True},
    "faint": {"dim": True},
}

Part = str | tuple[str, str]  # text, or a style and text
Lines = Iterator[str]


def line(*parts: Part, indent: int = 0) -> str:
    """Join text and styled text into a line. The colours are stripped later unless the output is a terminal."""
    pieces = (
        shown(part) if isinstance(part, str) else click.style(shown(part[1]), **_STYLES[part[0]])  # type: ignore[arg-type]
        for part in parts
    )
    return " " * indent + "".join(pieces)


def verdict_label(verdict: str) -> Part:
    return verdict, verdict.replace("_", " ").upper()
