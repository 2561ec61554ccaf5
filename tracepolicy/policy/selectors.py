"""Selectors say which events a rule, a look back or a signal is about."""

from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema

from tracepolicy.policy.expressions import Expression, Use
from tracepolicy.policy.fields import (
    Condition,
    Duration,
    Effect,
    Entries,
    Kind,
    Outcome,
    PairCondition,
    Returns,
    Some,
    Spelling,
    expression,
    listed,
)
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.validation import SettingsModel
from tracepolicy.scan.tool_names import is_spelling_of
from tracepolicy.support.globs import matches

Ties = tuple[tuple[Expression, Expression], ...]  # the pairs of `same`: this event's value, then the other's


def _ties(value: Any, info: ValidationInfo) -> Ties:
    pairs = value.items() if isinstance(value, dict) else [(each, each) for each in listed(value)]
    return tuple((expression(own, Use("text"), info), expression(other, Use("text"), info)) for own, other in pairs)


Same = Annotated[Ties, PlainValidator(_ties), WithJsonSchema({"type": ["array", "object", "string"]})]


class Selector(SettingsModel):
    """A test of one event. Every key that is given must hold."""

    event: Some[Kind] | None = Field(None, description="The kinds of event. Default: call.")
    tool: Entries | None = Field(None, description="Tool names or globs.")
    spelling: Spelling = Field("exact", description="any: `tool` also matches another case, or behind a namespace.")
    effect: Some[Effect] | None = Field(None, description="The tool's effect in the inventory.")
    scope: Entries | None = Field(None, description="The tool's permission scope in the inventory.")
    returns: Some[Returns] | None = Field(None, description="What the inventory says of the tool's results.")
    outcome: Some[Outcome] | None = None
    where: Condition | None = Field(None, description="An expression, such as args.amount > 100.")

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.event or ("call",)

    @property
    def narrows_tools(self) -> bool:
        """Whether it picks out some tools, by their names or by what the inventory says of them."""
        return any(each is not None for each in (self.tool, self.effect, self.scope, self.returns))

    def is_match(self, glob: str, name: str) -> bool:
        """Tell whether one entry of `tool` matches a tool's name."""
        return is_spelling_of(glob, name) if self.spelling == "any" else matches(glob, name)

    def takes_name(self, name: str) -> bool:
        """Tell whether `tool` lets a tool of this name through."""
        return self.tool is None or any(self.is_match(glob, name) for glob in self.tool)

    def takes_entry(self, form: Tool) -> bool:
        """Tell whether `effect`, `scope` and `returns` let through a call that has this one of its tool's `forms`."""
        return (
            (self.effect is None or form.effect in self.effect)
            and (self.scope is None or form.scope in self.scope)
            and (self.returns is None or not set(self.returns).isdisjoint(form.returns))
        )

    def may_take(self, name: str, tool: Tool) -> bool:
        """Tell whether some call of a tool may be selected, going by its name and its entry in the inventory."""
        return self.takes_name(name) and any(map(self.takes_entry, tool.forms))


class Until(Selector):
    """The event that cancels what a look back found before it."""

    same: Same | None = Field(None, description="Ties both events to one thing. For calls, default: the look back's.")


class LookBack(Selector):
    """A search for an earlier event of the same episode."""

    same: Same = Field((), description="Ties both events to one thing: [args.id], or {this: other}.")
    within: Duration | None = Field(None, description="The event ended no longer ago than this.")
    until: Until | None = Field(None, description="An event that cancels what was found before it.")
    such_that: PairCondition | None = Field(None, description="What the last event found, `other`, must satisfy.")


class When(Selector):
    """The events that a rule or a signal is about, which may depend on earlier events."""

    after: LookBack | None = Field(None, description="Select the event only if this finds an earlier one.")
    unless_after: LookBack | None = Field(None, description="Select the event only if this finds no earlier one.")
