"""These types read and check the kinds of value that a policy's keys take."""

import re
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
)

from tracepolicy.model.errors import suggest
from tracepolicy.policy.expressions import Expression, Use, read_expression
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import LoadContext
from tracepolicy.support.durations import DURATION_HINT, parse_duration

T = TypeVar("T")

Kind = Literal["call", "model", "message", "approval", "stop", "resume", "retrieval"]
KINDS: tuple[Kind, ...] = get_args(Kind)
KINDS_WITH_RESULTS: tuple[Kind, ...] = ("call", "retrieval")  # each has a name, arguments, a result and an outcome
Effect = Literal["read", "write", "irreversible", "unknown"]
Outcome = Literal["ok", "failed", "blocked"]
Returns = Literal["sensitive", "untrusted"]
Spelling = Literal["exact", "any"]
Severity = Literal["low", "medium", "high", "critical"]
Blocker = Literal["policy", "permission", "human", "model"]

_LARGEST_AMOUNT = Decimal(10) ** 18


def context_of(info: ValidationInfo) -> LoadContext:
    return info.context if isinstance(info.context, LoadContext) else LoadContext()


def listed(value: Any) -> Any:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _some(value: Any) -> Any:
    if value == []:
        raise Mistake("bad-value", "an empty list matches nothing", "give a value, or leave the key out")
    return listed(value)


def _text(value: Any) -> Any:
    """Turn a number into text, since a name that YAML took for a number is still a name."""
    return str(value) if type(value) in (int, float) else value


def _id(text: str) -> str:
    if not re.fullmatch(r"\w[\w.:/-]*", text):
        raise Mistake("bad-value", f"`{text}` cannot be an id", "use letters, digits and - _ . : /")
    return text


def expand_lists(value: Any, info: ValidationInfo) -> Any:
    """Return one value or several as a list, with each `{list: name}` replaced by that list's entries."""
    context, entries = context_of(info), []
    for entry in listed(value):
        if isinstance(entry, dict) and entry.keys() == {"list"}:
            name = str(entry["list"])
            if name not in context.lists:
                raise Mistake("unknown-list", f"there is no list `{name}`", suggest(name, context.lists), near=name)
            context.used_lists.add(name)
            entries += context.lists[name]
        else:
            entries.append(entry)
    return entries


def duration(value: Any) -> int:
    """Return a time such as `15m` in nanoseconds."""
    try:
        return parse_duration(str(value))
    except ValueError as error:
        raise Mistake("bad-duration", str(error), DURATION_HINT) from error


def amount(value: Any) -> Decimal:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or not 0 <= number < _LARGEST_AMOUNT:
        raise Mistake("bad-value", f"`{value}` is not a number of zero or more", "write it in digits, such as 1000.50")
    return number


def expression(value: Any, use: Use, info: ValidationInfo, *, is_from_pack: bool = False) -> Expression:
    """Read an expression, and note which of the policy's lists it uses.

    `is_from_pack` is for an expression that was cut from a longer text of a pack.
    """
    if isinstance(value, bool | int | float):
        value = str(value).lower()
    if not isinstance(value, str) or not value.strip():
        raise Mistake("wrong-type", "an expression is needed here", "write one, such as args.amount > 100")
    context = context_of(info)
    read = read_expression(value, use, context.lists)
    context.used_lists.update(read.lists)
    return replace(read, is_from_pack=is_from_pack or value in context.pack_texts)


def _reader(use: Use) -> Callable[[Any, ValidationInfo], Expression]:
    return lambda value, info: expression(value, use, info)


def without_evaluations(read: Expression | None, place: str) -> None:
    """Refuse an evaluation where it would change the events, since every rule would then rest on it unawares."""
    if read and "evaluations" in read.names:
        raise Mistake("bad-value", f"{place} cannot read `evaluations`", "read them in a rule", near="evaluations")


def argument_name(name: str) -> str:
    return name.removeprefix("args.")


class _OneOrList:
    """A marker that lets the JSON Schema of a list accept a single item too."""

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        several = handler(core)
        return {"anyOf": [several["items"], several]}


_EXPRESSION_SCHEMA = WithJsonSchema({"type": ["string", "boolean"]})
_ENTRY = {
    "anyOf": [
        {"type": ["string", "number"]},
        {"type": "object", "properties": {"list": {"type": "string"}}, "required": ["list"]},
    ]
}

Text = Annotated[str, BeforeValidator(_text), WithJsonSchema({"type": ["string", "number"]})]
Id = Annotated[Text, AfterValidator(_id)]
Some = Annotated[tuple[T, ...], BeforeValidator(_some), _OneOrList()]
Entries = Annotated[
    tuple[Text, ...],
    BeforeValidator(expand_lists),
    WithJsonSchema({"anyOf": [_ENTRY, {"type": "array", "items": _ENTRY}]}),
]
Duration = Annotated[
    int, PlainValidator(duration), WithJsonSchema({"type": "string", "pattern": r"^[0-9.]+ ?(ms|s|m|h|d)$"})
]
Amount = Annotated[Decimal, PlainValidator(amount), WithJsonSchema({"type": "number", "minimum": 0})]
Condition = Annotated[Expression, PlainValidator(_reader(Use("bool"))), _EXPRESSION_SCHEMA]
PairCondition = Annotated[Expression, PlainValidator(_reader(Use("bool", other=True))), _EXPRESSION_SCHEMA]
SpanCondition = Annotated[Expression, PlainValidator(_reader(Use("bool", span=True))), _EXPRESSION_SCHEMA]
TextValue = Annotated[Expression, PlainValidator(_reader(Use("text"))), _EXPRESSION_SCHEMA]
Match = Annotated[
    tuple[Annotated[Text, AfterValidator(argument_name)], ...] | None,
    Field(description="Compare only these arguments; [] compares the tool alone."),
]
