"""This module works out a digest of all that decides a finding, so that the store can tell when that has changed.

It has two words. The first is of the rule, less its name and whatever only presents or routes its findings. The second
is of the version of tracepolicy, and of the rest of the policy as far as it can bear on the rule.
"""

from collections.abc import Collection
from functools import cache

from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.evaluations import evaluations_read
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.walk import parts
from tracepolicy.support.globs import is_glob

_DECIDE_NOTHING = ("id", "severity", "description", "message", "runbook", "tags", "mode")
# `owasp` is set to its default, which no digest includes, so that the digests already in a store stay valid.
_BLANKS = dict.fromkeys(_DECIDE_NOTHING) | {"owasp": ()}


class RuleDigests:
    """The digests of one policy's rules under one version of tracepolicy. `policy` is that of the whole policy."""

    def __init__(self, policy: Policy, version: str) -> None:
        self._version, self.name = version, policy.name
        self.policy, self.rules, self._policy = digest_of(policy), {rule.id: rule for rule in policy.rules}, policy
        self._own = {rule.id: digest_of(rule.model_copy(update=_BLANKS)) for rule in policy.rules}
        self._context = cache(self._context_of)
        self._with_entry = cache(self._with_entry_of)

    def of(self, rule: str, tool: str | None) -> str | None:
        """Return the digest for a rule's finding on an event of this tool, or None if there is no such rule."""
        return self._with_entry(rule, self._policy.tool_key(tool or "")) if rule in self.rules else None

    def successors(self, rule: str, digest: str | None) -> list[str]:
        """Return the ids that a stored finding's rule goes by: its own, or those of rules that demand the same."""
        alike = [name for name, own in self._own.items() if digest and digest.startswith(own)]
        return [rule] if rule in alike or (rule in self.rules and not alike) else alike

    def _with_entry_of(self, rule: str, key: str | None) -> str:
        entry = None if key is None else _undescribed(self._policy.tools[key])
        return f"{self._own[rule]} {digest_of(self._context(rule), entry)}"

    def _context_of(self, name: str) -> str:
        policy, rule = self._policy, self.rules[name]
        verb, others = rule.declared, _other_tools(rule, policy)
        if others is None:
            entries = {key: _undescribed(tool) for key, tool in policy.tools.items()}
        else:
            entries = {tool: _undescribed(policy.tool(tool)) for tool in others}
        reads_commands = others is None or "destinations" in verb.reads or any(parts(rule, Expression))
        return digest_of(
            *(self._version, policy.episode, policy.clock_skew, policy.signals, policy.trust, entries),
            policy.programs if reads_commands else None,
            policy.prices if rule.limit else None,
            *filter(None, [policy.applies_to]),
            *(each.validity for each in policy.questions if each.id in evaluations_read(rule)),
        )


def _other_tools(rule: Rule, policy: Policy) -> Collection[str] | None:
    """Return the tools whose entries can bear on a finding besides its own tool's. None stands for all."""
    verb = rule.declared
    if "result" in verb.reads_of_others:
        return None
    # The calls that compete for an approval are of one tool.
    compares_subjects = (
        "call" in verb.other_kinds and not verb.asks_a_person and not isinstance(verb.settings, Selector)
    )
    selectors = [each for each in parts((rule, policy.signals), Selector) if each is not rule.when or compares_subjects]
    names: set[str] = set()
    for selector in (each for each in selectors if "call" in each.kinds):
        if selector.tool is None or selector.spelling == "any" or any(map(is_glob, selector.tool)):
            return None
        names.update(selector.tool)
    return names


def _undescribed(tool: Tool) -> Tool:
    return tool.model_copy(update={"description": None})
