"""The settings of each verb."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from tracepolicy.model.errors import suggest
from tracepolicy.policy import fields
from tracepolicy.policy.expressions import Expression, Use
from tracepolicy.policy.expressions.scratch import check_pattern
from tracepolicy.policy.fields import Condition, Duration, Entries, Some, Text
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.selectors import Same, Selector
from tracepolicy.policy.validation import Model, SettingsModel
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.destinations import Kind as DestinationKind
from tracepolicy.scan.detectors import Group

MEASURES = ("calls", "retries", "repeats", "duration", "tokens", "cost")
DESTINATION_KINDS: tuple[DestinationKind, ...] = ("emails", "hosts", "paths", "ids")


def _argument_name(name: str) -> str:
    return name.removeprefix("args.")


Match = Annotated[
    tuple[Annotated[Text, AfterValidator(_argument_name)], ...] | None,
    Field(description="Compare only these arguments; [] compares the tool alone."),
]


class RequireApproval(SettingsModel):
    within: Duration | None = Field(None, description="The approval is no older than this.")
    match: Match = None
    approvers: int = Field(1, ge=1, le=100, strict=True, description="How many different people must approve.")
    by: Condition | None = Field(None, description="An expression on the approval, such as role = 'finance'.")
    delay: Duration | None = Field(None, description="The approval is no younger than this.")
    reusable: bool = Field(False, description="One approval covers every later call with the same arguments.")


@dataclass(frozen=True)
class Measure:
    name: str  # one of MEASURES, `sum` or `count`
    text: str
    term: Expression | None = None


def _measure(value: Any, info: ValidationInfo) -> Measure:
    text = str(value).strip()
    if text in MEASURES:
        return Measure(text, text)
    if found := re.fullmatch(r"(?is)sum\s*\((.*)\)", text):
        return Measure("sum", text, fields.expression(found[1], Use("number"), info))
    if found := re.fullmatch(r"(?is)count\s*\(\s*distinct\b(.*)\)", text):
        return Measure("count", text, fields.expression(found[1], Use("text"), info))
    choices = (*MEASURES, "sum(<expression>)", "count(distinct <expression>)")
    raise Mistake("bad-value", f"`{text}` cannot be limited", suggest(text, choices))


def _maximum(value: Any, info: ValidationInfo) -> Decimal:
    measure = info.data.get("of")
    is_duration = measure.name == "duration" if measure else str(value)[-1:].isalpha()
    return Decimal(fields.duration(value)) if is_duration else fields.amount(value)


def _share(value: Any) -> Decimal | None:
    if value is False or value == "off":
        return None
    if type(value) not in (int, float) or not 0 < value <= 1:
        raise Mistake("bad-value", f"`warn_at` cannot be `{value}`", "give a share of `max` such as 0.8, or `off`")
    return Decimal(str(value))


def _group(value: Any, info: ValidationInfo) -> str | Expression:
    return value if value in ("episode", "trace") else fields.expression(value, Use("text"), info)


class Limit(SettingsModel):
    of: Annotated[
        Measure, PlainValidator(_measure), WithJsonSchema({"anyOf": [{"enum": MEASURES}, {"type": "string"}]})
    ]
    max: Annotated[Decimal, PlainValidator(_maximum), WithJsonSchema({"type": ["number", "string"]})]
    warn_at: Annotated[
        Decimal | None,
        PlainValidator(_share),
        WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["off", False]}]}),
        Field(description="The share of `max` at which a near miss is reported. Default: 0.8."),
    ] = Decimal("0.8")
    per: Annotated[
        str | Expression,
        PlainValidator(_group),
        WithJsonSchema({"type": "string"}),
        Field(description="episode, trace, or an expression such as user."),
    ] = "episode"
    window: Duration | None = Field(None, gt=0, description="Count only events that started less than this long ago.")
    match: Match = None

    @property
    def reach(self) -> int | None:
        """How far apart two events of a group can be and still bear on each other. None is any distance."""
        # A duration's near miss turns on the call before, however long ago that was.
        return None if self.of.name == "duration" else self.window

    @model_validator(mode="after")
    def _match_applies(self) -> Self:
        if self.match is not None and self.of.name not in ("retries", "repeats"):
            hint = "`match` is for retries and repeats; use `per` to group other limits"
            raise Mistake("bad-value", f"`match` does nothing for `{self.of.text}`", hint, key="match")
        return self


def _folder(value: Any, info: ValidationInfo) -> str:
    entries: list[Any] = fields.expand_lists(value, info)
    if len(entries) != 1 or not isinstance(entries[0], str):
        raise Mistake("bad-value", "one folder is needed here", "give a path, or a list with one entry")
    return entries[0]


class Listed(Model):
    """Lists of destinations."""

    emails: Entries | None = Field(None, description="Addresses and *@domain. An entry that starts with ! refuses.")
    hosts: Entries | None = Field(None, description="Names, *.name and CIDR ranges.")
    paths: Entries | None = Field(None, description="Globs: * stops at / and ** does not.")
    ids: Entries | None = Field(None, description="Accounts, channels and the like, as case-sensitive globs.")
    base: Annotated[str, PlainValidator(_folder), WithJsonSchema({"type": ["string", "object"]})] | None = Field(
        None, description="Where relative paths start."
    )

    def allowlists(self) -> dict[DestinationKind, Allowlist]:
        allowlists = {}
        for kind in DESTINATION_KINDS:
            try:
                if (entries := getattr(self, kind)) is not None:
                    allowlists[kind] = Allowlist(kind, entries, self.base)
            except ValueError as error:
                hint = 'write entries such as "*@example.com", example.com, "*.example.com" or 10.0.0.0/8'
                raise Mistake("bad-value", str(error), hint, key=kind) from error
        return allowlists

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if empty := next((kind for kind in self.model_fields_set if getattr(self, kind) is None), None):
            raise Mistake("wrong-type", f"`{empty}` has no value", "write [] to allow none", key=empty)
        if not self.allowlists():
            raise Mistake("missing-key", "no kind of destination is listed", f"add {', '.join(DESTINATION_KINDS)}")
        return self


class AllowDestinations(Listed):
    network: bool = Field(False, description="Also check the hosts of HTTP client spans under the call.")

    @model_validator(mode="after")
    def _network_has_hosts(self) -> Self:
        if self.network and self.hosts is None:
            raise Mistake("missing-key", "`network` checks hosts, and none is listed", "add hosts", key="network")
        return self


class RequireAfter(Selector):
    same: Same = Field((), description="Ties both events to one thing: [args.id], or {this: other}.")
    within: Duration = Field(description="How long after this event's end the other may start.")


class ForbidFlow(SettingsModel):
    source: Selector = Field(alias="from", description="The calls whose results must not flow.")
    into: Literal["destinations", "args"] = "destinations"
    unless_from_user: bool = Field(True, description="A value that the user also gave is no flow.")
    unless_listed: Listed | None = Field(None, description="Destinations that are fine wherever they came from.")

    @model_validator(mode="after")
    def _lists_apply(self) -> Self:
        if self.unless_listed and self.into == "args":
            hint = "it is for `into: destinations`"
            raise Mistake("bad-value", "`unless_listed` does nothing for `into: args`", hint, key="unless_listed")
        return self


class ForbidContent(SettingsModel):
    detect: Some[Group] = ()
    patterns: Annotated[Entries, AfterValidator(lambda patterns: tuple(map(check_pattern, patterns)))] = ()
    places: Some[Literal["args", "result", "error", "input", "output"]] = Field(("args",), alias="in")

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not {"detect", "patterns"} & self.model_fields_set:
            raise Mistake("missing-key", "nothing is looked for", "add `detect: [secrets, pii]` or `patterns`")
        return self


class RequireConformance(Model):
    fits_schema: bool = Field(False, alias="schema", description="The arguments fit the tool's schema.")
    proposal: bool = Field(False, description="The call that ran is the one that the model proposed.")

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not self.fits_schema and not self.proposal:
            raise Mistake("missing-key", "nothing is checked", "add `schema: true` or `proposal: true`")
        return self
