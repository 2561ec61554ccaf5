"""This module defines a mutant, which is a policy with one fault in it, and the kinds of fault."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tracepolicy.model.errors import Place
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.triggers import Trigger
from tracepolicy.policy.validation import LoadContext

KINDS = {
    "dropped-rule": "a rule is gone",
    "dropped-signal": "a signal is gone",
    "dropped-check": "a rule no longer looks for one of the things that it names",
    "narrowed-selector": "a rule catches fewer events",
    "overreach": "a rule catches events that it should leave alone",
    "subject-widening": "more people or events can satisfy a rule, or be excused from it",
    "approval-bypass": "a call passes on a decision that is not its own approval",
    "unbound-arguments": "an approval no longer binds the call's arguments",
    "unbound-episode": "an approval or a check counts in another episode",
    "fewer-approvers": "one approver fewer is enough",
    "extra-field": "an argument that nobody approved or declared is let through",
    "temporal-deletion": "a condition on time or order is gone",
    "reset-omission": "what should start afresh goes on",
    "fail-open": "what cannot be checked passes",
    "boundary": "a limit or a comparison is off by one",
    "flipped-comparison": "a comparison says the opposite",
    "widened-allowlist": "more destinations are allowed",
    "lowered-severity": "a finding counts for less",
    "weakened-trigger": "a trigger fires later, or never",
}

Section = Literal["rules", "triggers", "signals"]
# No edit to a rule can express these faults, so they are made in the engine's input or output.
EngineFault = Literal["", "merge_episodes", "hide_unverifiable", "hide_extra_fields", "open_schemas"]


@dataclass(frozen=True)
class Mutant:
    """One fault in one rule, trigger or signal of a policy."""

    kind: str  # a key of KINDS
    section: Section
    target: str  # the id of a rule or a trigger, or a signal's number from 1
    change: str
    place: Place
    replacement: dict[str, Any] | None = field(compare=False)  # the target's YAML with the fault; None drops it
    engine_fault: EngineFault = ""

    @property
    def name(self) -> str:
        return f"{self.section.removesuffix('s')} {self.target}"

    def applied_to(self, policy: Policy) -> Policy:
        """Return the policy with this fault. Raise `pydantic.ValidationError` if the result is not valid."""
        parts = list(getattr(policy, self.section))
        at = int(self.target) - 1 if self.section == "signals" else [part.id for part in parts].index(self.target)
        if self.replacement is None:
            del parts[at]
        else:
            context = LoadContext()
            context.lists = {name: list(items) for name, items in policy.lists.items()}
            model = Rule if self.section == "rules" else Trigger
            parts[at] = model.model_validate(self.replacement, context=context)
        changes: dict[str, Any] = {self.section: tuple(parts)}
        if self.engine_fault == "open_schemas":
            changes["tools"] = {
                name: tool.model_copy(update={"args_schema": tool.args_schema and _opened(tool.args_schema)})
                for name, tool in policy.tools.items()
            }
        return policy.model_copy(update=changes)


def _opened(schema: dict[str, Any]) -> dict[str, Any]:
    return schema | {"additionalProperties": True}
