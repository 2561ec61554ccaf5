"""These are what the guard asks a person, what it is answered, and what it raises when a call does not run."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracepolicy.model.errors import Error
from tracepolicy.model.rulings import Ruling
from tracepolicy.sdk.inbox import is_pending

_ASKED = "A person has been asked. Once they have approved it, you may try the same call again."


class Blocked(Error):
    """A call that the guard did not let run. Its text is meant for the model."""

    def __init__(self, tool: str, ruling: Ruling) -> None:
        super().__init__(tool, ruling)
        self.tool, self.ruling = tool, ruling
        self._by = "policy"  # or `human`, as on the call's span

    def __str__(self) -> str:
        lead = "needs a person's approval" if self.ruling.decision == "needs_approval" else "is not allowed"
        text = f"The call was not run, because it {lead}: {self.ruling.reason}"
        return f"{text}. {_ASKED}" if is_pending(self.ruling) else text


@dataclass(frozen=True)
class Question:
    """A call that a person has to decide on."""

    tool: str
    arguments: dict[str, Any]  # as JSON values: exactly what was checked
    reason: str
    rules: tuple[str, ...]
    episode: str | None
    call_id: str | None
    approvers: tuple[str | None, ...]  # those who have approved it already, where that was not enough


@dataclass(frozen=True)
class Answer:
    """A person's decision. To approve a changed call, give all of its `arguments`."""

    approved: bool
    approver: str | None = None
    arguments: Mapping[str, Any] | None = field(default=None, kw_only=True)
    role: str | None = field(default=None, kw_only=True)
    method: str | None = field(default=None, kw_only=True)
    signature: str | None = field(default=None, kw_only=True)
    reason: str | None = field(default=None, kw_only=True)  # for a refusal; the model is told


Ask = Callable[[Question], Answer | bool | Awaitable[Answer | bool]]


class Paused(Exception):
    """An adapter's `ask` raises this so that the framework pauses the run and asks the question."""

    def __init__(self, question: Question) -> None:
        self.question = question
