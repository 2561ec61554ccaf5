"""This module judges cases with the engine, and compares the findings with those that each case expects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tracepolicy.auditing.parts import PartitionTask, judge_part
from tracepolicy.authoring.case_spans import span_table, step_of
from tracepolicy.authoring.cases import Case
from tracepolicy.engine import judge
from tracepolicy.events import Needs, build_events
from tracepolicy.model.errors import Problem
from tracepolicy.policy import Policy, Rule
from tracepolicy.triggers import would_fire

# Nothing happens after a case's last step, so every deadline in it has passed.
END_OF_TIME = 2**63 - 1


@dataclass(frozen=True)
class Found:
    """A finding that one step of a case got."""

    step: int  # counted from 1
    rule: str
    verdict: str
    message: str
    span_id: str


@dataclass(frozen=True)
class Difference:
    """A step at which a rule's findings are not what the case expects."""

    step: int
    rule: str
    expected: str | None
    found: tuple[Found, ...]


@dataclass
class CaseResult:
    """The findings of one case, and anything else that keeps it from holding."""

    case: Case
    found: list[Found] = field(default_factory=list)
    failures: list[Problem] = field(default_factory=list)  # rules that could not be run
    unmet: list[str] = field(default_factory=list)  # how the case's `severity` or `fires` does not hold

    @property
    def differences(self) -> list[Difference]:
        """Return where findings and expectations differ. Each repeat of a step must get what it expects."""
        by_step: dict[tuple[int, str], list[Found]] = {}
        for number, step in enumerate(self.case.steps, 1):
            by_step |= {(number, rule): [] for rule in step.expect}
        for each in self.found:
            by_step.setdefault((each.step, each.rule), []).append(each)
        differences = []
        for (number, rule), found in sorted(by_step.items()):
            step = self.case.steps[number - 1]
            verdicts = Counter(verdict for verdict, _ in {(each.verdict, each.span_id) for each in found})
            if verdicts != {step.expect.get(rule): step.repeat}:
                differences.append(Difference(number, rule, step.expect.get(rule), tuple(found)))
        return differences

    @property
    def holds(self) -> bool:
        return not self.failures and not self.unmet and not self.differences


def run_cases(policy: Policy, cases: Sequence[Case]) -> list[CaseResult]:
    """Return a result for each case. No case sees another's events."""
    results = [CaseResult(case) for case in cases]
    if policy.trust:  # a case has no private key, so its approvals count as signed, and its evaluations count too
        policy = policy.model_copy(update={"trust": policy.trust.model_copy(update={"keys": (), "evaluators": ()})})
    for rules, numbers in _batches(policy, cases):
        narrowed = policy.model_copy(update={"rules": rules})
        events = build_events(span_table({number: cases[number] for number in numbers}, policy.applies_to), narrowed)
        judgement = judge(narrowed, replace(events, horizon=END_OF_TIME))
        findings = judgement.findings.select("span_id", "rule", "verdict", "message")
        for span_id, rule, verdict, message in findings.iter_rows():
            number, step = step_of(span_id)
            if cases[number].is_judged_by(rule):
                results[number].found.append(Found(step, rule, verdict, message, span_id))
        for number in numbers:
            results[number].failures += [
                problem for rule, problem in judgement.failures.items() if cases[number].is_judged_by(rule)
            ]
    for result in results:
        result.unmet += _unmet(policy, result)
    return results


def _unmet(policy: Policy, result: CaseResult) -> Iterator[str]:
    case, found = result.case, {each.rule for each in result.found}
    severities = {rule.id: rule.severity for rule in policy.rules if rule.id in found}
    for rule, expected in case.severity.items():
        if severities.get(rule) != expected:
            yield f"{rule}: expected severity {expected}, got {severities.get(rule, 'no finding')}"
    if case.fires is not None and (fired := _fired(policy, case)) != sorted(set(case.fires)):
        yield f"expected to fire {', '.join(case.fires) or 'no trigger'}, got {', '.join(fired) or 'none'}"


def _fired(policy: Policy, case: Case) -> list[str]:
    rows = span_table({0: case}, policy.applies_to)
    events = replace(build_events(rows, policy), horizon=END_OF_TIME)
    rules = [rule for rule in policy.rules if case.is_judged_by(rule.id)]
    judged = judge_part(PartitionTask(policy, Needs()), events, rows, rules)
    return sorted({page.trigger for page in would_fire(policy, judged.judgement.findings, judged.episodes)})


def _batches(policy: Policy, cases: Sequence[Case]) -> Iterator[tuple[tuple[Rule, ...], list[int]]]:
    """Group the cases into runs of the engine, each with the rules to run.

    A run has a fixed cost, so cases share one. A rule that would see across cases runs on each case alone.
    """

    def sees_across(rule: Rule) -> bool:
        grouping = rule.declared.grouping
        return policy.episode is not None or (grouping is not None and grouping.per != "trace")

    shared = tuple(rule for rule in policy.rules if not sees_across(rule))
    together = [number for number, case in enumerate(cases) if any(case.is_judged_by(rule.id) for rule in shared)]
    if together:
        yield shared, together
    for number, case in enumerate(cases):
        if alone := tuple(rule for rule in policy.rules if sees_across(rule) and case.is_judged_by(rule.id)):
            yield alone, [number]


def unfired_rules(policy: Policy, results: Sequence[CaseResult]) -> list[str]:
    """Return the policy's own rules that no passing case breaks. An included pack has cases of its own."""
    fired = {(each.rule, each.verdict) for result in results if result.holds for each in result.found}
    return [rule.id for rule in policy.own_rules if (rule.id, rule.report_as) not in fired]
