"""This module runs the gates of several policies. Each gate is decided on its own policy's episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from tracepolicy.auditing.sets import by_policy, of_policy
from tracepolicy.auditing.traces import Traces
from tracepolicy.evidence.gate.checks import Outcome
from tracepolicy.evidence.gate.decision import Gating, decide, gather_for_gates, load_gated, worst
from tracepolicy.evidence.gathering import EvidenceOptions
from tracepolicy.evidence.sets import EvidenceSet
from tracepolicy.evidence.versions import Pin
from tracepolicy.model.statuses import CLEAN, UNVERIFIED
from tracepolicy.policy import Policy
from tracepolicy.policy.sets import References, listed, load_policies


@dataclass(frozen=True)
class GatingSet:
    """Everything that `gate` worked out for several policies."""

    evidence: EvidenceSet
    parts: Sequence[Gating]  # of the policies that have gates

    @property
    def outcome(self) -> Outcome:
        strictly: list[Outcome] = ["insufficient"] if self.evidence.audit.fails_strictly else []
        return worst([*(each.outcome for each in self.parts), *strictly])

    @property
    def exit_status(self) -> int:
        statuses = (each.exit_status for each in self.parts)
        return min(filter(None, statuses), default=CLEAN if self.outcome == "pass" else UNVERIFIED)

    def _table(self, name: str) -> pl.DataFrame:
        return by_policy({each.evidence.audit.policy.name: getattr(each, name) for each in self.parts})

    @property
    def results(self) -> pl.DataFrame:
        return self._table("results")

    @property
    def checks(self) -> pl.DataFrame:
        return self._table("checks")

    @property
    def versions(self) -> pl.DataFrame:
        return self._table("versions")


def load_gated_policies(references: References) -> list[Policy]:
    """Load the policies, and raise `PolicyError` if none has gates."""
    given = listed(references)
    policies = load_policies(given)
    return policies if any(each.gates for each in policies) else load_policies(given, load_gated)


def run_gates(
    traces: Traces, policies: Sequence[Policy], options: EvidenceOptions, pin: Pin, *, with_messages: bool = False
) -> Gating | GatingSet:
    """Audit the traces and check each gate of each policy.

    `pin` applies to every gate, and replaces a gate's own pin for the parts that it names.
    """
    audit, parts = gather_for_gates(traces, policies, options, with_messages=with_messages)
    if len(parts) == 1:
        return decide(parts[0], pin)
    gated = [each for each in parts if each.audit.policy.gates]
    ungated = [of_policy(each.name, "it has no gates, so it decides nothing") for each in policies if not each.gates]
    audit = replace(audit, notes=[*ungated, *audit.notes])
    return GatingSet(EvidenceSet(audit, gated), [decide(each, pin) for each in gated])
