"""This module holds the evidence of several policies. A rate is always of one policy's own episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.sets import by_policy, of_policy
from tracepolicy.evidence.gathering import Evidence


@dataclass(frozen=True)
class EvidenceSet:
    """The tables of each policy's `Evidence` together, where every row names its policy."""

    audit: Audit
    parts: Sequence[Evidence]

    def _table(self, name: str) -> pl.DataFrame:
        return by_policy({each.audit.policy.name: getattr(each, name) for each in self.parts})

    @property
    def rates(self) -> pl.DataFrame:
        return self._table("rates")

    @property
    def breakdown(self) -> pl.DataFrame | None:
        return self._table("breakdown") if self.parts[0].options.by else None

    @property
    def trials(self) -> pl.DataFrame:
        return self._table("trials")

    @property
    def pass_k(self) -> pl.DataFrame:
        return self._table("pass_k")

    @property
    def interventions(self) -> pl.DataFrame:
        return self._table("interventions")

    @property
    def challenge_rates(self) -> pl.DataFrame:
        return self._table("challenge_rates")

    @property
    def warnings(self) -> list[str]:
        return [of_policy(each.audit.policy.name, warning) for each in self.parts for warning in each.warnings]


def as_one(audit: Audit, parts: Sequence[Evidence]) -> Evidence | EvidenceSet:
    """Return what `gather_each` gave as one piece of evidence."""
    return parts[0] if len(parts) == 1 else EvidenceSet(audit, parts)
