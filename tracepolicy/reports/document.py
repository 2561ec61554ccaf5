"""These types hold what a report says, apart from how it looks. Text, Markdown and HTML are all made from them.

Every string here is plain text and may come from a trace: each format escapes it in its own way.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Tone = Literal["violation", "unverifiable", "near_miss", "good", "strong", "faint"]
_NUMBER = re.compile(r"[-+]?\d[\d,.]*%?")


class Toned(NamedTuple):
    """Text with a colour. The words must carry the meaning without it."""

    tone: Tone
    text: str


# These are the verdicts that the reports of several commands share.
PASSED, FAILED = Toned("good", "PASSED"), Toned("violation", "FAILED")
INCOMPLETE = Toned("unverifiable", "INCOMPLETE")
NOT_VERIFIED = Toned("unverifiable", "NOT VERIFIED")
TOO_LITTLE_EVIDENCE = Toned("unverifiable", "TOO LITTLE EVIDENCE")


@dataclass(frozen=True)
class EpisodeLink:
    """An episode's name, which links to its timeline in a format that has one."""

    episode: str
    finding: str | None = None


@dataclass(frozen=True)
class WebLink:
    """Text that links to another of the sidecar's web pages. `href` is relative, and is built by our own code."""

    text: str
    href: str


Cell = str | int | Toned | EpisodeLink | WebLink | None


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    # A grid's cells are results of one kind, such as a scenario's under each model. HTML shades them by tone.
    is_grid: bool = False

    def numeric_columns(self) -> list[bool]:
        """Say whether each column holds only numbers, which are aligned to the right."""
        columns = ([text for row in self.rows if (text := text_of(row[at]))] for at in range(len(self.headings)))
        return [bool(texts) and all(map(_NUMBER.fullmatch, texts)) for texts in columns]


@dataclass(frozen=True)
class Item:
    """One entry of a list, with further lines under it."""

    text: Cell
    details: Sequence[Cell] = ()


Block = str | Toned | Table | list[Item]  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]

    def cells(self) -> Iterator[Cell]:
        for block in self.blocks:
            if isinstance(block, Table):
                yield from (cell for row in block.rows for cell in row)
            elif isinstance(block, list):
                yield from (cell for item in block for cell in (item.text, *item.details))


@dataclass(frozen=True)
class Document:
    """A whole report: a title, a verdict with its reason, and sections."""

    title: str  # such as "Release gate: support-agent"
    verdict: Toned  # such as FAILED
    headline: str  # the one sentence that justifies the verdict
    sections: Sequence[Section] = ()
    lead: str = ""  # what matters most, such as the worst rule; every format puts it beside the verdict


def text_of(cell: Cell) -> str:
    """Return a cell as plain text."""
    match cell:
        case None:
            return ""
        case int():
            return f"{cell:,}"
        case Toned(text=text) | WebLink(text=text) | EpisodeLink(episode=text):
            return text
    return cell
