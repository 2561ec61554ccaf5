"""These types are what a sidecar's inbox keeps: a call that waits for a person, and the answers that it has had.

Every text that came from an agent is as the store's spans have it, with tokens in place of secrets.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from tracepolicy.model.span_records import SpanKey

# The resource of a decision that the inbox recorded begins with this text, and `trust` accepts such a decision. Readers
# write every resource anew, as JSON with no spaces, so no sender can produce the space after the brace.
INBOX_RESOURCE = '{ "tracepolicy.inbox":true'

Status = Literal["pending", "approved", "denied", "expired", "withdrawn"]
STATUSES: tuple[Status, ...] = get_args(Status)


@dataclass(frozen=True)
class RequestedAction:
    """What a call would do, and whose call it is. Two calls with equal actions share a request."""

    episode: str
    tool: str
    arguments: str | None  # canonical JSON; None if they are unknown
    service: str | None = None
    environment: str | None = None
    user: str | None = None
    tenant: str | None = None
    agent: str | None = None
    digest: str | None = None  # which stands for unknown arguments
    call: str | None = None  # with neither of those, the id that tells this call from the tool's others


@dataclass(frozen=True)
class AskingCall:
    """The span of a call that was asked about."""

    key: SpanKey
    start: int
    began: int  # when the call did, which is earlier if a framework has a span of its own around this one
    parent_id: str | None = None
    call_id: str | None = None
    service_version: str | None = None
    has_conversation: bool = True  # false if its episode is only its trace


@dataclass(frozen=True)
class ApproverAnswer:
    """One person's decision, and the span that records it."""

    decision: Literal["approved", "denied"]
    approver: str
    role: str | None
    reason: str
    time_ns: int
    arguments: str | None  # those that it is for
    span: SpanKey
    span_ns: int
    under: SpanKey | None = None  # the call whose span is its parent


@dataclass(frozen=True)
class Request:
    """A request for approval. Its times are by the wall clock."""

    id: str
    action: RequestedAction
    call: AskingCall  # the one that opened it
    sender: str
    rules: tuple[str, ...]
    reason: str
    opened_ns: int
    expires_ns: int
    matters_until_ns: int  # after this, a call with its action is treated as if it had never been opened
    status: Status = "pending"
    answers: tuple[ApproverAnswer, ...] = ()
    changed: str | None = None  # the arguments that an approver put in place of the call's
    closed_ns: int | None = None
    usable_ns: int = 0  # when the `delay` of an approved one is over
    used_ns: int | None = None
    targets: tuple[str, ...] = ()  # those that were told of it

    @property
    def arguments(self) -> str | None:
        """The arguments that are up for approval now."""
        return self.changed or self.action.arguments

    @property
    def approvals(self) -> list[ApproverAnswer]:
        """The approvals of the arguments as they are now."""
        denials = [at for at, each in enumerate(self.answers) if each.decision == "denied"]
        return list(self.answers[max(denials, default=-1) + 1 :])

    @property
    def page(self) -> str:
        """The name under which targets know it."""
        return f"approval-{self.id}"

    def emptied(self, now: int) -> "Request":
        """Return it as overdue, with nothing left of its call. It has no episode, so no span is recorded for it."""
        action, call = RequestedAction("", "(erased)", None, self.action.service), AskingCall(("", ""), 0, 0)
        return Request(self.id, action, call, self.sender, self.rules, "", self.opened_ns, now, 0, targets=self.targets)

    def status_at(self, now: int) -> Status:
        """Return its status, which for one that is overdue does not wait for the sidecar to close it."""
        return "expired" if self.status == "pending" and now >= self.expires_ns else self.status
