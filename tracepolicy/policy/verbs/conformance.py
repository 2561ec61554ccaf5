"""`require_conformance` demands that a call fits its tool's schema, or is the one that the model proposed."""

from collections.abc import Collection
from typing import Self

from pydantic import Field, model_validator

from tracepolicy.policy.fields import Kind
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.phrases import joined
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.validation import Model
from tracepolicy.policy.verbs.base import Verb


class RequireConformance(Model):
    """What a call is compared with."""

    fits_schema: bool = Field(False, alias="schema", description="The arguments fit the tool's schema.")
    proposal: bool = Field(False, description="The call that ran is the one that the model proposed.")

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not self.fits_schema and not self.proposal:
            raise Mistake("missing-key", "nothing is checked", "add `schema: true` or `proposal: true`")
        return self


class ConformanceVerb(Verb[RequireConformance]):
    forbids = False
    can_judge = ("call",)
    default_kinds = ("call",)
    looks_back = False
    looks_ahead = None
    grouping = None
    asks_a_person = False
    shows_content = True

    @property
    def demand(self) -> str:
        demands = ["fit its tool's schema"] * self.settings.fits_schema
        demands += ["be the call that the model proposed"] * self.settings.proposal
        return f"must {joined(demands, 'and')}"

    @property
    def needs(self) -> Collection[str]:
        return ("proposals",) if self.settings.proposal else ()

    @property
    def reads(self) -> Collection[str]:
        return ("args", "call_id", "schema") if self.settings.fits_schema else ("args", "call_id")

    @property
    def other_kinds(self) -> Collection[Kind]:
        return ("model", "call") if self.settings.proposal else ()

    @property
    def reach(self) -> int | None:
        return None if self.settings.proposal else 0

    @property
    def reads_of_others(self) -> Collection[str]:
        return ("proposals",) if self.settings.proposal else ()

    @property
    def before_call(self) -> RequireConformance:
        return self.settings

    def restricts(self, tool: Tool) -> bool:
        return False
