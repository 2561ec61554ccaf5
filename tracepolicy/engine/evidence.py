"""This module defines the lines that are printed under a finding to show why it was made.

Each is a text for people, with the field and the value that it is about as data. Reports read the data, so rewording a
text changes nothing else.
"""

from typing import Literal, NamedTuple

import polars as pl

# `event` describes another event: `field` is its role in the finding, and `value` is its description.
# `argument` is about the argument whose dotted name is `field`.
# `destination` names a place, `value`, that the call reached.
# `note` is about nothing that a report could point at.
EvidenceKind = Literal["event", "argument", "destination", "note"]


class EvidenceLine(NamedTuple):
    text: str
    kind: EvidenceKind = "note"
    field: str | None = None
    value: str | None = None


EVIDENCE_LINE = pl.Struct(dict.fromkeys(EvidenceLine._fields, pl.String()))


def evidence_line(text: pl.Expr, kind: EvidenceKind = "note", value: pl.Expr | None = None) -> pl.Expr:
    """Return an `EvidenceLine` as an expression, for a verb that works on whole columns."""
    nothing = pl.lit(None, pl.String)
    return pl.struct(text=text, kind=pl.lit(kind), field=nothing, value=nothing if value is None else value)
