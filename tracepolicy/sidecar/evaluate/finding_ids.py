"""This module keeps apart the findings that two policies make on one event, with rules of the same id."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.engine.findings import second_id
from tracepolicy.store import findings


class FindingIds:
    """The ids of one round's findings.

    A finding has the id that an audit of its policy alone gives it, unless another policy in force has that id
    already. Then it takes its second id, and keeps that for good.
    """

    def __init__(self, in_force: Collection[str], *, has_had_others: bool) -> None:
        self._in_force, self._has_had_others = in_force, has_had_others
        self._taken: dict[str, str] = {}

    def assign(self, database: sqlite3.Connection, policy: str, found: pl.DataFrame) -> pl.DataFrame:
        if not self._has_had_others or found.is_empty():
            return found
        pairs = [(first, second_id(first, policy)) for first in found["id"]]
        stored, ids = findings.owners(database, [each for pair in pairs for each in pair]), []
        for first, second in pairs:
            owner = self._taken.get(first) or stored.get(first)
            ids.append(second if second in stored or (owner != policy and owner in self._in_force) else first)
            self._taken[ids[-1]] = policy
        return found.with_columns(id=pl.Series(ids, dtype=pl.String))
