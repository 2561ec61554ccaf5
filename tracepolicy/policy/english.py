"""This module reads a rule back in plain English."""

from tracepolicy.policy.applies_to import AppliesTo
from tracepolicy.policy.models import Rule
from tracepolicy.policy.phrases import joined, look_back, selector, where, with_article
from tracepolicy.policy.triggers import Trigger
from tracepolicy.support.globs import is_glob

__all__ = ["joined", "purpose", "read_back", "scope_of_policy", "scope_of_trigger"]


def read_back(rule: Rule) -> str:
    """Return a sentence or a few that say what a rule demands."""
    subject = "event" if len(rule.kinds) > 3 else selector(rule.when, rule.kinds)
    if rule.when.after:
        subject += f" that comes after {with_article(look_back(rule.when.after))}"
    if rule.when.unless_after:
        subject += f", unless it comes after {with_article(look_back(rule.when.unless_after))},"
    sentences = [f"Each {subject} {rule.declared.demand}."]
    for each in rule.exceptions:
        sentences.append(
            f"Except {where(each.where)}{f', until {each.expires}' if each.expires else ''}: {each.reason}."
        )
    if rule.report_as == "near_miss":
        sentences.append("Reported as a near miss.")
    if rule.mode == "shadow":
        sentences.append("In shadow: it never fails a run.")
    return " ".join(sentences)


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
