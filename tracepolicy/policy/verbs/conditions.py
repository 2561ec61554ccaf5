"""`forbid` and `require` test an expression on the event itself."""

from collections.abc import Collection

from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.fields import KINDS
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.verbs.base import Verb


class _ConditionVerb(Verb[Expression]):
    can_judge = KINDS
    default_kinds = ("call",)
    needs = ()
    other_kinds = ()
    reads_of_others = ()
    looks_back = False
    looks_ahead = None
    grouping = None
    asks_a_person = False
    shows_content = True

    @property
    def reads(self) -> Collection[str]:
        return self.settings.names

    @property
    def before_call(self) -> Expression:
        return self.settings


class ForbidVerb(_ConditionVerb):
    forbids = True

    @property
    def demand(self) -> str:
        return "is forbidden" if is_always_true(self.settings) else f"is forbidden if {self.settings}"

    def restricts(self, tool: Tool) -> bool:
        return self.when.narrows_tools or is_always_true(self.settings)


class RequireVerb(_ConditionVerb):
    forbids = False

    @property
    def demand(self) -> str:
        return f"must have {self.settings}"

    def restricts(self, tool: Tool) -> bool:
        return self.when.narrows_tools


def is_always_true(condition: Expression) -> bool:
    return condition.text.lower() == "true"
