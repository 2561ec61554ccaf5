"""This module reads a rule back in plain English."""

from tracepolicy.policy.models import Rule
from tracepolicy.policy.phrases import joined, look_back, selector, where, with_article

__all__ = ["joined", "purpose", "read_back"]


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


def purpose(rule: Rule) -> str:
    """Return the rule's description on one line, or else the rule read back."""
    return " ".join((rule.description or read_back(rule)).split())
