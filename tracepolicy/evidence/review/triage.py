"""This module turns the triage in a store into labels: `resolved` says that a finding was right, `false_alarm` wrong.

`acknowledged` says only that someone is looking, and is no label.
"""

import os
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from tracepolicy.engine.findings import second_id
from tracepolicy.evidence.rates.violations import IS_VIOLATION
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.texts import absolute
from tracepolicy.spans import Source
from tracepolicy.store import triage
from tracepolicy.store.layout import StoreError, is_store
from tracepolicy.store.policies import StoredPolicy, read_policies
from tracepolicy.store.snapshot import Snapshot

BY_TRIAGE = "by_triage"


class Triage(NamedTuple):
    """Whether each closed finding of one policy was right, by its id in the store."""

    policy_names: frozenset[str] = frozenset()  # what the stores call that policy
    is_right: dict[str, bool] | None = None
    warnings: tuple[str, ...] = ()

    def apply(self, items: pl.DataFrame, findings: pl.DataFrame, *, expect_all: bool) -> tuple[pl.DataFrame, list[str]]:
        """Return the items with `BY_TRIAGE`, and warnings.

        An incident is right if any of its violations is, and wrong only if all are false alarms.
        """
        if not (known := self.is_right):
            return items.with_columns(pl.lit(None, pl.Boolean).alias(BY_TRIAGE)), list(self.warnings)
        violations = findings.filter(IS_VIOLATION)
        spellings = ([*(second_id(each, name) for name in self.policy_names), each] for each in violations["id"])
        said = pl.Series(
            [next((known[each] for each in ids if each in known), None) for ids in spellings], dtype=pl.Boolean
        )
        incidents = (
            violations.with_columns(said=said)
            .group_by("episode", "rule")
            .agg(pl.col("said").any(ignore_nulls=False).alias(BY_TRIAGE), is_begun=pl.col("said").count() > 0)
        )
        undecided = len(incidents.filter("is_begun", pl.col(BY_TRIAGE).is_null()))
        unmatched = len(known) - said.count() if expect_all else 0
        warnings = {
            f"left out {counted(undecided, 'incident')} with a false alarm and a finding that is still open": undecided,
            f"left out {counted(unmatched, 'triaged finding')} that this --policy does not find": unmatched > 0,
        }
        labelled = items.join(incidents.drop("is_begun"), on=("episode", "rule"), how="left")
        return labelled, [*self.warnings, *(warning for warning, applies in warnings.items() if applies)]


def read_triage(sources: Iterable[Source], policy: Policy) -> Triage:
    """Read what people have said of this policy's findings, in those of the sources that are stores."""
    names, is_right, warnings = set(), dict[str, bool](), []
    for folder in (each for each in sources if isinstance(each, str | os.PathLike) and is_store(each)):
        try:
            with Snapshot(folder) as snapshot:
                stored, closed = (
                    list(read_policies(snapshot.database).values()),
                    triage.judged_by_people(snapshot.database),
                )
        except StoreError as error:
            warnings.append(f"left out its triage: {error}")
            continue
        if own := _counterpart(stored, policy):
            names.add(own.name)
            is_right |= {finding: status == "resolved" for finding, name, status in closed if name == own.name}
        elif closed:
            owners = {name for _, name, _ in closed}
            files = ", ".join(each.path or each.name for each in stored if each.name in owners)
            warnings.append(f"{folder}: its triage is of other policies; give --policy one of these: {files}")
    return Triage(frozenset(names), is_right, tuple(warnings))


def _counterpart(stored: list[StoredPolicy], policy: Policy) -> StoredPolicy | None:
    """Return the store's policy that this one is, or is an edited copy of."""
    path = policy.source.path
    likely = [
        *(each for each in stored if path and each.path == absolute(path)),
        *(each for each in stored if each.name == policy.name),
        *(each for each in stored if path and each.name == path.stem),
        *(each for each in stored if each.digest == policy.source.digest),
    ]
    return next(iter(likely), stored[0] if len(stored) == 1 else None)
