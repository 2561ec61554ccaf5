"""`tracepolicy.audit` judges recorded traces against a policy, and returns a report."""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, TypedDict, Unpack, overload

import polars as pl

from tracepolicy.auditing.report import Report
from tracepolicy.auditing.running import DEFAULT_POLICY, traces_of
from tracepolicy.auditing.sets import audit_policies
from tracepolicy.evidence.gathering import Evidence, EvidenceOptions, gather_each, names_in
from tracepolicy.evidence.sets import EvidenceSet, as_one
from tracepolicy.policy.sets import References, load_policies
from tracepolicy.spans import Source
from tracepolicy.support.quantities import DEFAULT_MEMORY


class EvidenceReport(Report):
    """A report of an audit that also has the tables that `by`, `trials` and `scores` ask for."""

    def __init__(self, evidence: Evidence | EvidenceSet) -> None:
        super().__init__(evidence.audit)
        self._evidence = evidence

    @property
    def rates(self) -> pl.DataFrame:
        """The share of episodes that violate each `rule`, with its interval. The row with no `rule` is for any."""
        return self._evidence.rates

    @property
    def breakdown(self) -> pl.DataFrame | None:
        """The same rates for each group of `by`, or None if `by` was not given."""
        return self._evidence.breakdown

    @property
    def trials(self) -> pl.DataFrame:
        """The repeated runs, counted in a row for each `scenario` and `model`."""
        return self._evidence.trials

    @property
    def pass_k(self) -> pl.DataFrame:
        """For each `model` and `k`, the chance that k runs all keep the `policy`, and that all do their `task`."""
        return self._evidence.pass_k

    @property
    def interventions(self) -> pl.DataFrame:
        """The calls that were stopped, by who stopped them."""
        return self._evidence.interventions

    @property
    def challenge_rates(self) -> pl.DataFrame:
        """The outcomes of challenges, counted `by` family, model and action, with the share that got through."""
        return self._evidence.challenge_rates

    @property
    def warnings(self) -> list[str]:
        """The audit's warnings, and those about the tables, such as scores that match no episode."""
        return [*super().warnings, *self._evidence.warnings]


class _Options(TypedDict, total=False):
    """The keywords of `audit` that its overloads have in common."""

    policy: References
    since: str | datetime | None
    until: str | datetime | None
    pass_at: float
    strict: bool
    memory_limit: str | int
    cluster: str | None
    scratch: str | None


@overload
def audit(
    traces: Source | Iterable[Source],
    *,
    sample: str | float,
    by: str | Sequence[str] = ...,
    trials: bool = ...,
    scores: str | os.PathLike[str] | None = ...,
    score: str | None = ...,
    **options: Unpack[_Options],
) -> EvidenceReport: ...
@overload
def audit(
    traces: Source | Iterable[Source],
    *,
    sample: str | float | None = ...,
    by: str | Sequence[str],
    trials: bool = ...,
    scores: str | os.PathLike[str] | None = ...,
    score: str | None = ...,
    **options: Unpack[_Options],
) -> EvidenceReport: ...
@overload
def audit(
    traces: Source | Iterable[Source],
    *,
    sample: str | float | None = ...,
    by: str | Sequence[str] = ...,
    trials: Literal[True],
    scores: str | os.PathLike[str] | None = ...,
    score: str | None = ...,
    **options: Unpack[_Options],
) -> EvidenceReport: ...
@overload
def audit(
    traces: Source | Iterable[Source],
    *,
    sample: str | float | None = ...,
    by: str | Sequence[str] = ...,
    trials: bool = ...,
    scores: str | os.PathLike[str],
    score: str | None = ...,
    **options: Unpack[_Options],
) -> EvidenceReport: ...
@overload
def audit(
    traces: Source | Iterable[Source],
    *,
    sample: str | float | None = ...,
    by: str | Sequence[str] = ...,
    trials: bool = ...,
    scores: str | os.PathLike[str] | None = ...,
    score: str,
    **options: Unpack[_Options],
) -> EvidenceReport: ...
@overload
def audit(
    traces: Source | Iterable[Source],
    *,
    sample: str | float | None = ...,
    by: str | Sequence[str] = ...,
    trials: bool = ...,
    scores: str | os.PathLike[str] | None = ...,
    score: str | None = ...,
    **options: Unpack[_Options],
) -> Report: ...
def audit(
    traces: Source | Iterable[Source],
    *,
    policy: References = DEFAULT_POLICY,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    sample: str | float | None = None,
    by: str | Sequence[str] = (),
    trials: bool = False,
    scores: str | os.PathLike[str] | None = None,
    score: str | None = None,
    pass_at: float = 1.0,
    strict: bool = False,
    memory_limit: str | int = DEFAULT_MEMORY,
    cluster: str | None = None,
    scratch: str | None = None,
) -> Report:
    """Judge traces (files, folders, globs, URLs or a store) against a policy file, a pack, a folder or a list.

    The keywords are the options of `tracepolicy audit`. With `sample`, `trials`, `scores`, `score` or a name in `by`,
    the result is an `EvidenceReport`. Raises `PolicyError` for a policy that does not load and `InputError` for traces
    that are not there. A damaged record raises nothing: it is in the report's `errors`, and the rest is judged.
    """
    chosen = traces_of(
        traces,
        since=since,
        until=until,
        sample=sample,
        memory_limit=memory_limit,
        cluster=cluster,
        scratch=scratch,
        strict=strict,
    )
    evidence_options, loaded = EvidenceOptions(names_in(by), trials, scores, score, pass_at), load_policies(policy)
    if evidence_options.asked or sample is not None:
        return EvidenceReport(as_one(*gather_each(chosen, loaded, evidence_options)))
    return Report(audit_policies(chosen, loaded))
