"""`forbid` and `require` test an expression on the event itself."""

from collections.abc import Collection

from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.fields import KINDS
from tracepolicy.policy.phrases import CONDITION
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.verbs.base import Verb


class _ConditionVerb(Verb[Expression]):
    can_judge = KINDS
    default_kinds = ("call",)
    needs = ()
    other_kinds = ()
    reads_of_others = ()
    looks_back = False
    reach = 0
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
        if is_always_true(self.settings):
            return "is forbidden"
        return f"is forbidden if {self.settings.quoted_or(f'it meets {CONDITION}')}"

    def restricts(self, tool: Tool) -> bool:
        return self.when.narrows_tools or is_always_true(self.settings)


class RequireVerb(_ConditionVerb):
    forbids = False

    @property
    def demand(self) -> str:
        return f"must have {self.settings}" if self.settings.is_quoted else f"must meet {CONDITION}"

    def restricts(self, tool: Tool) -> bool:
        return self.when.narrows_tools


def is_always_true(condition: Expression) -> bool:
    return condition.text.lower() == "true"
