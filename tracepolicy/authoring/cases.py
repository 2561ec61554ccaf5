"""These models define a case file: short made-up episodes, and the findings that each step must get."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from tracepolicy.policy.fields import Amount, Blocker, Duration, Severity, Some, Text, listed
from tracepolicy.policy.finding_selectors import Verdict
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import Model

Tokens = Annotated[int, Field(ge=0, lt=2**53, strict=True)]

MOST_REPEATS = 10_000
_DECISION_KEYS = ("args", "id", "by", "role", "method")
# The key that says what a step is, and the keys that only such a step takes.
STEP_KINDS = {
    "call": ("args", "id", "result", "error", "blocked_by", "paused", "requests"),
    "retrieval": ("args", "result", "error"),
    "approve": _DECISION_KEYS,
    "deny": _DECISION_KEYS,
    "user": (),
    "model": ("tokens", "cost", "input", "output", "proposes", "error"),
    "event": (),
    "span": (),
}


def _expectations(value: Any) -> Any:
    if isinstance(value, dict) or value is None:
        return value or {}
    if not all(isinstance(rule, str | int) for rule in listed(value)):
        raise Mistake("wrong-type", "`expect` takes rules' ids", "for other verdicts, write {rule-id: near_miss}")
    return dict.fromkeys(map(str, listed(value)), "violation")


Expectations = Annotated[
    dict[str, Verdict],
    BeforeValidator(_expectations, json_schema_input_type=dict[str, Verdict] | list[str] | str),
    Field(description="The rule that this step violates, a list of them, or {rule: verdict}. Default: no finding."),
]
Content = Annotated[Any, WithJsonSchema({"description": "Text goes as it is. null says that it was not captured."})]


class StepContext(Model):
    """Whose events these are, and where they ran."""

    user: Text | None = None
    tenant: Text | None = None
    agent: Text | None = None
    scenario: Text | None = None
    service: Text | None = None
    service_version: Text | None = None
    environment: Text | None = None
    attributes: dict[str, Any] = Field({})
    resource: dict[str, Any] = Field({})


CONTEXT_NAMES = tuple(name for name in StepContext.model_fields if name not in ("attributes", "resource"))


class Proposal(Model):
    call: Text
    args: Content = Field({})
    id: Text | None = None


class Answer(Model):
    """What an evaluator said of a step."""

    label: Text | None = None
    score: float | None = Field(None, allow_inf_nan=False)
    explanation: Text | None = None
    error: Text | None = Field(None, description="The evaluator failed, with this error.type.")
    sampled: bool = Field(True, description="false: the evaluator's sample left the step out.")


def _answers(value: Any) -> Any:
    """Read a bare text as a label and a bare number as a score."""
    return [
        each if isinstance(each, dict) else {"label" if isinstance(each, str) else "score": each}
        for each in listed(value)
    ]


Answers = Annotated[
    tuple[Answer, ...],
    BeforeValidator(_answers, json_schema_input_type=list[Answer | str | float] | Answer | str | float),
]


class Step(Model):
    call: Text | None = Field(None, description="A call to this tool.")
    retrieval: Text | None = Field(None, description="A retrieval from this data source.")
    approve: Text | None = Field(None, description="A person approves a call to this tool.")
    deny: Text | None = Field(None, description="A person refuses a call to this tool.")
    user: Text | None = Field(None, description="The user says this.")
    model: Text | None = Field(None, description="A call to this model.")
    event: Literal["stop", "resume"] | None = None
    span: Text | None = Field(None, description="Any other span, by name, for a signal to read.")

    args: Content = Field({})
    id: Text | None = Field(None, description="The call id.")
    result: Content = Field({})
    error: Text | None = Field(None, description="It failed, with this message.")
    blocked_by: Blocker | None = Field(None, description="It was kept from running.")
    paused: Duration | None = Field(None, description="It paused for approval this long before it started.")
    requests: Some[str] = Field((), description="The URLs of HTTP requests made under the call.")
    by: Text | None = Field(None, description="The approver.")
    role: Text | None = None
    method: Text | None = None
    tokens: tuple[Tokens, Tokens] | None = Field((0, 0), description="Input and output tokens.")
    cost: Amount | None = None
    input: Text | None = Field("", description="The model's instructions.")
    output: Text | None = Field("", description="The text of the model's answer.")
    proposes: Some[Proposal] = Field((), description="The calls that the model asks for.")

    after: Duration | None = Field(None, description="It starts this long after the last step's end. Default: 1s.")
    at: Duration | None = Field(None, description="It starts this long after the case's start.")
    time: datetime | None = Field(None, description="It starts at this time, in UTC unless it names a zone.")
    lasts: Duration | None = Field(None, description="Default: no time, or as long as the steps inside it.")
    repeat: int = Field(1, ge=1, le=MOST_REPEATS, strict=True, description="So many steps like this one.")
    inside: int | None = Field(None, ge=1, strict=True, description="The number of the step that it runs under.")
    episode: Text = Field("", description="Names another episode of the same case.")
    trace: Text = Field("", description="Names another trace of the same episode.")
    context: StepContext = Field(default_factory=StepContext.model_construct)
    evaluations: dict[Text, Answers] = Field({}, description="By name: a label, a score, or a mapping with both.")
    expect: Expectations = Field({})

    @property
    def kind(self) -> str:
        return next((kind for kind in STEP_KINDS if getattr(self, kind) is not None), "")

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        kinds = [kind for kind in STEP_KINDS if getattr(self, kind) is not None]
        if not kinds:
            raise Mistake("missing-key", "this step does nothing", f"give it one of: {', '.join(STEP_KINDS)}")
        if len(kinds) > 1:
            hint = "write `context: {user: ...}` to say whose it is" if "user" in kinds else "make it two steps"
            raise Mistake("bad-value", f"this step is both `{kinds[0]}` and `{kinds[1]}`", hint, key=kinds[1])
        foreign = {key for keys in STEP_KINDS.values() for key in keys} - set(STEP_KINDS[self.kind])
        for key in sorted(self.model_fields_set & foreign):
            raise Mistake("unknown-key", f"`{key}` does nothing for a `{self.kind}` step", "remove it", key=key)
        if len(starts := [key for key in ("after", "at", "time") if getattr(self, key) is not None]) > 1:
            raise Mistake("bad-value", "a step has one start", f"keep `{starts[0]}` or `{starts[1]}`", key=starts[1])
        if self.retrieval and not (self.args is None or (isinstance(self.args, dict) and {*self.args} <= {"query"})):
            raise Mistake("bad-value", "a retrieval has one argument", "write `args: {query: ...}`", key="args")
        if self.time and not 1971 <= self.time.year <= 2100:
            raise Mistake("bad-value", "no span has such a time", "use a year from 1971 to 2100", key="time")
        return self


class Case(Model):
    name: Text
    rule: Some[Text] | None = Field(None, description="Judge only by this rule, or these. Default: by all.")
    context: StepContext = Field(default_factory=StepContext.model_construct)
    severity: dict[str, Severity] = Field({}, description="Each of these rules has a finding of this severity.")
    fires: Annotated[tuple[Text, ...], BeforeValidator(listed)] | None = Field(
        None, description="Exactly these triggers would fire; [] is none. Default: triggers are not checked."
    )
    steps: Some[Step]

    @model_validator(mode="after")
    def _parents_come_first(self) -> Self:
        for number, step in enumerate(self.steps, 1):
            if step.inside and step.inside >= number:
                message = f"step {number} cannot be inside step {step.inside}"
                raise Mistake("bad-value", message, "name an earlier step; they count from 1", key="steps")
        return self

    def is_judged_by(self, rule_id: str) -> bool:
        return self.rule is None or rule_id in self.rule


class Given(Model):
    """What the cases add to the policy. A pack needs this, since it has no inventory of its own."""

    tools: dict[str, Any] = Field({})
    lists: dict[str, Any] = Field({})
    prices: dict[str, Any] = Field({})


class CaseFile(Model):
    given: Given = Field(default_factory=Given.model_construct)
    cases: Annotated[tuple[Case, ...], BeforeValidator(lambda cases: cases or ())] = ()
