"""`tracepolicy.gate`"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

import polars as pl

from tracepolicy.api.audit import EvidenceReport
from tracepolicy.api.reading import Reading
from tracepolicy.auditing.audit import traces_of
from tracepolicy.evidence.gate.checks import Outcome
from tracepolicy.evidence.gate.decision import Gating, load_gated, pin_of, run_gates
from tracepolicy.evidence.gathering import EvidenceOptions, names_in
from tracepolicy.model.errors import Problem
from tracepolicy.spans import Source


class GateReport:
    """Whether a release met its gates, and the evidence."""

    def __init__(self, gating: Gating) -> None:
        self._gating = gating

    @property
    def outcome(self) -> Outcome:
        """`pass`, `fail`, or `insufficient` for too little evidence."""
        return self._gating.outcome

    @property
    def errors(self) -> list[Problem]:
        """Input that could not be read, and rules that could not be run."""
        return self._gating.evidence.audit.errors

    @property
    def exit_status(self) -> int:
        """1 if a gate fails; else 2 for an error; else 3 if there is too little evidence; else 0."""
        return self._gating.exit_status

    @property
    def gates(self) -> pl.DataFrame:
        """A row for each gate, and for each `scope` and each `model` under it."""
        return self._gating.results

    @property
    def checks(self) -> pl.DataFrame:
        """Each demand of each row of `gates`: what was `observed`, and what is `required`."""
        return self._gating.checks

    @property
    def versions(self) -> pl.DataFrame:
        """What the evidence is about, and where it is `mixed`."""
        return self._gating.versions

    @property
    def audit(self) -> EvidenceReport:
        """The audit behind it, with the findings, the errors and the other tables."""
        return EvidenceReport(self._gating.evidence)

    def __repr__(self) -> str:
        return f"GateReport(outcome={self.outcome!r}, exit_status={self.exit_status})"


def gate(
    traces: Source | Iterable[Source],
    *,
    policy: str | os.PathLike[str],
    pin: Mapping[str, str | Sequence[str]] | None = None,
    by: str | Sequence[str] = (),
    scores: str | os.PathLike[str] | None = None,
    score: str | None = None,
    pass_at: float = 1.0,
    **reading: Unpack[Reading],
) -> GateReport:
    """Weigh traces against a policy's `gates`. The keywords are the options of `tracepolicy gate`.

    `reading` takes those of `audit`, such as `since` and `memory_limit`, and it raises what `audit` does.
    """
    pins = [
        (part, each) for part, given in (pin or {}).items() for each in ([given] if isinstance(given, str) else given)
    ]
    questions = EvidenceOptions(names_in(by), scores=scores, score=score, pass_at=pass_at)
    return GateReport(run_gates(traces_of(traces, **reading), load_gated(policy), questions, pin_of(pins)))
