"""This module works out which cases kill which mutants."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from tracepolicy.auditing.parts import PartitionTask, judge_part
from tracepolicy.authoring.case_runs import END_OF_TIME
from tracepolicy.authoring.case_spans import span_table, step_of
from tracepolicy.authoring.cases import Case
from tracepolicy.events import Events, Needs, build_events
from tracepolicy.mutation.harness import Harness, MutatedPolicy
from tracepolicy.mutation.mutants import Mutant
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.expressions import Expression, read_expression
from tracepolicy.triggers import would_fire

_CASE = "tracepolicy.case"


class KillMatrix:
    """A set of cases in one table of events, to try mutants on. No case sees another's events."""

    def __init__(self, policy: Policy, cases: Sequence[Case]) -> None:
        self.cases = cases
        self._rows = span_table({number: _marked(case, number) for number, case in enumerate(cases)}, policy.applies_to)
        if policy.episode:
            policy = policy.model_copy(update={"episode": _within_a_case(policy.episode)})
        self._harness = Harness(policy, self._build, lambda events: _case_numbers(events["span_id"]), _kept_apart)

    def _build(self, policy: Policy) -> Events:
        return replace(build_events(self._rows, policy), horizon=END_OF_TIME)

    def killers(self, mutants: Sequence[Mutant]) -> dict[Mutant, set[int]]:
        """Return, for each mutant, the numbers of the cases that hold under the policy but would fail under it."""
        return {variant.mutant: self._killers(variant) for variant in self._harness.variants(mutants)}

    def _killers(self, variant: MutatedPolicy) -> set[int]:
        before, after = (set(self._checked(findings)) for findings in (variant.before, variant.after))
        if numbers := {number for number, *_ in before ^ after}:
            return numbers
        mutant, whole = variant.mutant, self._harness.findings
        if mutant.section == "rules":
            whole = pl.concat([whole.filter(pl.col("rule") != mutant.target), variant.after])
        return {number for number, fired in self._fired.items() if fired != self._fire(variant.policy, whole, number)}

    def _checked(self, findings: pl.DataFrame) -> Iterator[tuple[int, str, str, str, str | None]]:
        """Yield the parts of each finding that its case checks."""
        for span_id, rule, verdict, severity in findings.select("span_id", "rule", "verdict", "severity").iter_rows():
            number, _ = step_of(span_id)
            if (case := self.cases[number]).is_judged_by(rule):
                yield number, span_id, rule, verdict, severity if rule in case.severity else None

    @cached_property
    def found(self) -> list[list[tuple[int, str, str]]]:
        """Return, for each case, the step, rule and verdict of each of the policy's findings."""
        found: list[list[tuple[int, str, str]]] = [[] for _ in self.cases]
        for number, span_id, rule, verdict, _ in sorted(self._checked(self._harness.findings)):
            found[number].append((step_of(span_id)[1], rule, verdict))
        return found

    def fired(self, number: int) -> list[str]:
        """Return the triggers that a case fires. The case must have `fires`."""
        return self._fired[number]

    @cached_property
    def _fired(self) -> dict[int, list[str]]:
        numbers = (number for number, case in enumerate(self.cases) if case.fires is not None)
        return {number: self._fire(self._harness.policy, self._harness.findings, number) for number in numbers}

    def _fire(self, policy: Policy, findings: pl.DataFrame, number: int) -> list[str]:
        events = self._harness.events.table
        own = pl.col("episode").is_in(events["episode"].filter(self._numbers == number).unique().implode())
        rules = [rule.id for rule in policy.rules if self.cases[number].is_judged_by(rule.id)]
        pages = would_fire(policy, findings.filter(own, pl.col("rule").is_in(rules)), self._episodes.filter(own))
        return sorted({page.trigger for page in pages})

    @cached_property
    def _numbers(self) -> pl.Series:
        return _case_numbers(self._harness.events.table["span_id"])

    @cached_property
    def _episodes(self) -> pl.DataFrame:
        return judge_part(PartitionTask(self._harness.policy, Needs()), self._harness.events, self._rows, []).episodes


def _case_numbers(span_ids: pl.Series) -> pl.Series:
    return pl.Series([step_of(span_id)[0] for span_id in span_ids], dtype=pl.Int32)


def _marked(case: Case, number: int) -> Case:
    context = case.context.model_copy(update={"resource": case.context.resource | {_CASE: f"{number} "}})
    return case.model_copy(update={"context": context})


def _within_a_case(key: Expression) -> Expression:
    return read_expression(f"resource['{_CASE}'] || cast(({key.text}\n) as text)", key.use, key.lists)


def _kept_apart(rule: Rule) -> Rule:
    """Make a limit across episodes count within each case, so that two cases about one user share no budget."""
    if not rule.limit or isinstance(rule.limit.per, str):
        return rule
    return rule.model_copy(update={"limit": rule.limit.model_copy(update={"per": _within_a_case(rule.limit.per)})})
