"""This module reads flat spans from a CSV file with a row for each, such as Phoenix's data frame after `to_csv`."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from tracepolicy.model.content import python_literal
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.documents import to_request
from tracepolicy.spans.formats.data_frames import ID_COLUMNS
from tracepolicy.spans.limits import largest_record, most_values, with_advice
from tracepolicy.spans.pieces import JsonPiece, Piece

_DELIMITERS = ",;\t"
_BYTES_A_CHARACTER = 4  # in the reader's buffer


def delimiter_of(head: bytes) -> str | None:
    """Return the delimiter, if a file begins with a CSV header that names a span id."""
    header = head.partition(b"\n")[0].decode(errors="replace").strip().replace('"', "")
    if header.startswith(("{", "[")):
        return None
    columns = {each: {name.strip() for name in header.split(each)} for each in _DELIMITERS if each in header}
    return next((each for each, names in columns.items() if not names.isdisjoint(ID_COLUMNS)), None)


class _Lines:
    """The lines of a CSV file, which stop with an error once a row is too large. The reader holds a row whole."""

    def __init__(self, stream: IO[bytes], delimiter: str) -> None:
        self._text, self._delimiter = io.TextIOWrapper(stream, "utf-8", newline=""), delimiter
        self._size = self._values = 0

    def __iter__(self) -> Iterator[str]:
        largest, most = largest_record() // _BYTES_A_CHARACTER, most_values()
        while line := self._text.readline(largest + 1):
            self._size += len(line)
            self._values += line.count(self._delimiter)
            if self._size > largest or self._values > most:
                raise csv.Error(with_advice(f"a row of more than {largest:,} characters or {most:,} values"))
            yield line

    def end_row(self, row: list[str]) -> list[str]:
        self._size = self._values = 0
        return row


def csv_pieces(stream: IO[bytes], name: str, delimiter: str) -> Iterator[Piece]:
    """Yield a piece for each row. Its place is the line on which the row ends."""
    csv.field_size_limit(2**30)
    lines = _Lines(stream, delimiter)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        columns = [column.strip() for column in next(rows)]
        for row in (row for row in map(lines.end_row, rows) if any(map(str.strip, row))):
            place = f"{name}:{rows.line_num}"
            request, damage = to_request({"columns": columns, "data": [list(map(_cell, row))]}, place, sure=True)
            yield JsonPiece(request, sum(map(len, row)), place)
            yield from damage
    except (csv.Error, UnicodeDecodeError) as error:
        yield Damage(f"{name}:{rows.line_num}", f"damaged CSV, and the rest was not read ({error})")


def _cell(text: str) -> Any:
    """Return a cell's value. pandas prints a list or a map as Python does, and leaves a null's cell empty."""
    if text == "[]" or text.startswith(("{'", "[{'")):
        with suppress(ValueError):
            return python_literal(text)
    return text or None
