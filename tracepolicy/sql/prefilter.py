"""This module picks, a column at a time, the texts in which a detector could find something."""

import polars as pl

from tracepolicy.scan.escapes import ESCAPE, decoded


def matches_decoded(texts: pl.Series, pattern: str) -> pl.Series:
    """Return whether each text matches, as it stands or with its colours removed and its escapes decoded."""
    matches = texts.str.contains(pattern).fill_null(False)
    escaped = (texts.str.contains(ESCAPE) & ~matches).arg_true()
    if escaped.is_empty():
        return matches
    plain = pl.Series(list(map(decoded, texts.gather(escaped))), dtype=pl.String)
    return matches.scatter(escaped, plain.str.contains(pattern))
