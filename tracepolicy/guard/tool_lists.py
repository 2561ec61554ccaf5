"""This module lists the tools that some policies' rules are about. A list may have too many, and never too few."""

from collections.abc import Iterable, Iterator, Sequence

from tracepolicy.guard.rules import is_enforced, rules_before
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.walk import parts
from tracepolicy.scan.guarded_tools import ToolNames
from tracepolicy.support.globs import is_glob

_ANY_CALL = Selector()


def selected_tools(policies: Sequence[Policy]) -> ToolNames:
    """Return the tools of which a rule could stop a call."""
    selectors = [(policy, rule.when) for policy in policies for rule in _before_calls(policy)]
    names = _names(selectors)
    free = (name for name in _plain_names(policies, names) if not any(rules_before(each, name) for each in policies))
    return ToolNames(names.exact, names.any_spelling, tuple(free))


def looked_back_at(policies: Sequence[Policy]) -> ToolNames:
    """Return the tools of which a call, if nobody knew of it, could let through a later call that breaks a rule."""
    selectors = [(policy, each) for policy in policies for each in _earlier(policy) if "call" in each.kinds]
    names = _names(selectors)
    free = (
        name
        for name in _plain_names(policies, names)
        if not any(each.may_take(name, policy.tool(name)) for policy, each in selectors)
    )
    return ToolNames(names.exact, names.any_spelling, tuple(free))


def _before_calls(policy: Policy) -> list[Rule]:
    rules = filter(is_enforced, policy.rules)
    return [rule for rule in rules if "call" in rule.declared.kinds and rule.declared.before_call is not None]


def _earlier(policy: Policy) -> Iterator[Selector]:
    rules = _before_calls(policy)
    for rule in rules:
        # A call that only excuses can be missed at no risk, unless it is the last one found that counts.
        excusing = [each for each in (rule.require_before, rule.when.unless_after) if each and not each.such_that]
        harmless = [rule.when, rule.limit and rule.limit.progress, *excusing]
        yield from (each for each in parts(rule, Selector) if not any(each is other for other in harmless))
        grouping = rule.declared.grouping
        if rule.sql or (grouping and grouping.unselected_kinds):
            yield _ANY_CALL
    for signal in policy.signals if rules else ():
        if signal.meaning in ("stop", "approval") and signal.when:  # an approval's signal gives denials too
            yield from parts(signal, Selector)


def _names(selectors: Iterable[tuple[Policy, Selector]]) -> ToolNames:
    globs: dict[str, set[str]] = {"exact": set(), "any": set()}
    for policy, selector in selectors:
        if selector.tool is not None:
            globs[selector.spelling].update(selector.tool)
        elif selector.takes_entry(Tool()):
            globs["exact"].add("*")
        else:
            for key, tool in policy.tools.items():
                if any(map(selector.takes_entry, tool.forms)):
                    globs[tool.spelling].add(key)
    return ToolNames(tuple(sorted(globs["exact"])), tuple(sorted(globs["any"])))


def _plain_names(policies: Sequence[Policy], among: ToolNames) -> list[str]:
    return sorted({key for policy in policies for key in policy.tools if not is_glob(key) and key in among})
