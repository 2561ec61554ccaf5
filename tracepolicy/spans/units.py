"""A unit of reading: a file, an object in a bucket, a window of a query API, or a part of a store."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from tracepolicy.model.errors import Problem
from tracepolicy.spans.pieces import JsonPiece, ProtoPiece


@dataclass(slots=True)
class Reached:
    """How much of a unit's size has been read."""

    position: int


@dataclass(slots=True)
class Note:
    """Something that was passed over for a good reason."""

    text: str


# A frame is rows of the span table. Requests are left undecoded, so that small units are decoded together.
Item = ProtoPiece | JsonPiece | pl.DataFrame | Problem | Note | Reached


class Unit(Protocol):
    """Can be pickled, holds nothing open, and is read alone, in any process that can reach it."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int:
        """Bytes as they are stored, so perhaps compressed. 0 if only reading can tell."""

    def read(self) -> Iterator[Item]:
        """Raises nothing for bad input: what cannot be read comes as a `Problem`."""
