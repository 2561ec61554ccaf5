"""Lines for a terminal. All text goes through here, so no control character from a trace reaches one."""

from collections.abc import Iterator

import click

from tracepolicy.model.text import printable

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
    """The colours are stripped on the way out unless the output is a terminal."""
    pieces = (
        printable(part) if isinstance(part, str) else click.style(printable(part[1]), **_STYLES[part[0]])  # type: ignore[arg-type]
        for part in parts
    )
    return " " * indent + "".join(pieces)


def verdict_label(verdict: str) -> Part:
    return verdict, verdict.replace("_", " ").upper()


def table(rows: list[list[str]], indent: int = 0) -> Lines:
    """Columns, under a first row of headings."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        text = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        yield line(text if number else ("faint", text), indent=indent)
