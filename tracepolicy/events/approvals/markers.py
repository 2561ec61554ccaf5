"""A marker is a sign of a pause or a decision that a framework left in a span, before it has been tied to a call."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from tracepolicy.model.content import OMITTED, Content, canonical


@dataclass(frozen=True)
class Action:
    """A tool call as some text names it. Any part may be unknown."""

    tool: str | None = None
    call_id: str | None = None
    args: Content = OMITTED

    @property
    def canonical_args(self) -> str | None:
        """The arguments as canonical JSON, if they are known."""
        return canonical(self.args.value) if self.args.state == "known" else None


@dataclass(frozen=True)
class Pause:
    """A sign that the run stopped to ask whether an action may go ahead."""

    action: Action
    key: str | None = None  # the same on every span that repeats this pause


@dataclass(frozen=True)
class ApprovalDecision:
    """A person's approval or denial of an action."""

    action: Action
    approved: bool
    key: str | None = None  # the same on every span that repeats this decision


@dataclass(frozen=True)
class Reply:
    """A person's answer to one pause. `edited` is the action as they changed it."""

    approved: bool | None  # None if the application's own format says neither
    edited: Action | None = None


@dataclass(frozen=True)
class Replies:
    """The replies with which a run resumed. They name no action, and follow the order of the open pauses."""

    replies: tuple[Reply, ...]


Marker = Pause | ApprovalDecision | Replies


@dataclass(frozen=True)
class MarkerReader:
    """A function that finds markers in one field of any span but a tool span.

    It is given only texts that contain one of `prefilter`. In a model's input, that must stand in the assistant's last
    turn or after it.
    """

    field: Literal["input", "output", "error"]
    prefilter: tuple[str, ...]
    read: Callable[[str], Iterable[Marker]]
