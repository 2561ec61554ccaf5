"""The guard's answer, which is the same in process and over HTTP."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Ruling:
    """Whether a call may run now."""

    decision: Literal["allow", "deny", "needs_approval"]
    reason: str = ""  # fit to show to the model: secrets are masked
    rules: tuple[str, ...] = ()  # those that stand in the way
    verified: bool = True  # false if it rests on an error, a timeout or an unverifiable verdict

    @property
    def allowed(self) -> bool:
        return self.decision == "allow"


ALLOW = Ruling("allow")


def unchecked(tool: str, cause: str, *, fail_open: bool) -> Ruling:
    """The ruling on a call that could not be judged at all."""
    return Ruling("allow" if fail_open else "deny", f"{tool} could not be checked: {cause}", verified=False)
