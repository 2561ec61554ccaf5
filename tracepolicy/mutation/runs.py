"""This module runs a whole mutation test, on a policy's cases or on traces, and holds its result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Literal

import polars as pl

from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.running import audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.authoring.case_runs import run_cases
from tracepolicy.authoring.cases import Case
from tracepolicy.authoring.suites import Suite
from tracepolicy.events import Events, build_events
from tracepolicy.model.errors import InputError
from tracepolicy.model.statuses import exit_status
from tracepolicy.mutation.generate import generate_mutants
from tracepolicy.mutation.harness import Harness
from tracepolicy.mutation.kill_matrix import KillMatrix
from tracepolicy.mutation.mutants import Mutant
from tracepolicy.mutation.probes import Probe, find_probes
from tracepolicy.mutation.trace_mutants import TRACE_MUTANTS, judge_trace_mutants
from tracepolicy.policy import Policy
from tracepolicy.spans.descriptions import DescribedInput
from tracepolicy.triggers import would_fire

MutantStatus = Literal["killed", "survived", "indistinguishable"]
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Mutation:
    """The result of a mutation test: the mutants, those that were killed, and probes for the survivors."""

    policy: Policy
    mutants: Sequence[Mutant]
    killed: set[Mutant]
    probes: Sequence[Probe]
    evidence: int  # how many cases or episodes the mutants were tried on
    trace_mutants: pl.DataFrame | None = None  # rows of TRACE_MUTANTS; None where cases were run
    inputs: Sequence[DescribedInput] = ()  # the traces, if it was tried on those

    def probe_for(self, mutant: Mutant) -> Probe | None:
        return next((probe for probe in self.probes if mutant in probe.kills), None)

    def status(self, mutant: Mutant) -> MutantStatus:
        """Say whether a mutant was killed, survived, or could not be told from the policy by any probe.

        A dropped rule that was not killed survives even with no probe. Otherwise an untested rule could pass.
        """
        if mutant in self.killed:
            return "killed"
        return "survived" if mutant.kind == "dropped-rule" or self.probe_for(mutant) else "indistinguishable"

    def with_status(self, status: MutantStatus) -> list[Mutant]:
        return [mutant for mutant in self.mutants if self.status(mutant) == status]

    @property
    def holes(self) -> pl.DataFrame:
        """Return each kind of trace mutant that ever passed: the numbers `tried` and `passed`, and an example."""
        trace_mutants = pl.DataFrame(schema=TRACE_MUTANTS) if self.trace_mutants is None else self.trace_mutants
        example = pl.col("episode", "span_id").filter("passes").first()
        sorts = trace_mutants.sort("episode", "span_id").group_by("kind", "tool", "change")
        return sorts.agg(example, tried=pl.len(), passed=pl.sum("passes")).filter(pl.col("passed") > 0).sort(pl.all())

    @property
    def exit_status(self) -> int:
        return exit_status(failed=self.with_status("survived") or len(self.holes), unverified=not self.mutants)


def mutate_cases(policy: Policy, suites: Sequence[Suite], progress: Progress | None = None) -> Mutation:
    """Try the mutants on cases, and make probes for `policy`. Raise `InputError` if a case fails to begin with."""
    suites = [suite for suite in suites if suite.cases]
    for suite in suites:
        for result in run_cases(suite.policy, suite.cases):
            if not result.holds:
                hint = "so it can prove nothing; `tracepolicy test` says why"
                raise InputError(f"{suite.path}: the case `{result.case.name}` fails with no fault planted, {hint}")
    cases = [case for suite in suites for case in suite.cases]
    mutants, killed = generate_mutants(policy), set[Mutant]()
    matrices = [KillMatrix(suite.policy, suite.cases) for suite in suites]
    for group in _by_target(mutants, "Planting faults", progress):
        for matrix in matrices:
            killers = matrix.killers([mutant for mutant in group if mutant not in killed])
            killed.update(mutant for mutant, numbers in killers.items() if numbers)
    return Mutation(policy, mutants, killed, _probes(policy, mutants, killed, cases, progress), len(cases))


def mutate_traces(policy: Policy, traces: Traces) -> Mutation:
    """Try the mutants on traces. One is killed if any finding or page would change.

    Raise `InputError` if some of the traces cannot be read, a rule cannot be run, or no call is the policy's.
    """
    audit = audit_traces(traces, policy, extract=partial(_in_part, policy))
    for problem in audit.errors:
        raise InputError(str(problem))
    if policy.applies_to and not audit.summary.calls:
        raise InputError(str(audit.gaps[0]))
    mutants = generate_mutants(policy)
    killed = {mutants[number] for number in audit.extracted["killed"]["number"]}

    def pages(variant: Policy) -> list[tuple[str, int]]:
        return [(page.trigger, page.time_ns) for page in would_fire(variant, audit.findings, audit.episodes)]

    sent = pages(policy)
    killed.update(each for each in mutants if each.section == "triggers" and pages(each.applied_to(policy)) != sent)
    probes = _probes(policy, mutants, killed, [], traces.progress)
    return Mutation(
        policy, mutants, killed, probes, audit.summary.episodes, audit.extracted["trace_mutants"], audit.inputs
    )


def _in_part(policy: Policy, part: Part) -> Mapping[str, pl.DataFrame]:
    episodes = part.events["episode"].unique().implode()

    def build(variant: Policy) -> Events:
        return build_events(part.rows, variant, wanted=lambda names: names.is_in(episodes))

    def verdicts(findings: pl.DataFrame) -> set[tuple[object, ...]]:
        return set(findings.select("span_id", "call_id", "rule", "verdict", "severity").iter_rows())

    harness = Harness(policy, build, merged_number=lambda events: events["episode_no"] // 2)
    numbers = {mutant: number for number, mutant in enumerate(generate_mutants(policy))}
    killed = [
        numbers[variant.mutant]
        for group in _by_target(list(numbers), "", None)
        for variant in harness.variants(group)
        if verdicts(variant.before) != verdicts(variant.after)
    ]
    return {
        "killed": pl.DataFrame({"number": killed}, schema={"number": pl.Int64}),
        "trace_mutants": judge_trace_mutants(policy, harness.events, harness.findings),
    }


def _by_target(mutants: Sequence[Mutant], stage: str, progress: Progress | None) -> Iterable[list[Mutant]]:
    done = 0
    for _, group in groupby(mutants, lambda mutant: mutant.name):
        if progress:
            progress(stage, done, len(mutants))
        yield (own := list(group))
        done += len(own)
    if progress:
        progress("", 0, 0)


def _probes(
    policy: Policy, mutants: Sequence[Mutant], killed: set[Mutant], known: Sequence[Case], progress: Progress | None
) -> list[Probe]:
    groups = _by_target([mutant for mutant in mutants if mutant not in killed], "Searching for probes", progress)
    return [probe for group in groups for probe in find_probes(policy, group, known)]
