"""`forbid_flow` demands that nothing in a call came out of certain earlier results."""

from collections.abc import Collection
from typing import Literal, Self

from pydantic import Field, model_validator

from tracepolicy.policy import phrases
from tracepolicy.policy.fields import KINDS_WITH_RESULTS, Kind
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.phrases import joined, with_article
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.validation import SettingsModel
from tracepolicy.policy.verbs.base import Verb
from tracepolicy.policy.verbs.destinations import Listed


class ForbidFlow(SettingsModel):
    """Whose results must not flow, and into which part of a call."""

    source: Selector = Field(alias="from", description="The calls whose results must not flow.")
    into: Literal["destinations", "args"] = "destinations"
    unless_from_user: bool = Field(True, description="A value that the user also gave is no flow.")
    unless_confirmed: bool = Field(False, description="A value that the agent showed and the user agreed to is fine.")
    unless_named: bool = Field(False, description="The one address on record of a person whom the user named is fine.")
    unless_listed: Listed | None = Field(None, description="Destinations that are fine wherever they came from.")

    @property
    def source_kinds(self) -> tuple[Kind, ...]:
        """The kinds of event that `from` selects. What the inventory says that a name returns holds for either kind."""
        return KINDS_WITH_RESULTS if self.source.returns and not self.source.event else self.source.kinds

    @model_validator(mode="after")
    def _excuses_apply(self) -> Self:
        for key in ("unless_listed", "unless_named"):
            if getattr(self, key) and self.into == "args":
                hint = "it is for `into: destinations`"
                raise Mistake("bad-value", f"`{key}` does nothing for `into: args`", hint, key=key)
        return self


class FlowVerb(Verb[ForbidFlow]):
    forbids = True
    can_judge = ("call",)
    default_kinds = ("call",)
    needs = ("messages",)
    reads = ("args", "destinations")
    reads_of_others = ("result", "text")
    looks_back = True
    reach = None
    looks_ahead = None
    grouping = None
    asks_a_person = False
    shows_content = True

    @property
    def demand(self) -> str:
        spec = self.settings
        gave = "the user gave or confirmed it" if spec.unless_confirmed else "the user gave it too"
        excuses = [gave, *["the user named its owner"] * spec.unless_named] if spec.unless_from_user else []
        excuses += ["it is listed"] * bool(spec.unless_listed)
        unless = f", unless {joined(excuses)}" if excuses else ""
        source = with_article(phrases.selector(spec.source))
        return f"must have no value in its {spec.into} that came from {source}{unless}"

    @property
    def other_kinds(self) -> Collection[Kind]:
        return (*self.settings.source_kinds, "message")

    @property
    def before_call(self) -> ForbidFlow:
        return self.settings

    def restricts(self, tool: Tool) -> bool:
        return bool(tool.destinations) or self.settings.into == "args"
