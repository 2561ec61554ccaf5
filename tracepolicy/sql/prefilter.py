"""This module picks, a column at a time, the texts in which a detector could find something."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

import polars as pl

from tracepolicy.scan.escapes import ESCAPE, decoded
from tracepolicy.scan.matchers import matcher
from tracepolicy.support import cutoffs


def matches_decoded(texts: pl.Series, *patterns: str) -> pl.Series:
    """Return whether each text matches a pattern, as it stands or with its colours removed and its escapes decoded."""
    matches = _matches(texts, patterns)
    escaped = (_matches(texts, [ESCAPE]) & ~matches).arg_true()
    if escaped.is_empty():
        return matches
    plain = pl.Series(list(map(decoded, texts.gather(escaped))), dtype=pl.String)
    return matches.scatter(escaped, _matches(plain, patterns))


def replaced(texts: pl.Series, patterns: Sequence[str], replace: Callable[[str], str]) -> pl.Series:
    """Return the texts with `replace` run on each distinct one that matches, or the same object if it changes none."""
    if not texts.count() or (positions := matches_decoded(texts, *patterns).arg_true()).is_empty():
        return texts
    candidates = texts.gather(positions)
    changed = {text: new for text in candidates.unique() if (new := replace(text)) != text}
    return texts.clone().scatter(positions, candidates.replace(changed)) if changed else texts


def _matches(texts: pl.Series, patterns: Sequence[str]) -> pl.Series:
    if len(texts) > cutoffs.TEXTS_TO_MATCH_SINGLY:
        return reduce(or_, map(texts.str.contains, patterns)).fill_null(False)
    distinct = [text for text in texts.unique().to_list() if text is not None]
    found = [text for pattern in patterns for text in filter(matcher(pattern), distinct)]
    return texts.is_in(pl.Series(found, dtype=pl.String).implode()).fill_null(False)
