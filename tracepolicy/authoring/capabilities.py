"""This module works out what a policy lets each tool do, from the policy alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tracepolicy.guard.rules import is_enforced
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.selectors import Selector
from tracepolicy.support.globs import is_glob, matches

ANY_OTHER_TOOL = "(any other tool)"


@dataclass(frozen=True)
class Capability:
    """Whether one tool runs freely, needs approval or is prohibited."""

    tool: str
    status: Literal["automatic", "needs approval", "prohibited"]
    # The enforced rules that restrict this tool in particular.
    guards: tuple[Rule, ...]


def may_select(selector: Selector, name: str, policy: Policy) -> bool:
    """Return whether, by the inventory, the selector may select a call to this tool."""
    is_named = selector.takes_name(name) or any(matches(name, glob) for glob in selector.tool or ())
    return is_named and any(map(selector.takes_entry, policy.tool(name).forms))


def capabilities(policy: Policy, seen: Iterable[str] = ()) -> list[Capability]:
    """Return one for each entry of the inventory, each tool that rules name or traces show, and then any other tool."""
    named = {name for rule in policy.own_rules for name in rule.when.tool or ()}
    named |= {name for rule in policy.rules if rule.condition for name in rule.when.tool or () if not is_glob(name)}
    return [_capability(policy, name) for name in (*sorted({*policy.tools, *named, *seen}), ANY_OTHER_TOOL)]


def _capability(policy: Policy, name: str) -> Capability:
    guards = tuple(rule for rule in policy.rules if _guards(rule, name, policy))
    always = [rule for rule in guards if _always_applies(rule, name, policy)]
    if any(rule.prohibits for rule in always):
        return Capability(name, "prohibited", guards)
    needs_approval = any(rule.declared.asks_a_person for rule in always)
    return Capability(name, "needs approval" if needs_approval else "automatic", guards)


def _always_applies(rule: Rule, name: str, policy: Policy) -> bool:
    when = rule.when
    takes_all = when.takes_name(name) and all(map(when.takes_entry, policy.tool(name).forms))
    may_run = when.outcome is None or {"ok", "failed"} <= set(when.outcome)
    has_exceptions = rule.exceptions or (rule.require_approval and rule.require_approval.unless_listed)
    return takes_all and may_run and not (when.where or when.after or when.unless_after or has_exceptions)


def _guards(rule: Rule, name: str, policy: Policy) -> bool:
    when, tool = rule.when, policy.tool(name)
    if not is_enforced(rule) or "call" not in rule.kinds or not may_select(when, name, policy):
        return False
    return any(rule.declared.restricts(form) for form in tool.forms if when.takes_entry(form))
