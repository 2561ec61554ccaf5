"""This module tells which evaluations a rule's verdicts turn on."""

from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.models import Rule
from tracepolicy.policy.selectors import LookBack, Selector
from tracepolicy.policy.walk import parts
from tracepolicy.support.identity_cache import identity_cache

Reading = tuple[str, str]  # an evaluation's name, and the part of it that is read


def _readings(expression: Expression, *prefix: str) -> set[Reading]:
    return {(path[-2], path[-1]) for path in expression.fields if path[:-2] == (*prefix, "evaluations")}


@identity_cache
def readings(rule: Rule) -> tuple[frozenset[Reading], frozenset[Reading]]:
    """Return what the rule reads of the event that it judges, and of other events. No verdict turns on its message."""
    judging = rule.model_copy(update={"message": None})
    expressions = [each for each in parts(judging, Expression) if "evaluations" in each.names]
    searches = [each for each in parts(judging, Selector) if each is not rule.when] if expressions else []
    of_others = {id(each.where) for each in searches}
    of_others |= {id(other) for each in searches if isinstance(each, LookBack) for _, other in each.same}
    own: set[Reading] = set()
    others: set[Reading] = set()
    for each in expressions:
        (others if id(each) in of_others else own).update(_readings(each))
        others.update(_readings(each, "other"))
    return frozenset(own), frozenset(others)


def evaluations_read(rule: Rule) -> frozenset[str]:
    """Return the names of the evaluations that the rule's verdicts turn on."""
    return frozenset(name for each in readings(rule) for name, _ in each)


def rests_on_evaluation(rule: Rule) -> bool:
    """Tell whether the rule's verdicts turn on an evaluation. Its findings may page, and never roll a release back."""
    return any(readings(rule))


def reads_status(rule: Rule) -> bool:
    """Tell whether the rule asks if there is an answer, so that a verdict may change merely because one comes."""
    return any(part == "status" for each in readings(rule) for _, part in each)
