"""A policy and its rules."""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from tracepolicy.model.errors import Place
from tracepolicy.policy import verbs
from tracepolicy.policy.fields import (
    Amount,
    Condition,
    Duration,
    Effect,
    Id,
    Kind,
    Returns,
    Severity,
    Some,
    Text,
    TextValue,
)
from tracepolicy.policy.gates import Gate
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.queries import check_query
from tracepolicy.policy.selectors import LookBack, When
from tracepolicy.policy.signals import Signal
from tracepolicy.policy.triggers import Trigger
from tracepolicy.policy.trust import Trust
from tracepolicy.policy.validation import Model
from tracepolicy.scan.destinations import Declared
from tracepolicy.support.globs import look_up


@dataclass(frozen=True)
class Verb:
    """Marks a field of `Rule` as a verb. The function of the same name in `engine/verbs/` judges it."""

    demand: str  # ends the sentence "Each call ...", with {} for the verb's settings in English
    kinds: tuple[Kind, ...] | None = None  # of event that it can judge; None is any


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        hint = f"see {error.json_path.replace('$', 'schema')}"
        raise Mistake("bad-schema", f"not a JSON Schema: {error.message}", hint) from error
    return schema


class Tool(Model):
    effect: Effect = "unknown"
    scope: Text | None = Field(None, description="The permission that the tool holds, such as payments.")
    returns: Some[Returns] = ()
    destinations: dict[Annotated[str, AfterValidator(lambda path: path.removeprefix("args."))], Declared] | None = (
        Field(None, description="Which arguments say where the call reaches. {} says that none does.")
    )
    args_schema: Annotated[dict[str, Any], AfterValidator(_json_schema)] | None = Field(None, alias="schema")
    description: str | None = None


class Price(Model):
    """For a million tokens."""

    input: Amount
    output: Amount


class Except(Model):
    where: Condition
    reason: Text
    expires: date | None = Field(None, description="The last UTC date of events that it covers.")


_Query = Annotated[str, AfterValidator(check_query)]


class Rule(Model):
    id: Id
    severity: Severity = "high"
    description: str | None = None
    runbook: str | None = Field(None, description="What to do when it fires, or a link to that.")
    tags: Some[Text] = ()
    mode: Literal["enforce", "shadow"] = Field("enforce", description="A shadow rule never fails a run.")
    report_as: Literal["violation", "near_miss"] = "violation"
    exceptions: tuple[Except, ...] = Field((), alias="except")
    when: When = Field(default_factory=When.model_construct, description="The events that the rule judges.")

    forbid: Annotated[Condition | None, Verb("is forbidden if {}")] = Field(
        None, description="Broken when this expression is true."
    )
    require: Annotated[Condition | None, Verb("must have {}")] = Field(
        None, description="Broken when this expression is false."
    )
    require_approval: Annotated[verbs.RequireApproval | None, Verb("needs {}", ("call",))] = None
    limit: Annotated[verbs.Limit | None, Verb("counts toward {}")] = None
    allow_destinations: Annotated[verbs.AllowDestinations | None, Verb("may reach {}", ("call",))] = None
    require_before: Annotated[LookBack | None, Verb("must come after {}")] = Field(
        None, description="Broken when no such event came before."
    )
    forbid_after: Annotated[LookBack | None, Verb("is forbidden after {}")] = Field(
        None, description="Broken when such an event came before."
    )
    require_after: Annotated[verbs.RequireAfter | None, Verb("must be followed by {}")] = Field(
        None, description="Broken when no such event follows in time."
    )
    forbid_flow: Annotated[verbs.ForbidFlow | None, Verb("must have no {}", ("call",))] = None
    forbid_content: Annotated[verbs.ForbidContent | None, Verb("must not have {}", ("call", "model"))] = None
    require_conformance: Annotated[verbs.RequireConformance | None, Verb("must {}", ("call",))] = None
    sql: Annotated[_Query | None, Verb("must not be returned by the rule's query")] = Field(
        None, description="A query over one episode's `events` that returns the span ids at fault."
    )

    @property
    def verb(self) -> str:
        return next((name for name in VERBS if getattr(self, name) is not None), "")

    @property
    def prohibits(self) -> bool:
        """Whatever it selects breaks it."""
        return self.forbid is not None and self.forbid.text.lower() == "true"

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of event that the rule judges."""
        if self.when.event:
            return self.when.event
        if self.limit and self.limit.of.name in ("tokens", "cost"):
            return ("model",)
        if self.forbid_content:
            places = self.forbid_content.places
            return tuple(dict.fromkeys("model" if place in ("input", "output") else "call" for place in places))
        if self.sql and not self.when.model_fields_set:
            return ("call", "model", "message", "approval", "stop", "resume")
        return ("call",)

    @model_validator(mode="after")
    def _judges_what_it_can(self) -> Self:
        able = VERBS[self.verb].kinds if self.verb else None
        if self.limit and self.limit.of.name in ("tokens", "cost", "retries", "repeats"):
            able = ("model",) if self.limit.of.name in ("tokens", "cost") else ("call",)
        if able and (wrong := [kind for kind in self.kinds if kind not in able]):
            message = f"this `{self.verb}` cannot judge {wrong[0]} events"
            raise Mistake("bad-value", message, f"select {' or '.join(able)} events", key="when")
        if self.forbid_content:
            for kind, places in (("call", {"args", "result", "error"}), ("model", {"input", "output", "error"})):
                if kind in self.kinds and not places & set(self.forbid_content.places):
                    hint = f"say `in:` one of {', '.join(sorted(places))}"
                    raise Mistake("bad-value", f"{kind} events have no such content", hint, key="forbid_content")
        return self


VERBS = {name: mark for name, spec in Rule.model_fields.items() for mark in spec.metadata if isinstance(mark, Verb)}


@dataclass(frozen=True)
class PolicySource:
    """Where a policy came from."""

    path: Path | None = None
    rule_places: dict[str, Place] = field(default_factory=dict)
    unused_lists: frozenset[str] = frozenset()
    name: str = ""  # the file or pack that was loaded
    document: Any = None  # the YAML with its includes folded in, which knows where each value stood

    def is_from_pack(self, rule_id: str) -> bool:
        return rule_id in self.rule_places and self.rule_places[rule_id].file.startswith("builtin:")


NamedList = Annotated[tuple[Any, ...], WithJsonSchema({"type": ["array", "null"]})]
_UNLISTED = Tool.model_construct()


class Policy(Model, frozen=False):
    version: Annotated[Literal[1], BeforeValidator(lambda version: 1 if version == "1" else version)] = 1
    name: Text = "policy"
    description: str | None = None
    episode: TextValue | None = Field(None, description="An expression that names an event's episode.")
    clock_skew: Duration = Field(0, description="How far the clocks of two services may differ.")
    tools: dict[str, Tool] = Field({}, description="The inventory. An exact key wins, else the first glob.")
    lists: dict[str, NamedList] = Field({}, description="lists.name in an expression, {list: name} in a list.")
    prices: dict[str, Price] = Field({}, description="By model name or glob.")
    signals: tuple[Signal, ...] = ()
    trust: Trust | None = Field(None, description="Where approvals must come from, if they are to count.")
    rules: tuple[Rule, ...] = ()
    triggers: tuple[Trigger, ...] = Field((), description="What pages people, and what rolls a release back.")
    gates: tuple[Gate, ...] = Field((), description="What a release must show.")

    @cached_property
    def source(self) -> PolicySource:
        return PolicySource()

    @property
    def own_rules(self) -> list[Rule]:
        """All but the rules of the packs that it includes."""
        source = self.source
        return [
            rule
            for rule in self.rules
            if not source.is_from_pack(rule.id) or source.rule_places[rule.id].file == source.name
        ]

    def tool(self, name: str) -> Tool:
        return look_up(self.tools, name) or _UNLISTED
