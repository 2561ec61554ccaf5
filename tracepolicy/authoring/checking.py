"""This module finds likely mistakes in a policy that loads: rules that do nothing, and risky tools with no rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.sets import audit_policies
from tracepolicy.auditing.traces import Traces
from tracepolicy.authoring.capabilities import ANY_OTHER_TOOL, Capability, capabilities
from tracepolicy.authoring.draft import REVIEW_MARK
from tracepolicy.authoring.guesses import guess_effect
from tracepolicy.authoring.origins import may_overlap
from tracepolicy.model.errors import Diagnostic, PolicyError, Problem, nearest
from tracepolicy.model.statuses import exit_status
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, Rule, english, load_enforceable, load_policy
from tracepolicy.policy.disagreements import in_words
from tracepolicy.policy.documents import read_text
from tracepolicy.policy.evaluations import evaluations_read
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.sets import is_a_set, load_each
from tracepolicy.policy.walk import parts
from tracepolicy.triggers.reach import unreachable


@dataclass(frozen=True)
class Checkup:
    """The result of `tracepolicy check`."""

    policy: Policy
    capabilities: list[Capability]
    warnings: list[str]
    audit: Audit | None  # these three only with traces
    calls: dict[str, int]  # by tool
    selected: dict[str, int]  # by rule, the events that it selects or may select

    @property
    def idle_rules(self) -> list[Rule]:
        """The rules that select no event in the traces."""
        return [rule for rule in self.policy.rules if self.selected.get(rule.id) == 0]

    @property
    def unguarded(self) -> list[str]:
        """The tools that may change something, and that no enforced rule restricts."""

        def is_risky(name: str) -> bool:
            effects = self.policy.tool(name).effects
            return any((guess_effect(name) if effect == "unknown" else effect) != "read" for effect in effects)

        bare = [each.tool for each in self.capabilities if not each.guards and each.tool != ANY_OTHER_TOOL]
        return [name for name in bare if is_risky(name) and (self.audit is None or name in self.calls)]

    @property
    def doubts(self) -> int:
        """The number of things to look at.

        An idle prohibition is not counted, nor an idle rule of a pack, which is written for many agents.
        """
        idle = [rule for rule in self.idle_rules if rule in self.policy.own_rules and not rule.prohibits]
        if self.audit is None:
            return len(self.warnings) + len(idle)
        about_the_policy = [each for each in self.warnings if each not in self.audit.notes]
        return len(about_the_policy) + len(idle) + len(self.unguarded)


@dataclass(frozen=True)
class Checkups:
    """The result of `tracepolicy check` on one policy or several."""

    parts: Sequence[Checkup]
    mistakes: Sequence[Diagnostic]  # in the files that did not load
    audit: Audit | None  # by all the policies

    @property
    def is_of_one(self) -> bool:
        return len(self.parts) == 1 and not self.mistakes

    @property
    def warnings(self) -> list[str]:
        """The warnings that are no one policy's."""
        return [*self.audit.uncovered_warnings, *self.audit.notes] if self.audit and len(self.parts) > 1 else []

    @property
    def errors(self) -> list[Problem]:
        mistakes = [Problem(str(each.place), f"{each.message}; {each.hint}") for each in sorted(set(self.mistakes))]
        return [*mistakes, *(self.audit.errors if self.audit else ())]

    @property
    def doubts(self) -> int:
        uncovered = len(self.audit.uncovered) if self.audit and len(self.parts) > 1 else 0
        return uncovered + sum(each.doubts for each in self.parts)

    def exit_status(self, *, strict: bool) -> int:
        return exit_status(
            failed=strict and self.doubts and not self.mistakes,
            damaged=self.errors,
            unverified=self.audit and not self.audit.summary.calls,
        )


def check_policies(references: Sequence[str], traces: Traces | None, today: date) -> Checkups:
    """Check the policies, and with traces also how they apply to them. Raises `PolicyError` if none loads."""
    # Among several, a file with no rules is a mistake, as it is to `serve` and `audit`.
    policies, mistakes = load_each(references, load_enforceable if is_a_set(references) else load_policy)
    if not policies:
        raise PolicyError(mistakes)
    if traces is None:
        return Checkups([_without_traces(each, today) for each in policies], mistakes, None)
    audit = audit_policies(traces, policies, extract=_counts)
    return Checkups([_with_traces(each, today) for each in audit.members], mistakes, audit)


def _without_traces(policy: Policy, today: date) -> Checkup:
    warnings = [*map(in_words, policy.source.warnings), *_warnings(policy, today)]
    return Checkup(policy, capabilities(policy), warnings, None, {}, {})


def _with_traces(audit: Audit, today: date) -> Checkup:
    policy, calls = audit.policy, dict(audit.extracted["calls"].group_by("name").sum().iter_rows())
    selected = dict(audit.account.rules["rule", "selected"].iter_rows())
    gaps = audit.gaps[:1] if policy.applies_to and not audit.summary.calls else []
    gaps += [each for each in audit.account.gaps if each not in gaps]
    # A sample is thinner than the traffic.
    thin = [] if audit.scope.sample else unreachable(policy, audit.episodes)
    warnings = [*_warnings(policy, today), *map(str, (*gaps, *thin)), *audit.warnings]
    return Checkup(policy, capabilities(policy, calls), warnings, audit, calls, selected)


def _counts(part: Part) -> dict[str, pl.DataFrame]:
    return {"calls": part.events.filter(kind="call").group_by(name="tool").len().drop_nulls()}


def _warnings(policy: Policy, today: date) -> Iterator[str]:
    source = policy.source
    if not policy.rules:
        yield "the policy has no rules, so it checks nothing"
    elif all(rule.mode == "shadow" for rule in policy.rules):
        yield "every rule is in shadow, so no run can fail"
    if source.path and (marks := read_text(source.path, source.name).count(REVIEW_MARK)):
        yield f"{counted(marks, 'guess is', 'guesses are')} still marked REVIEW"
    for name in sorted(source.unused_lists):
        yield f"no rule reads the list `{name}`"
    needing: dict[str, list[str]] = {}
    for rule in policy.rules:
        for lack in dict.fromkeys(lack for each in parts(rule, Selector) for lack in _lacks(each, policy)):
            needing.setdefault(lack, []).append(rule.id)
        asked = [question.id for question in policy.questions]
        for name in sorted(evaluations_read(rule).difference(asked)):
            if close := nearest(name, asked):
                yield f"rule {rule.id} reads the evaluation `{name}`, which is no question; did you mean `{close}`?"
        for each in rule.exceptions:
            if each.expires and each.expires < today:
                yield f"rule {rule.id}: the exception for `{each.where}` expired on {each.expires}"
    for question in policy.questions:
        for lack in dict.fromkeys(lack for each in parts(question, Selector) for lack in _lacks(each, policy)):
            needing.setdefault(lack, []).append(f"the question {question.id}")
    for trigger in policy.triggers:
        if not trigger.when.drift and not trigger.when.rule_ids(policy.rules):
            yield f"the trigger {trigger.id} can never fire, since it selects no enforced rule"
        for key in ("service", "environment") if policy.applies_to else ():
            for name in getattr(trigger.when, key) or ():
                if not may_overlap(name, covered := getattr(policy.applies_to, key)):
                    close = nearest(name, covered)
                    hint = f"did you mean `{close}`?" if close else f"the policy applies to {policy.applies_to}"
                    what = f"the trigger {trigger.id} selects the {key} `{name}`"
                    yield f"{what}, which the policy does not cover; {hint}"
    for lack, ids in needing.items():
        yield f"no tool in the inventory has `{lack}`, which matters to {english.joined(ids, 'and')}"


def _lacks(selector: Selector, policy: Policy) -> Iterator[str]:
    """Yield each effect, scope or `returns` that the selector asks for and no tool in the inventory has."""
    tools = [form for tool in policy.tools.values() for form in tool.forms]
    present: dict[str, set[str | None]] = {
        "effect": {"unknown", *(tool.effect for tool in tools)},
        "scope": {tool.scope for tool in tools},
        "returns": {kind for tool in tools for kind in tool.returns},
    }
    for key, values in present.items():
        if (wanted := getattr(selector, key)) and not values & set(wanted):
            yield f"{key}: {english.joined(wanted)}"
