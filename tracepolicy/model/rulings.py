"""A ruling is the guard's answer on one call, and is the same in process and over HTTP."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class ApprovalRequest:
    """A request in a sidecar's inbox, as the caller who is waiting for it sees it."""

    id: str
    status: Literal["pending", "approved", "denied", "expired"]
    expires_at: str
    url: str | None = None  # where a person answers it, if the sidecar knows its own address
    arguments: dict[str, Any] | None = None  # set if it was approved with changed arguments


@dataclass(frozen=True)
class Ruling:
    """The guard's answer to whether a call may run now."""

    decision: Literal["allow", "deny", "needs_approval"]
    reason: str = ""  # fit to show to the model: secrets are masked
    rules: tuple[str, ...] = ()  # those that `reason` names; a denial leaves out any that an approval would satisfy
    verified: bool = True  # false if it rests on an error, a timeout or an unverifiable verdict
    approval: ApprovalRequest | None = None  # the request in a sidecar's inbox that this call waits for, or had

    @property
    def allowed(self) -> bool:
        return self.decision == "allow"


ALLOW = Ruling("allow")


def unchecked(tool: str, cause: str, *, fail_open: bool) -> Ruling:
    """Return the ruling on a call that could not be judged at all."""
    return Ruling("allow" if fail_open else "deny", f"{tool} could not be checked: {cause}", verified=False)
