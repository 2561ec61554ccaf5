"""This module defines when two events have "the same arguments", for approvals, retries and repeats."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from tracepolicy.engine.arrays import Ints, codes
from tracepolicy.model.masks import QUOTED_MASKS
from tracepolicy.model.tokens import KIND_AND_DIGEST, PREFIX
from tracepolicy.policy.expressions.names import json_path
from tracepolicy.sql.frames import first_known
from tracepolicy.sql.query import Query
from tracepolicy.sql.rows import Rows
from tracepolicy.sql.scalars import Scalar, scalar, values


def argument_codes(match: Sequence[str] | None, rows: Rows) -> Ints:
    """Return for each event a small number that is equal exactly when the arguments are the same, or 0 if unknown.

    With `match`, only those arguments are compared.
    """
    if match is None:
        return codes(_without_kinds(whole_arguments(rows)))
    if not match or not len(rows):
        return np.ones(len(rows), np.int64)
    return codes(_without_kinds(values(_key_of(tuple(match)), rows)))


def _without_kinds(keys: pl.Series) -> pl.Series:
    """Leave only the digest of each token, since two versions of tracepolicy may take one value for different kinds."""
    if keys.dtype != pl.String or not keys.str.contains(PREFIX, literal=True).any():
        return keys
    return keys.str.replace_all(KIND_AND_DIGEST, f"{PREFIX}${{1}}")


def whole_arguments(rows: Rows) -> pl.Series:
    """Return for each event a text that stands for all of its arguments, or null if they are unknown."""
    return first_known(rows["args_key"], rows["args_digest"]) if rows.table["args_digest"].count() else rows["args_key"]


@lru_cache(maxsize=256)
def _key_of(match: tuple[str, ...]) -> Scalar:
    return scalar(lambda query: _key(query, match, "e"))


def _key(query: Query, match: Sequence[str], row: str) -> str:
    """Return SQL for a text that stands for the arguments in `match`, and is NULL if they are unknown."""

    def field(name: str) -> str:
        paths = dict.fromkeys((json_path([name]), json_path(name.split("."))))
        return (
            f"coalesce({', '.join(f'json_extract({row}.args, {query.bind(path)})::VARCHAR' for path in paths)}, 'null')"
        )

    key = f"concat_ws(',', {', '.join(map(field, match))})"
    is_masked = " OR ".join(f"contains({key}, {query.bind(mask)})" for mask in QUOTED_MASKS)
    is_known = f"{row}.args_key IS NOT NULL OR ({row}.args IS NOT NULL AND NOT ({is_masked}))"
    return f"CASE WHEN {is_known} THEN {key} END"
