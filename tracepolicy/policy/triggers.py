"""A trigger says which findings page people, and which roll a release back."""

import re
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from tracepolicy.policy.applies_to import AppliesTo
from tracepolicy.policy.fields import Duration, Some, Text
from tracepolicy.policy.finding_selectors import FindingSelector
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import Model
from tracepolicy.support.durations import parse_duration

Per = Literal["service", "service_version", "environment", "model", "rule", "tool", "scope"]
_HOUR = parse_duration("1h")


def plain_name(text: str) -> str:
    """Check the name of a trigger or a target, which has to be fit for URLs and labels."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", text, re.ASCII):
        raise Mistake("bad-value", f"`{text}` cannot be a name", "use letters, digits and - _ .")
    return text


def _share(value: Any) -> Decimal:
    text = str(value).strip()
    try:
        share = Decimal(text[:-1]) / 100 if text.endswith("%") else Decimal(text)
    except InvalidOperation:
        share = Decimal("NaN")
    if not share.is_finite() or not 0 < share <= 1:
        raise Mistake("bad-value", f"`{value}` is not a share above 0 and up to 100%", "write it as 5% or 0.05")
    return share


def _some_time(nanoseconds: int) -> int:
    if not nanoseconds:
        raise Mistake("bad-duration", "nothing fits into no time", "write a longer time, such as 10m")
    return nanoseconds


Name = Annotated[Text, AfterValidator(plain_name)]
Count = Annotated[int, Field(ge=1, strict=True)]
Period = Annotated[Duration, AfterValidator(_some_time)]
Share = Annotated[Decimal, PlainValidator(_share), WithJsonSchema({"type": ["number", "string"]})]
_EVERY_KIND = BeforeValidator(lambda value: "*" if value is True else value)
_OFF = BeforeValidator(lambda value: None if value is False or value == "off" else value)


class TriggerSelector(FindingSelector):
    """The findings, or the drift, that a trigger acts on."""

    service: Some[Text] | None = Field(None, description="Values of service.name, or globs.")
    environment: Some[Text] | None = Field(None, description="Values of deployment.environment.name, or globs.")
    drift: Annotated[Some[Text], _EVERY_KIND, WithJsonSchema({"type": ["boolean", "string", "array"]})] | None = Field(
        None, description="Act on drift from the sidecar's baseline, not on findings: true, or kinds of drift."
    )

    @model_validator(mode="after")
    def _drift_stands_alone(self) -> Self:
        if self.drift and (others := sorted(self.model_fields_set - {"drift", "service", "environment"})):
            raise Mistake("bad-value", f"drift has no `{others[0]}`", "make it two triggers", key=others[0])
        return self

    @property
    def origins(self) -> AppliesTo | None:
        """The services and environments that it is limited to, if it is."""
        is_limited = self.service or self.environment
        return AppliesTo.model_construct(service=self.service, environment=self.environment) if is_limited else None


class Threshold(Model):
    """How many episodes, or what share of them, must have a finding before the trigger fires."""

    episodes: Count | None = Field(None, description="Fire when this many episodes have a selected finding.")
    share: Share | None = Field(None, description="Fire when this share of episodes has one, such as 5%.")
    min_episodes: Count | None = Field(None, description="The smallest sample on which a share counts.")
    within: Period
    per: Some[Per] = Field((), description="Count apart for each value of these.")

    @model_validator(mode="after")
    def _is_a_count_or_a_share(self) -> Self:
        if self.episodes is None and self.share is None:
            raise Mistake("missing-key", "a threshold needs `episodes` or `share`", "add `episodes: 3`")
        if self.share and self.min_episodes is None:
            hint = "add `min_episodes: 100`; without it the first bad episode is 100%"
            raise Mistake("missing-key", "a share needs a minimum sample", hint, key="share")
        if self.min_episodes and not self.share:
            raise Mistake("bad-value", "`min_episodes` is the sample of a `share`", "remove it", key="min_episodes")
        if self.share and "model" in self.per:
            raise Mistake("bad-value", "an episode has no one model to take a share by", "count `episodes`", key="per")
        return self

    @property
    def keys(self) -> tuple[Per, ...]:
        """`per`, with what it implies: version 2 of another service, or in staging, is another release."""
        implied: tuple[Per, ...] = ("service", "environment") if "service_version" in self.per else ()
        return tuple(sorted({*self.per, *implied}))


class Storm(Model):
    """When many incidents of one rule are sent as a single page."""

    pages: Count = Field(5, description="After this many incidents of one rule and release, the rest share a page.")
    within: Period = parse_duration("10m")


class Trigger(Model):
    """What is done when the selected findings occur."""

    id: Name
    description: str | None = None
    when: TriggerSelector = Field(
        default_factory=TriggerSelector.model_construct, description="Default: any violation."
    )
    threshold: Threshold | None = Field(None, description="Without one, each incident fires.")
    do: Some[Name] = Field(description="Names of targets in the sidecar's configuration.")
    storm: Annotated[Storm | None, _OFF, WithJsonSchema({"type": ["object", "boolean", "string"]})] = Field(
        default_factory=Storm.model_construct, description="{pages, within}, or off to send every incident."
    )
    repeat_after: Period = Field(_HOUR, description="A threshold or a storm that goes on pages again after this.")
    max_age: Period = Field(_HOUR, description="A finding whose event is older than this pages nobody.")
    runbook: str | None = Field(None, description="Default: the rule's.")

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.threshold and self.when.drift:
            raise Mistake("bad-value", "drift is not counted in episodes", "remove `threshold`", key="threshold")
        if self.threshold and "storm" in self.model_fields_set:
            raise Mistake("bad-value", "a threshold is one page already", "remove `storm`", key="storm")
        return self
