"""This module works out which rules can be judged before a call runs, and how much history they need."""

from dataclasses import dataclass

from tracepolicy.engine.evaluation import may_select
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.evaluations import reads_status
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import LookBack, Until
from tracepolicy.policy.walk import parts


@dataclass(frozen=True)
class Reach:
    """The other episodes that a decision has to see."""

    window: int | None  # those active this recently; None is all
    per: str | None  # only those of the same `user` or `tenant`; None is anyone's


def is_enforced(rule: Rule) -> bool:
    """Return whether a breach of the rule stops a call."""
    return rule.mode == "enforce" and rule.report_as == "violation"


def rules_before(policy: Policy, tool: str) -> tuple[Rule, ...]:
    """Return the rules that could make a call of this tool a violation, less whatever only its result can settle."""
    known = policy.tool(tool)
    selecting = (rule for rule in policy.rules if is_enforced(rule) and may_select(rule, "call", tool, known))
    # Before a call runs it has no answer yet, so what a rule makes of that says nothing of the call.
    selecting = (rule for rule in selecting if not reads_status(rule))
    return tuple(early for rule in selecting if (early := _before_it_runs(rule, known.returns)))


def _before_it_runs(rule: Rule, returns: tuple[str, ...]) -> Rule | None:
    when = rule.when
    if "ok" not in (when.outcome or ["ok"]) or (when.returns and not {*returns} & {*when.returns}):
        return None
    settings = rule.declared.before_call
    return None if settings is None else rule.model_copy(update={rule.verb: settings})


def reads_own_result(rule: Rule) -> bool:
    """Return whether the rule reads the result of the call that it judges.

    Such a rule is unverifiable for every call that has not run, which is no reason to stop one.
    """
    own: list[Expression | None] = [rule.when.where, *(each.where for each in rule.exceptions)]
    own += [mine for spec in parts(rule, LookBack) for mine, _ in spec.same]
    own += [mine for spec in parts(rule, Until) for mine, _ in spec.same or ()]
    pairs = (spec.such_that for spec in parts(rule, LookBack) if spec.such_that)
    return (
        "result" in rule.declared.reads
        or any(each and "result" in each.names for each in own)
        or any(field[0] == "result" for each in pairs for field in each.fields)
    )


def counts_a_run(rule: Rule) -> bool:
    """Return whether the rule limits retries or repeats."""
    return rule.limit is not None and rule.limit.compares_arguments


def reads_history(rule: Rule) -> bool:
    """Return whether the rule's verdict on a call depends on any other event."""
    return bool(rule.declared.other_kinds or rule.when.after or rule.when.unless_after)


def reads_episode(rule: Rule) -> bool:
    """Return whether the rule needs the earlier events of a call's episode, for a caller that keeps its groups."""
    if rule.declared.grouping is None:
        return reads_history(rule)
    return bool(rule.when.after or rule.when.unless_after)


def reach_of(policy: Policy, rules: tuple[Rule, ...]) -> Reach | None:
    """Return the other episodes that these rules need, or None if the call's own is enough."""
    if policy.episode is not None and any(map(reads_history, rules)):
        return Reach(None, None)
    groupings = [each for rule in rules if (each := rule.declared.grouping) and each.per != "trace"]
    if not groupings:
        return None
    windows, groups = [each.reach or 0 for each in groupings], {str(each.per).lower() for each in groupings}
    return Reach(max(windows) if all(windows) else None, groups.pop() if groups in ({"user"}, {"tenant"}) else None)
