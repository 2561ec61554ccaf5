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
from tracepolicy.spans.pieces import LARGEST_RECORD, JsonPiece, Piece

_DELIMITERS = ",;\t"


def delimiter_of(head: bytes) -> str | None:
    """Return the delimiter, if a file begins with a CSV header that names a span id."""
    header = head.partition(b"\n")[0].decode(errors="replace").strip().replace('"', "")
    if header.startswith(("{", "[")):
        return None
    columns = {each: {name.strip() for name in header.split(each)} for each in _DELIMITERS if each in header}
    return next((each for each, names in columns.items() if not names.isdisjoint(ID_COLUMNS)), None)


def csv_pieces(stream: IO[bytes], name: str, delimiter: str) -> Iterator[Piece]:
    """Yield a piece for each row. Its place is the line on which the row ends."""
    csv.field_size_limit(LARGEST_RECORD)
    rows = csv.reader(
        io.TextIOWrapper(stream, "utf-8", newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        columns = [column.strip() for column in next(rows)]
        for row in (row for row in rows if any(map(str.strip, row))):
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
