"""`allow_destinations` demands that every place that a call reaches is on a list."""

from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from tracepolicy.policy import fields
from tracepolicy.policy.fields import Entries
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.phrases import joined
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.validation import Model
from tracepolicy.policy.verbs.base import Verb
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.destinations import Kind as DestinationKind
from tracepolicy.scan.workspaces import workspace_of

DESTINATION_KINDS: tuple[DestinationKind, ...] = ("emails", "hosts", "paths", "ids")


def _folder(value: Any, info: ValidationInfo) -> str:
    entries: list[Any] = fields.expand_lists(value, info)
    if len(entries) != 1 or not isinstance(entries[0], str):
        raise Mistake("bad-value", "one folder is needed here", "give a path, or a list with one entry")
    return entries[0]


class Listed(Model):
    """The allowed destinations of each kind."""

    emails: Entries | None = Field(None, description="Addresses and *@domain. An entry that starts with ! refuses.")
    hosts: Entries | None = Field(None, description="Names, *.name and CIDR ranges.")
    paths: Entries | None = Field(None, description="Globs: * stops at / and ** does not.")
    ids: Entries | None = Field(None, description="Accounts, channels and the like, as case-sensitive globs.")
    base: Annotated[str, PlainValidator(_folder), WithJsonSchema({"type": ["string", "object"]})] | None = Field(
        None, description="Where relative paths start. `auto` is the folder that the agent was started in."
    )

    def base_for(self, resource: str | None) -> str | None:
        """Return where the relative paths start, for a call with this resource."""
        return self.base and workspace_of(self.base, resource)

    def allowlists(self, base: str | None = None) -> dict[DestinationKind, Allowlist]:
        """Return an allowlist for each kind that is listed. Raises `Mistake` for an entry that could match nothing.

        `base` is what `base_for` gave for a call.
        """
        allowlists = {}
        for kind in DESTINATION_KINDS:
            try:
                if (entries := getattr(self, kind)) is not None:
                    allowlists[kind] = Allowlist(kind, entries, base or self.base_for(None))
            except ValueError as error:
                hint = 'write entries such as "*@example.com", example.com, "*.example.com" or 10.0.0.0/8'
                raise Mistake("bad-value", str(error), hint, key=kind) from error
        return allowlists

    @property
    def in_words(self) -> str:
        """The lists as the object of "reach"."""
        lists = []
        for kind in DESTINATION_KINDS:
            if (entries := getattr(self, kind)) is not None:
                allowed = [entry for entry in entries if not entry.startswith("!")]
                refused = [entry[1:] for entry in entries if entry.startswith("!")]
                phrase = f"only the {kind} {joined(allowed, 'and')}" if allowed else f"no {kind}"
                lists.append(phrase + (f" (never {joined(refused)})" if refused else ""))
        return "; ".join(lists)

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if empty := next((kind for kind in self.model_fields_set if getattr(self, kind) is None), None):
            raise Mistake("wrong-type", f"`{empty}` has no value", "write [] to allow none", key=empty)
        if not self.allowlists():
            raise Mistake("missing-key", "no kind of destination is listed", f"add {', '.join(DESTINATION_KINDS)}")
        return self


class AllowDestinations(Listed):
    """The places that a call may reach. A kind that is not listed is not checked."""

    network: bool = Field(False, description="Also check the hosts of HTTP client spans under the call.")

    @model_validator(mode="after")
    def _network_has_hosts(self) -> Self:
        if self.network and self.hosts is None:
            raise Mistake("missing-key", "`network` checks hosts, and none is listed", "add hosts", key="network")
        return self


class DestinationsVerb(Verb[AllowDestinations]):
    forbids = False
    can_judge = ("call",)
    default_kinds = ("call",)
    reads = ("args", "destinations")
    other_kinds = ()
    reads_of_others = ()
    looks_back = False
    reach = 0
    looks_ahead = None
    grouping = None
    asks_a_person = False
    shows_content = True

    @property
    def demand(self) -> str:
        requests = ", also in the HTTP requests under it" if self.settings.network else ""
        return f"may reach {self.settings.in_words}{requests}"

    @property
    def needs(self) -> Collection[str]:
        return ("network",) if self.settings.network else ()

    @property
    def before_call(self) -> AllowDestinations:
        return self.settings

    def restricts(self, tool: Tool) -> bool:
        return bool(tool.destinations and tool.destination_kinds & self.settings.allowlists().keys())
