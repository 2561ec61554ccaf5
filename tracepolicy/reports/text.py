"""This module writes a document as lines for a terminal."""

from collections.abc import Iterable

from rich.cells import cell_len

from tracepolicy.model.text import printable
from tracepolicy.reports.document import Block, Cell, Document, Section, Table, Toned, text_of
from tracepolicy.reports.terminal import Lines, Part, line


def document_lines(document: Document) -> Lines:
    """Yield the sections and then the verdict, since the last line is what a terminal leaves in view."""
    yield from section_lines(document.sections)
    if document.lead:
        yield line(document.lead)
    yield line(document.verdict, "  ", document.headline)


def section_lines(sections: Iterable[Section]) -> Lines:
    for section in sections:
        yield line(("strong", section.title))
        for number, block in enumerate(section.blocks):
            if number and (isinstance(block, Table) or isinstance(section.blocks[number - 1], Table)):
                yield ""
            yield from _block_lines(block)
        yield ""


def _block_lines(block: Block) -> Lines:
    if isinstance(block, Table):
        yield from _table_lines(block)
    elif isinstance(block, list):
        for item in block:
            yield line(_part(item.text), indent=2)
            yield from (line(_part(detail), indent=4) for detail in item.details)
    else:
        yield line(block, indent=2)


def _table_lines(table: Table) -> Lines:
    rows = [[Toned("faint", heading) for heading in table.headings], *table.rows]
    sizes = [[cell_len(printable(text_of(cell))) for cell in row] for row in rows]
    widths = [max(column) for column in zip(*sizes, strict=True)]
    is_numeric = table.numeric_columns()
    for row, own_sizes in zip(rows, sizes, strict=True):
        parts: list[Part] = []
        for cell, size, width, to_the_right in zip(row, own_sizes, widths, is_numeric, strict=True):
            padding = " " * (width - size)
            parts += ["  ", padding, _part(cell)] if to_the_right else ["  ", _part(cell), padding]
        yield line(*parts).rstrip()


def _part(cell: Cell) -> Part:
    return cell if isinstance(cell, Toned) else text_of(cell)
