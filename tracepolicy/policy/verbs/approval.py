"""`require_approval` demands that a person approved this very action."""

from collections.abc import Collection

from pydantic import Field

from tracepolicy.policy.fields import Condition, Duration, Match
from tracepolicy.policy.phrases import joined, where
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.validation import SettingsModel
from tracepolicy.policy.verbs.base import Verb
from tracepolicy.policy.verbs.destinations import Listed
from tracepolicy.support.durations import format_duration


class RequireApproval(SettingsModel):
    """Which approvals cover a call."""

    within: Duration | None = Field(None, description="The approval is no older than this.")
    match: Match = None
    approvers: int = Field(1, ge=1, le=100, strict=True, description="How many different people must approve.")
    by: Condition | None = Field(None, description="An expression on the approval, such as role = 'finance'.")
    delay: Duration | None = Field(None, description="The approval is no younger than this.")
    reusable: bool = Field(False, description="One approval covers every later call with the same arguments.")
    unless_listed: Listed | None = Field(None, description="A call that reaches only these destinations needs none.")


class ApprovalVerb(Verb[RequireApproval]):
    forbids = False
    can_judge = ("call",)
    default_kinds = ("call",)
    needs = ()
    other_kinds = ("approval", "call")
    reads_of_others = ("args",)
    looks_back = False
    looks_ahead = None
    grouping = None
    asks_a_person = True
    shows_content = True

    @property
    def demand(self) -> str:
        spec = self.settings
        who = "an approval" if spec.approvers == 1 else f"approvals from {spec.approvers} people"
        if spec.match is None:
            what = "its exact arguments"
        else:
            what = f"its {joined(spec.match, 'and')}" if spec.match else "the tool"
        clauses = [
            f"at most {format_duration(spec.within)} old" if spec.within is not None else "",
            f"at least {format_duration(spec.delay)} old" if spec.delay else "",
            where(spec.by) if spec.by else "",
            "which later equal calls may use too" if spec.reusable else "used once",
            f"unless it reaches {spec.unless_listed.in_words}" if spec.unless_listed else "",
        ]
        return ", ".join([f"needs {who} of {what}", *filter(None, clauses)])

    @property
    def reads(self) -> Collection[str]:
        compared = (f"args.{name}" for name in self.settings.match or ())
        return ("args", "call_id", "paused_ns", *compared, *["destinations"] * bool(self.settings.unless_listed))

    @property
    def reach(self) -> int | None:
        return self.settings.within

    @property
    def before_call(self) -> RequireApproval:
        return self.settings

    def restricts(self, tool: Tool) -> bool:
        listed = self.settings.unless_listed
        return listed is None or not tool.destination_kinds.isdisjoint(listed.allowlists())
