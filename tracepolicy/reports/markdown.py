"""This module writes a document as GitHub-flavoured Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from tracepolicy.redaction.output import shown
from tracepolicy.reports.document import Block, Cell, Document, Table, Toned, text_of

# Outside a code span, a host makes links of addresses, and notifies or links `@name`, `#12` and `:emoji:`.
_ACTIVE = re.compile(r"@|://|www\.|#\d|\bGH-\d|:[\w+-]+:", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")  # it would start a list


def markdown(document: Document) -> Iterator[str]:
    yield f"## {_escaped(document.title)}\n\n**{_escaped(document.verdict.text)}**: {_escaped(document.headline)}\n"
    if document.lead:
        yield f"\n{_escaped(document.lead)}\n"
    for section in document.sections:
        yield f"\n### {_escaped(section.title)}\n"
        for block in section.blocks:
            yield "\n" + "".join(f"{line}\n" for line in _lines(block))


def _lines(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        rule = ("--:" if is_numeric else "---" for is_numeric in block.numeric_columns())
        yield _row(block.headings)
        yield f"| {' | '.join(rule)} |"
        yield from map(_row, block.rows)
    elif isinstance(block, list):
        for item in block:
            yield f"- {_cell(item.text)}"
            yield from (f"  - {_cell(detail)}" for detail in item.details)
    else:
        yield _cell(block)


def _row(cells: Sequence[Cell]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(cell: Cell) -> str:
    text = _escaped(text_of(cell))
    return f"**{text}**" if text and isinstance(cell, Toned) and cell.tone in ("violation", "strong") else text


def _escaped(text: str) -> str:
    """Escape text so that it reads the same, but makes no markup, link or mention."""
    runs = groupby(shown(text).strip().split(" "), key=lambda word: bool(_ACTIVE.search(word)))
    escaped = " ".join(
        _code(" ".join(words)) if is_active else _MARKUP.sub(r"\\\g<0>", " ".join(words)) for is_active, words in runs
    )
    return _NUMBERED.sub(r"\1\\\2", escaped)


def _code(text: str) -> str:
    """Put text in code spans. A pipe would end a table's cell even inside one, so it stands between two spans."""
    spans = []
    for piece in text.split("|"):
        fence = "`" * (max(map(len, re.findall("`+", piece)), default=0) + 1)
        padding = " " if "`" in piece or piece.endswith("\\") else ""
        spans.append(piece and f"{fence}{padding}{piece}{padding}{fence}")
    return r"\|".join(spans)
