"""`limit` demands that a running count, total or duration stays at or below a maximum."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from tracepolicy.model.errors import suggest
from tracepolicy.policy import fields
from tracepolicy.policy.expressions import Expression, Use
from tracepolicy.policy.fields import KINDS, Duration, Kind, Match
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.phrases import joined
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.validation import SettingsModel
from tracepolicy.policy.verbs.base import Grouping, Verb
from tracepolicy.support.durations import format_duration

MEASURES = ("calls", "retries", "repeats", "duration", "tokens", "cost")
STARTS_THE_CLOCK: tuple[Kind, ...] = ("call", "model")  # a duration runs from the first such event, selected or not
_OF_MODEL_CALLS = ("tokens", "cost")


@dataclass(frozen=True)
class Measure:
    """What a limit counts or adds up: its `of`."""

    name: str  # one of MEASURES, `sum` or `count`
    text: str  # as it was written
    term: Expression | None = None  # what is summed, or whose distinct values are counted

    @property
    def in_words(self) -> str:
        if self.term is None or not self.term.is_from_pack:
            return self.text
        if self.term.is_quoted:
            return f"the total of {self.term}" if self.name == "sum" else f"the number of different {self.term}"
        return "the total" if self.name == "sum" else "the count"


def _measure(value: Any, info: ValidationInfo) -> Measure:
    text = str(value).strip()
    if text in MEASURES:
        return Measure(text, text)
    is_from_pack = value in fields.context_of(info).pack_texts if isinstance(value, str) else False
    if found := re.fullmatch(r"(?is)sum\s*\((.*)\)", text):
        return Measure("sum", text, fields.expression(found[1], Use("number"), info, is_from_pack=is_from_pack))
    if found := re.fullmatch(r"(?is)count\s*\(\s*distinct\b(.*)\)", text):
        return Measure("count", text, fields.expression(found[1], Use("text"), info, is_from_pack=is_from_pack))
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
    """What is measured, over which events, and how much of it is allowed."""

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

    @property
    def compares_arguments(self) -> bool:
        return self.of.name in ("retries", "repeats")

    @property
    def max_in_words(self) -> str:
        return format_duration(int(self.max)) if self.of.name == "duration" else f"{self.max.normalize():f}"

    @property
    def group_in_words(self) -> str:
        """A phrase such as `per user in 1h`."""
        per = self.per if isinstance(self.per, str) else self.per.quoted_or("group")
        return f"per {per}" + (f" in {format_duration(self.window)}" if self.window else "")

    @model_validator(mode="after")
    def _match_applies(self) -> Self:
        if self.match is not None and not self.compares_arguments:
            hint = "`match` is for retries and repeats; use `per` to group other limits"
            raise Mistake("bad-value", f"`match` does nothing for `{self.of.text}`", hint, key="match")
        return self


class LimitVerb(Verb[Limit]):
    forbids = True
    needs = ()
    looks_back = False
    looks_ahead = None
    asks_a_person = False
    shows_content = True

    @property
    def demand(self) -> str:
        spec = self.settings
        counted = {"retries": "retries in a row", "repeats": "identical calls", "duration": "since the task's start"}
        what = counted.get(
            spec.of.name, spec.of.text if spec.of.name in ("calls", "tokens") else f"on {spec.of.in_words}"
        )
        compared = (
            "" if spec.match is None else f", comparing {joined(spec.match, 'and') if spec.match else 'the tool'} alone"
        )
        return f"counts toward a limit of {spec.max_in_words} {what} {spec.group_in_words}{compared}"

    @property
    def can_judge(self) -> tuple[Kind, ...]:
        if self.settings.of.name in _OF_MODEL_CALLS:
            return ("model",)
        return ("call",) if self.settings.compares_arguments else KINDS

    @property
    def default_kinds(self) -> tuple[Kind, ...]:
        return ("model",) if self.settings.of.name in _OF_MODEL_CALLS else ("call",)

    @property
    def reads(self) -> Collection[str]:
        spec = self.settings
        names = {name for each in (spec.of.term, spec.per) if isinstance(each, Expression) for name in each.names}
        if spec.compares_arguments:
            names |= {"args", *(f"args.{name}" for name in spec.match or ())}
        return names

    @property
    def other_kinds(self) -> Collection[Kind]:
        return (*self.kinds, *self._unselected_kinds)

    @property
    def reads_of_others(self) -> Collection[str]:
        return ("args",) if self.settings.compares_arguments else ()

    @property
    def grouping(self) -> Grouping | None:
        per = self.settings.per
        if per == "episode":
            return None
        # One trace may hold several episodes, so `per: trace` reaches across them too.
        return Grouping(per if isinstance(per, Expression) else "trace", self.settings.reach, self._unselected_kinds)

    @property
    def before_call(self) -> Limit:
        return self.settings

    def restricts(self, tool: Tool) -> bool:
        return self.when.narrows_tools

    @property
    def _unselected_kinds(self) -> tuple[Kind, ...]:
        return STARTS_THE_CLOCK if self.settings.of.name == "duration" else ()
