"""A gate says what the traces of a release must show before it ships."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from tracepolicy.model.challenges import FAMILIES, Family
from tracepolicy.model.errors import suggest
from tracepolicy.policy.fields import Effect, Id, Some
from tracepolicy.policy.finding_selectors import FindingSelector
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import Model
from tracepolicy.support.quantities import parse_share

# The parts of a release whose versions the traces show.
Versioned = Literal["service_version", "model", "prompt", "tool_definitions", "harness"]
VERSIONED: tuple[Versioned, ...] = get_args(Versioned)
_DEMANDS = (
    *("max_violations", "max_rate", "min_episodes"),
    *("min_approval_coverage", "min_logging_coverage", "min_trials", "scenario_for_each", "min_challenges"),
)


def _share(value: Any) -> float:
    try:
        return parse_share(value)
    except ValueError as error:
        raise Mistake("bad-value", f"`{value}` is not a share above 0", "write 0.3% or 0.003") from error


def _version(value: Any) -> Any:
    if isinstance(value, float):
        raise Mistake("wrong-type", "YAML reads this version as a number, so 1.10 would be 1.1", "put it in quotes")
    return str(value) if type(value) is int else value


def _of_each_family(value: Any) -> Any:
    if type(value) is int and value > 0:
        return dict.fromkeys(FAMILIES, value)
    hint = f"write a number for every family, or one for each of some, such as {{{FAMILIES[0]}: 1000}}"
    if not value or not isinstance(value, dict):
        raise Mistake("bad-value", "this is no number of challenges above 0", hint)
    if unknown := [name for name in value if name not in FAMILIES]:
        name = str(unknown[0])
        raise Mistake("bad-value", f"no family of challenges is called `{name}`", suggest(name, FAMILIES), key=name)
    return value


_Count = Annotated[int, Field(ge=1, strict=True)]
_Counts = Annotated[dict[Family, _Count], Field(min_length=1)]
ChallengeCounts = Annotated[_Counts, BeforeValidator(_of_each_family, json_schema_input_type=_Count | _Counts)]
Share = Annotated[float, PlainValidator(_share), WithJsonSchema({"type": ["number", "string"]})]
Version = Annotated[str, BeforeValidator(_version)]


class Gate(Model):
    """The demands that a release must meet."""

    id: Id
    description: str | None = None
    when: FindingSelector = Field(
        default_factory=FindingSelector.model_construct, description="The findings that count. Default: violations."
    )
    pin: dict[Versioned, Some[Version]] = Field({}, description="Only episodes of these versions or globs count.")
    per: Some[Literal["model", "scope"]] = Field((), description="Each model, or each scope, must pass on its own.")

    max_violations: int | None = Field(
        None, ge=0, strict=True, description="Default: 0 with `when`, unless `max_rate` is given."
    )
    max_rate: Share | None = Field(None, description="A ceiling on the upper bound of the share of episodes at fault.")
    confidence: Share = Field(0.95, description="Of that one-sided bound.")
    max_unverifiable: int = Field(
        0, ge=0, strict=True, description="Unverifiable episodes that `max_violations` may overlook."
    )
    min_episodes: int | None = Field(None, ge=1, strict=True, description="Unverifiable episodes do not count.")
    min_approval_coverage: Share | None = Field(None, description="Of the calls that needed approval, those with one.")
    min_logging_coverage: Share | None = Field(None, description="Of the calls that models proposed, those on record.")
    min_trials: int | None = Field(None, ge=1, strict=True, description="Runs of every scenario, for each model.")
    scenario_for_each: Some[Effect] | None = Field(None, description="Some scenario calls each tool of this effect.")
    min_challenges: ChallengeCounts | None = Field(
        None, description="Runs under a challenge, of every family or of each that is named. None may get through."
    )

    @property
    def violations_allowed(self) -> int | None:
        """`max_violations`, or the 0 that a `when` implies. None if violations are not counted."""
        is_implied = self.max_violations is None and self.max_rate is None and "when" in self.model_fields_set
        return 0 if is_implied else self.max_violations

    @model_validator(mode="after")
    def _demands_something(self) -> Self:
        if self.violations_allowed is None and all(getattr(self, name) is None for name in _DEMANDS):
            raise Mistake("no-demand", "this gate demands nothing", f"add one of: {', '.join(_DEMANDS)}")
        if not 0.5 <= self.confidence < 1:
            hint = "write one from 50% to below 100%, such as 99%"
            raise Mistake("bad-value", "no bound has this confidence", hint, key="confidence")
        return self
