"""These models are a policy and its rules, as they are after loading."""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from tracepolicy.model.errors import Diagnostic, Place
from tracepolicy.model.owasp import OwaspId
from tracepolicy.policy.applies_to import AppliesTo
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.fields import (
    Amount,
    Condition,
    Duration,
    Id,
    Kind,
    Severity,
    Some,
    Text,
    TextValue,
    without_evaluations,
)
from tracepolicy.policy.gates import Gate
from tracepolicy.policy.messages import Message
from tracepolicy.policy.programs import ProgramEntry
from tracepolicy.policy.queries import check_query
from tracepolicy.policy.questions import PolicyQuestion
from tracepolicy.policy.selectors import LookBack, When
from tracepolicy.policy.signals import Signal
from tracepolicy.policy.texts import BUILTIN
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.triggers import Trigger
from tracepolicy.policy.trust import Trust
from tracepolicy.policy.validation import Model
from tracepolicy.policy.verbs.approval import ApprovalVerb, RequireApproval
from tracepolicy.policy.verbs.base import Verb
from tracepolicy.policy.verbs.conditions import ForbidVerb, RequireVerb, is_always_true
from tracepolicy.policy.verbs.conformance import ConformanceVerb, RequireConformance
from tracepolicy.policy.verbs.content import ContentVerb, ForbidContent
from tracepolicy.policy.verbs.destinations import AllowDestinations, DestinationsVerb
from tracepolicy.policy.verbs.flow import FlowVerb, ForbidFlow
from tracepolicy.policy.verbs.limit import Limit, LimitVerb
from tracepolicy.policy.verbs.raw_sql import SqlVerb
from tracepolicy.policy.verbs.sequences import ForbidAfterVerb, RequireAfter, RequireAfterVerb, RequireBeforeVerb
from tracepolicy.scan.commands.table import ProgramTable, table_of
from tracepolicy.scan.tool_names import key_finder


class Price(Model):
    """What a million tokens cost."""

    input: Amount
    output: Amount


class Except(Model):
    """An exception: the rule gives no finding for an event that meets `where`."""

    where: Condition
    reason: Text
    expires: date | None = Field(None, description="The last UTC date of events that it covers.")


_Query = Annotated[str, AfterValidator(check_query)]


class Rule(Model):
    """A rule selects events with `when`, and judges them by exactly one verb."""

    id: Id
    severity: Severity = "high"
    description: str | None = None
    message: Message | None = Field(None, description="What a finding says, such as: it refunds {args.amount}")
    runbook: str | None = Field(None, description="What to do when it fires, or a link to that.")
    tags: Some[Text] = ()
    owasp: Some[OwaspId] = Field((), description="The risks that it bears on, in OWASP's Top 10 for agents.")
    mode: Literal["enforce", "shadow"] = Field("enforce", description="A shadow rule never fails a run.")
    report_as: Literal["violation", "near_miss"] = "violation"
    exceptions: tuple[Except, ...] = Field((), alias="except")
    when: When = Field(default_factory=When.model_construct, description="The events that the rule judges.")

    forbid: Annotated[Condition | None, ForbidVerb] = Field(None, description="Broken when this expression is true.")
    require: Annotated[Condition | None, RequireVerb] = Field(None, description="Broken when this expression is false.")
    require_approval: Annotated[RequireApproval | None, ApprovalVerb] = None
    limit: Annotated[Limit | None, LimitVerb] = None
    allow_destinations: Annotated[AllowDestinations | None, DestinationsVerb] = None
    require_before: Annotated[LookBack | None, RequireBeforeVerb] = Field(
        None, description="Broken when no such event came before."
    )
    forbid_after: Annotated[LookBack | None, ForbidAfterVerb] = Field(
        None, description="Broken when such an event came before."
    )
    require_after: Annotated[RequireAfter | None, RequireAfterVerb] = Field(
        None, description="Broken when no such event follows in time."
    )
    forbid_flow: Annotated[ForbidFlow | None, FlowVerb] = None
    forbid_content: Annotated[ForbidContent | None, ContentVerb] = None
    require_conformance: Annotated[RequireConformance | None, ConformanceVerb] = None
    sql: Annotated[_Query | None, SqlVerb] = Field(
        None, description="A query over one episode's `events` that returns the span ids at fault."
    )

    @property
    def verb(self) -> str:
        """The name of the rule's verb. It is empty only in a rule that the loader is about to refuse."""
        return next((name for name in VERBS if getattr(self, name) is not None), "")

    @property
    def declared(self) -> Verb[Any]:
        """What the verb declares about itself, given this rule's settings."""
        verb = self.verb
        return VERBS[verb](getattr(self, verb), self.when)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of event that the rule judges."""
        return self.declared.kinds

    @property
    def condition(self) -> Expression | None:
        """The verb's settings, if they are one expression, as those of `forbid` and `require` are."""
        settings = self.declared.settings
        return settings if isinstance(settings, Expression) else None

    @property
    def prohibits(self) -> bool:
        """Whether every event that the rule selects breaks it."""
        return self.forbid is not None and is_always_true(self.forbid)

    @model_validator(mode="after")
    def _judges_what_it_can(self) -> Self:
        if self.verb:
            self.declared.check_kinds(self.verb)
        return self


# A field of `Rule` is a verb if its annotation holds a `Verb`. The function of its name in `engine/verbs/` judges it.
VERBS: dict[str, type[Verb[Any]]] = {
    name: mark
    for name, spec in Rule.model_fields.items()
    for mark in spec.metadata
    if isinstance(mark, type) and issubclass(mark, Verb)
}


@dataclass(frozen=True)
class PolicySource:
    """Where a policy came from, for messages that point at a place in a file."""

    path: Path | None = None
    rule_places: dict[str, Place] = field(default_factory=dict)
    unused_lists: frozenset[str] = frozenset()
    name: str = ""  # the file or pack that was loaded
    document: Any = None  # the YAML with its includes folded in, which knows where each value stood
    digest: str | None = None  # of the policy as it was loaded
    texts: dict[str, str] = field(default_factory=dict)  # of its own file and those that it includes, by path
    warnings: tuple[Diagnostic, ...] = ()  # where two of its includes disagree

    def is_from_pack(self, rule_id: str) -> bool:
        return rule_id in self.rule_places and self.rule_places[rule_id].file.startswith(BUILTIN)

    def is_tool_from_pack(self, key: str) -> bool:
        tools = self.document.get("tools") if self.document else None
        return tools is not None and key in tools.places and tools.places[key].file.startswith(BUILTIN)


NamedList = Annotated[tuple[Any, ...], WithJsonSchema({"type": ["array", "null"]})]
_UNLISTED = Tool.model_construct()


class Policy(Model, frozen=False):
    """The rules for an agent, with its tool inventory, signals, triggers and gates."""

    version: Annotated[Literal[1], BeforeValidator(lambda version: 1 if version == "1" else version)] = 1
    name: Text = "policy"
    description: str | None = None
    applies_to: AppliesTo | None = Field(None, description="Whose calls it judges. Default: every service's.")
    episode: TextValue | None = Field(None, description="An expression that names an event's episode.")
    clock_skew: Duration = Field(0, description="How far the clocks of two services may differ.")
    tools: dict[str, Tool] = Field({}, description="The inventory. An exact key wins, else the first glob.")
    lists: dict[str, NamedList] = Field({}, description="lists.name in an expression, {list: name} in a list.")
    prices: dict[str, Price] = Field({}, description="By model name or glob.")
    programs: dict[str, ProgramEntry] = Field({}, description="What programs do, beside those of the built-in table.")
    signals: tuple[Signal, ...] = ()
    trust: Trust | None = Field(None, description="Where approvals must come from, if they are to count.")
    rules: tuple[Rule, ...] = ()
    questions: tuple[PolicyQuestion, ...] = Field((), description="What `assess` asks a model about some calls.")
    triggers: tuple[Trigger, ...] = Field((), description="What pages people, and what rolls a release back.")
    gates: tuple[Gate, ...] = Field((), description="What a release must show.")

    @cached_property
    def source(self) -> PolicySource:
        return PolicySource()

    @field_validator("applies_to", mode="before")
    @classmethod
    def _applies_to_has_a_value(cls, value: Any) -> Any:
        return {} if value is None else value  # which is refused, where null would mean every service

    @field_validator("episode")
    @classmethod
    def _episode_reads_no_evaluation(cls, value: Expression | None) -> Expression | None:
        without_evaluations(value, "`episode`")
        return value

    def name_by_default(self, name: str) -> None:
        """Give the policy this name unless its file gives one. Such a name is no part of its digest."""
        if "name" not in self.model_fields_set:
            self.__dict__["name"] = name

    def covers(self, service: str | None, environment: str | None) -> bool:
        """Tell whether the policy judges this service's calls."""
        return self.applies_to is None or self.applies_to.covers(service, environment)

    @property
    def program_table(self) -> ProgramTable:
        """The built-in table of programs, with the policy's own."""
        return table_of(self.programs)

    @property
    def own_rules(self) -> list[Rule]:
        """The rules that did not come from an included pack."""
        source = self.source
        return [
            rule
            for rule in self.rules
            if not source.is_from_pack(rule.id) or source.rule_places[rule.id].file == source.name
        ]

    @property
    def scopes(self) -> set[str]:
        """The permission scopes that the inventory names."""
        return {scope for tool in self.tools.values() for scope in tool.scopes}

    @property
    def content_patterns(self) -> list[str]:
        """The patterns of its `forbid_content` rules. What they match is hidden in the findings of every rule."""
        return [each for rule in self.rules if rule.forbid_content for each in rule.forbid_content.patterns]

    def tool(self, name: str) -> Tool:
        """Return the inventory's entry for a tool, or an empty entry if it has none."""
        key = self.tool_key(name)
        return _UNLISTED if key is None else self.tools[key]

    def tool_key(self, name: str) -> str | None:
        """Return the key of the inventory that stands for a tool: its name, a glob, or else another spelling."""
        if name in self.tools:
            return name
        spelled = tuple(key for key, tool in self.tools.items() if tool.spelling == "any")
        return key_finder(tuple(self.tools), spelled)(name)
