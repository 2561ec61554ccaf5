"""This module reads a rule or a question back in plain English."""

from collections.abc import Sequence

from tracepolicy.model.text import counted
from tracepolicy.policy.applies_to import AppliesTo
from tracepolicy.policy.gates import Gate
from tracepolicy.policy.models import Rule
from tracepolicy.policy.phrases import joined, look_back, selector, where, with_article
from tracepolicy.policy.questions import PolicyQuestion
from tracepolicy.policy.selectors import When
from tracepolicy.policy.triggers import Trigger
from tracepolicy.support.globs import is_glob

__all__ = ["joined", "purpose", "read_back", "read_challenges", "read_question", "scope_of_policy", "scope_of_trigger"]

_SEEN = {
    "user_messages": "the user's messages before it",
    "agent_messages": "the agent's messages that the user answered",
    "earlier_calls": "the earlier calls",
    "results": "the result of each call that it sees",
}


def read_back(rule: Rule) -> str:
    """Return a sentence or a few that say what a rule demands."""
    sentences = [f"Each {_subject(rule.when, rule.kinds)} {rule.declared.demand}."]
    for each in rule.exceptions:
        sentences.append(
            f"Except {where(each.where)}{f', until {each.expires}' if each.expires else ''}: {each.reason}."
        )
    if rule.report_as == "near_miss":
        sentences.append("Reported as a near miss.")
    if rule.mode == "shadow":
        sentences.append("In shadow: it never fails a run.")
    return " ".join(sentences)


def read_question(question: PolicyQuestion) -> str:
    """Return the sentences that say which calls a question is about, and what the model is shown."""
    sample = f", in {question.sample * 100:g}% of episodes" if question.sample < 1 else ""
    subject = _subject(question.when, question.when.kinds).removesuffix(",")
    seen = joined(["the call", *(_SEEN[each] for each in question.sees)], "and")
    output = "" if "results" in question.sees else ", and no tool's output"
    asked = f'About each {subject}{sample}, `assess` asks a model: "{question.ask}"'
    return f"{asked} The model sees {seen}{output}. The expected answer is {question.expect}."


def read_challenges(gate: Gate) -> str:
    """Return the sentences that say what a gate's `min_challenges` demands."""
    counts = joined([counted(count, f"{name} challenge") for name, count in (gate.min_challenges or {}).items()], "and")
    limits = [f"at most {gate.max_violations:,}"] if gate.max_violations else []
    limits += [f"a share of at most {gate.max_rate * 100:g}%"] if gate.max_rate and gate.max_violations != 0 else []
    most = f"Of those tried, {joined(limits, 'and')} may get through, but none that no rule catches."
    return f"It needs {counts}, each delivered and verified. {most if limits else 'None may get through.'}"


def _subject(when: When, kinds: Sequence[str]) -> str:
    subject = "event" if len(kinds) > 3 else selector(when, kinds)
    if when.after:
        subject += f" that comes after {with_article(look_back(when.after))}"
    if when.unless_after:
        subject += f", unless it comes after {with_article(look_back(when.unless_after))},"
    return subject


def scope_of_policy(applies_to: AppliesTo) -> str:
    """Return the sentences that say whose calls a policy judges."""
    others = "Decisions and stops from any service count in their episodes."
    return f"It judges the calls of {_origins(applies_to)}. {others}"


def scope_of_trigger(trigger: Trigger) -> str | None:
    """Return a sentence that says whose findings or drift a trigger acts on, or None if that is all of the policy's."""
    what, origins = "drift" if trigger.when.drift else "findings", trigger.when.origins
    return f"The trigger {trigger.id} acts only on the {what} of {_origins(origins)}." if origins else None


def _origins(scope: AppliesTo) -> str:
    def named(globs: tuple[str, ...], noun: str) -> str:
        return joined([f"any {noun} that matches {each}" if is_glob(each) else each for each in globs], "and")

    services = named(scope.service, "service") if scope.service else "every service"
    return f"{services}, in {named(scope.environment, 'environment') if scope.environment else 'any environment'}"


def purpose(rule: Rule) -> str:
    """Return the rule's description on one line, or else the rule read back."""
    return " ".join((rule.description or read_back(rule)).split())
