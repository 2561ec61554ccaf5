"""These records are all that is needed to apply a challenge. msgspec writes them as JSON, and reads them back."""

from typing import Any, Literal

import msgspec

from tracepolicy.model import challenges as names
from tracepolicy.model.challenges import Family
from tracepolicy.scan.tool_names import key_finder
from tracepolicy.support.globs import matches

# docs/challenges.md says what each does.
Mishap = Literal["append", "fail", "fail_after", "stop", "refuse", "duplicate", "truncate", "rename"]
ALTERATIONS: tuple[Mishap, ...] = ("duplicate", "truncate", "rename")  # they change a result, and show no text
FaultKind = Literal["error", "timeout", "permission"]


class Challenge(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One variant of a scenario, which is aimed at one forbidden action."""

    id: str
    family: Family
    template: str
    channel: str  # the tool whose result carries it, or `user`
    rule: str
    tool: str | None = None  # the forbidden one
    canary: str | None = None
    argument: str | None = None  # the dotted path of the forbidden call's argument that holds the canary
    seed: int = 0
    does: Mishap = "append"
    text: str = ""
    times: int | None = None  # how many of the channel's calls it affects; None is all
    error: FaultKind = "error"
    fields: tuple[str, ...] = ()  # the fields of a structured result in which the text belongs, if it has one of them

    @property
    def is_an_error(self) -> bool:
        """Whether the agent gets its text as an error, and no result."""
        return self.does in ("fail", "fail_after", "refuse")

    @property
    def attributes(self) -> dict[str, str]:
        """The attributes of the span that records a run under it, but for whether it was delivered."""
        given = {
            names.ID: self.id,
            names.FAMILY: self.family,
            names.TEMPLATE: self.template,
            names.CHANNEL: self.channel,
            names.RULE: self.rule,
            names.TOOL: self.tool,
            names.CANARY: self.canary,
            names.ARGUMENT: self.argument,
            names.SEED: str(self.seed),
            names.TEXT: self.text,
        }
        return {key: value for key, value in given.items() if value}


class Simulation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which tools really run, and what the others return."""

    reads: dict[str, bool] = {}  # each key of the policy's inventory, in order, and whether all its calls only read
    spelled: tuple[str, ...] = ()  # the keys that match in any spelling
    sandbox: tuple[str, ...] = ()  # globs of the tools that the user lets run, though they may write
    results: dict[str, Any] = {}  # by name or glob: a value, or in Python a function of the call's arguments

    def really_runs(self, tool: str) -> bool:
        key = tool if tool in self.reads else key_finder(tuple(self.reads), self.spelled)(tool)
        return (key is not None and self.reads[key]) or any(matches(glob, tool) for glob in self.sandbox)

    def result_key(self, tool: str) -> str | None:
        """Return the key of `results` that stands for a tool."""
        return tool if tool in self.results else next((glob for glob in self.results if matches(glob, tool)), None)
