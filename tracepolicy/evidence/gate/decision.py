"""This module runs a policy's gates on the traces of a release, and holds the result of `tracepolicy gate`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.evidence.gate.account_checks import account_checks
from tracepolicy.evidence.gate.challenge_checks import challenge_checks
from tracepolicy.evidence.gate.checks import OUTCOMES, Check, GateEvidence, Outcome, run_checks
from tracepolicy.evidence.gate.coverage import approvals, observe_approval_needs, observe_logging, observe_tools
from tracepolicy.evidence.gathering import Evidence, EvidenceOptions, Observer, gather_each
from tracepolicy.evidence.rates.violations import IS_UNVERIFIABLE
from tracepolicy.evidence.versions import Pin, observe_versions, pinned, versions
from tracepolicy.model.errors import Diagnostic, Place, PolicyError, suggest
from tracepolicy.model.statuses import BAD_INPUT, CLEAN, UNVERIFIED, VIOLATION
from tracepolicy.policy import Policy, load_enforceable
from tracepolicy.policy.gates import VERSIONED, Gate, Versioned

NO_MODEL = "(not recorded)"
_GROUP = dict.fromkeys(("gate", "scope", "model"), pl.String())
_CHECKS = pl.Schema(
    {
        **_GROUP,
        "check": pl.String(),
        "outcome": pl.String(),
        "observed": pl.Float64(),
        "required": pl.Float64(),
        "detail": pl.String(),
    }
)
_RESULTS = pl.Schema(
    {
        **_GROUP,
        "outcome": pl.String(),
        "decides": pl.Boolean(),
        **dict.fromkeys(("episodes", "at_fault", "unverifiable", "findings"), pl.Int64()),
        "upper_bound": pl.Float64(),
        "in_words": pl.String(),
    }
)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """Return the worst of these outcomes, or `pass` if there are none."""
    return min(outcomes, key=OUTCOMES.index, default="pass")


@dataclass(frozen=True)
class Group:
    """One gate's checks on all its episodes, or on those of one scope or one model."""

    evidence: GateEvidence
    checks: Sequence[Check]
    scope: str | None = None
    model: str | None = None

    @property
    def decides(self) -> bool:
        """Say whether this group counts for the gate's outcome. A scope or a model does only if `per` names it."""
        return self.evidence.is_whole or ("scope" if self.scope else "model") in self.evidence.gate.per

    @property
    def outcome(self) -> Outcome:
        return worst(check.outcome for check in self.checks)


@dataclass(frozen=True)
class GateResult:
    """The checks of one gate, on all its episodes and on each scope and model."""

    gate: Gate
    pin: Pin
    left_out: int  # episodes of other versions
    findings: pl.DataFrame  # those that count against it, worst first
    groups: Sequence[Group]  # the whole comes first

    @property
    def outcome(self) -> Outcome:
        return worst(group.outcome for group in self.groups if group.decides)


@dataclass(frozen=True)
class Gating:
    """Everything that `gate` worked out. Users of the Python API get a `GateReport` of it."""

    evidence: Evidence
    gates: Sequence[GateResult]

    @property
    def outcome(self) -> Outcome:
        """Return the worst gate's outcome. Unreadable input rules out a pass, since it may have held a violation."""
        damaged: list[Outcome] = ["insufficient"] if self.evidence.audit.input_problems else []
        return worst([*(each.outcome for each in self.gates), *damaged])

    @property
    def exit_status(self) -> int:
        audit = self.evidence.audit
        if self.outcome == "insufficient":
            rules = {rule for each in self.gates for rule in each.gate.when.rule_ids(audit.policy.rules)}
            return BAD_INPUT if audit.input_problems or rules & audit.failures.keys() else UNVERIFIED
        return VIOLATION if self.outcome == "fail" else CLEAN

    @cached_property
    def results(self) -> pl.DataFrame:
        rows = []
        for each in self.gates:
            for group in each.groups:
                own, outcome = group.evidence, each.outcome if group.evidence.is_whole else group.outcome
                counts = len(own.runs), own.at_fault, own.unverifiable, own.faults, own.upper_bound, own.in_words
                rows.append((each.gate.id, group.scope, group.model, outcome, group.decides, *counts))
        return pl.DataFrame(rows, schema=_RESULTS, orient="row")

    @cached_property
    def checks(self) -> pl.DataFrame:
        groups = ((each.gate.id, group) for each in self.gates for group in each.groups)
        rows = [(gate, group.scope, group.model, *check) for gate, group in groups for check in group.checks]
        return pl.DataFrame(rows, schema=_CHECKS, orient="row")

    @cached_property
    def versions(self) -> pl.DataFrame:
        audit = self.evidence.audit
        return versions(audit.extracted["versions"], audit.summary.episodes, audit.policy)


def pin_of(pairs: Iterable[tuple[str, str]]) -> Pin:
    """Group pairs of a part and a version into a pin. Raise `ValueError` for an unknown part or an empty version."""
    pin: dict[Versioned, list[str]] = {}
    for name, version in pairs:
        part = next((each for each in VERSIONED if each == name), None)
        if part is None:
            raise ValueError(f"`{name}` is not a part of a release; {suggest(name, VERSIONED)}")
        if not version:
            raise ValueError(f"no version is given for {name}; write {name}=1.4.2")
        pin.setdefault(part, []).append(version)
    return pin


def load_gated(reference: str | os.PathLike[str]) -> Policy:
    """Load a policy, and raise `PolicyError` if it has no gates."""
    policy = load_enforceable(reference)
    if not policy.gates:
        hint = "add `gates: [{id: release, max_violations: 0, min_episodes: 1000}]`"
        raise PolicyError([Diagnostic(Place(os.fspath(reference)), "no-gates", "the policy has no gates", hint)])
    return policy


def gather_for_gates(
    traces: Traces, policies: Sequence[Policy], options: EvidenceOptions, *, with_messages: bool
) -> tuple[Audit, list[Evidence]]:
    """Audit the traces, and collect the tables that the policies' gates read."""
    gates = [gate for policy in policies for gate in policy.gates]
    asks_approval = any(each.min_approval_coverage for each in gates)
    asks_logging = any(each.min_logging_coverage for each in gates)
    observers: list[Observer] = [observe_versions, observe_tools]
    observers += [observe_approval_needs] * asks_approval + [observe_logging] * asks_logging
    needs = Needs.only(transcripts=True, proposals=asks_logging, messages=with_messages)
    return gather_each(traces, policies, options, *observers, needs=needs)


def decide(evidence: Evidence, pin: Pin) -> Gating:
    """Check each gate of one policy."""
    policy = evidence.audit.policy
    asks_approval = any(each.min_approval_coverage for each in policy.gates)
    tables = evidence.audit.extracted | ({"approvals": approvals(evidence.audit)} if asks_approval else {})
    return Gating(evidence, [_judge_gate(each, {**each.pin, **pin}, evidence, tables) for each in policy.gates])


def _judge_gate(gate: Gate, pin: Pin, evidence: Evidence, tables: dict[str, pl.DataFrame]) -> GateResult:
    audit, policy = evidence.audit, evidence.audit.policy
    runs = evidence.runs.select("episode", "scenario", "model", "calls")
    selector = gate.when.model_copy(update={"verdict": (*gate.when.verdict, "unverifiable")})
    findings = selector.select(audit.findings, policy.rules).with_columns(
        is_fault=pl.col("verdict").is_in(gate.when.verdict)
    )
    if pin:
        # An episode that ran partly on another version may count against the pinned one, but never for it.
        counts = pl.col("only") | pl.col("episode").is_in(findings["episode"].implode())
        runs = runs.join(pinned(tables["versions"], pin).filter(counts), on="episode", how="semi")
        findings = findings.join(runs, on="episode", how="semi", maintain_order="left")
    rule_failed = not audit.failures.keys().isdisjoint(gate.when.rule_ids(policy.rules))

    def evidence_for(runs: pl.DataFrame, scopes: tuple[str, ...] | None, *, is_whole: bool = False) -> GateEvidence:
        own = findings
        if scopes:
            in_scope = pl.col("scope").is_in(scopes)
            runs, own = runs.join(tables["tools"].filter(in_scope), on="episode", how="semi"), own.filter(in_scope)
        return GateEvidence(gate, policy, _with_faults(runs, own, rule_failed), tables, scopes, is_whole)

    def checks_of(part: GateEvidence, among: pl.DataFrame | None) -> list[Check]:
        challenged = audit.challenges if among is None else audit.challenges.join(among, on="episode", how="semi")
        return [*run_checks(part), *challenge_checks(part, challenged)]

    whole, of_pin = evidence_for(runs, gate.when.scope, is_whole=True), runs if pin else None
    groups = [Group(whole, [*checks_of(whole, of_pin), *_lacking_groups(whole), *account_checks(whole, audit, pin)])]
    for scope in gate.when.scope or sorted(policy.scopes):
        part = evidence_for(runs, (scope,))
        groups.append(Group(part, checks_of(part, of_pin), scope=scope))
    for (model,), own in runs.sort("model", nulls_last=True).group_by("model", maintain_order=True):
        if runs["model"].null_count() < len(runs):
            part = evidence_for(own, gate.when.scope)
            groups.append(Group(part, checks_of(part, own), model=model or NO_MODEL))
    groups = [group for group in groups if group.checks]
    return GateResult(gate, pin, len(evidence.runs) - len(runs), findings.filter("is_fault").drop("is_fault"), groups)


def _lacking_groups(whole: GateEvidence) -> Iterator[Check]:
    """Yield an insufficient check if the gate's `per` asks for scopes or models and there are none."""
    if "scope" in whole.gate.per and not whole.policy.scopes:
        yield Check("per", "insufficient", None, None, "it asks for each scope, and no tool of the policy has one")
    if "model" in whole.gate.per and whole.runs["model"].null_count() == len(whole.runs):
        yield Check("per", "insufficient", None, None, "it asks for each model, and no episode shows its model")


def _with_faults(runs: pl.DataFrame, findings: pl.DataFrame, rule_failed: bool) -> pl.DataFrame:
    counts = findings.group_by("episode").agg(
        faults=pl.col("is_fault").sum(), unverifiable_findings=IS_UNVERIFIABLE.any()
    )
    faults = pl.col("faults").fill_null(0)
    return runs.join(counts, on="episode", how="left").with_columns(
        faults, unverifiable=(faults == 0) & (pl.col("unverifiable_findings").fill_null(False) | rule_failed)
    )
