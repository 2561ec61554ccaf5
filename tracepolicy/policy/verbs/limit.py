"""`limit` demands that a running count, total or duration stays at or below a maximum."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from tracepolicy.model.errors import suggest
from tracepolicy.policy import fields
from tracepolicy.policy.expressions import Expression, Use
from tracepolicy.policy.fields import KINDS, Duration, Kind, Match
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.phrases import joined, selector
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.validation import SettingsModel
from tracepolicy.policy.verbs.base import Grouping, Verb
from tracepolicy.support.durations import format_duration

MEASURES = ("calls", "retries", "repeats", "duration", "tokens", "cost")
STARTS_THE_CLOCK: tuple[Kind, ...] = ("call", "model")  # a duration runs from the first such event, selected or not
WORK: tuple[Kind, ...] = (*STARTS_THE_CLOCK, "retrieval")  # the agent is not waiting when one of these starts or ends
FROM_A_PERSON: tuple[Kind, ...] = ("message", "approval")
FOR_ONE_MEASURE = ("progress", "count_waiting")  # a pack's rule loses these settings when its `of` is tuned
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
    progress: Selector | None = Field(
        None, description="The calls that change something. A new one, or a new result, resets retries and repeats."
    )
    count_waiting: bool = Field(True, description="Whether a duration includes the time spent waiting for a person.")
    report: Literal["each", "first"] = Field(
        "each", description="Whether each event over the limit is a finding, or only the first in an episode."
    )

    @property
    def reach(self) -> int | None:
        """How far apart two events of a group can be and still bear on each other. None is any distance."""
        # A duration's near miss turns on the call before, however long ago that was.
        # What is new, and which event is the first, turn on all that came before too.
        return None if self.of.name == "duration" or self.progress or self.report == "first" else self.window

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
    def _keys_apply(self) -> Self:
        if self.match is not None and not self.compares_arguments:
            hint = "`match` is for retries and repeats; use `per` to group other limits"
            raise Mistake("bad-value", f"`match` does nothing for `{self.of.text}`", hint, key="match")
        if self.progress and not self.compares_arguments:
            hint = "`progress` is for retries and repeats"
            raise Mistake("bad-value", f"`progress` does nothing for `{self.of.text}`", hint, key="progress")
        if self.progress and self.progress.kinds != ("call",):
            raise Mistake("bad-value", "only a call can be progress", "remove `event`", key="progress")
        if not self.count_waiting and self.of.name != "duration":
            hint = "`count_waiting` is for a duration"
            raise Mistake("bad-value", f"`count_waiting` does nothing for `{self.of.text}`", hint, key="count_waiting")
        return self


class LimitVerb(Verb[Limit]):
    forbids = True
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
        demand = f"counts toward a limit of {spec.max_in_words} {what} {spec.group_in_words}{compared}"
        if not spec.count_waiting:
            demand += ", leaving out the time spent waiting for a person"
        if spec.progress:
            demand += f". The count starts again at a new result, or after a new {selector(spec.progress, ('call',))}"
        return demand + (". Only the first over the limit is reported" if spec.report == "first" else "")

    @property
    def needs(self) -> Collection[str]:
        return () if self.settings.count_waiting else ("messages",)

    @property
    def looks_back(self) -> bool:
        return bool(self.settings.progress) or not self.settings.count_waiting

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
        if self.settings.progress:
            return ("args", "result")
        if not self.settings.count_waiting:
            return ("paused_ns", "trace_id")
        return ("args",) if self.settings.compares_arguments else ()

    @property
    def grouping(self) -> Grouping | None:
        per = self.settings.per
        if per == "episode":
            return None
        # One trace may hold several episodes, so `per: trace` reaches across them too.
        return Grouping(per if isinstance(per, Expression) else "trace", self.settings.reach, self._unselected_kinds)

    @property
    def reach(self) -> int | None:
        return self.settings.reach

    @property
    def before_call(self) -> Limit:
        # The guard refuses every call over the limit, however many of them are reported.
        return self.settings.model_copy(update={"report": "each"})

    def restricts(self, tool: Tool) -> bool:
        return self.when.narrows_tools

    @property
    def _unselected_kinds(self) -> tuple[Kind, ...]:
        if self.settings.of.name == "duration":
            return STARTS_THE_CLOCK if self.settings.count_waiting else (*WORK, *FROM_A_PERSON)
        return ("call",) if self.settings.progress else ()
