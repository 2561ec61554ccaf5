"""This module checks a YAML document against a model, and says where each mistake is."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator
from pydantic_core import ErrorDetails

from tracepolicy.model.errors import Diagnostic, Place, suggest
from tracepolicy.policy.documents import Mapping, Sequence
from tracepolicy.policy.mistakes import Mistake


@dataclass
class LoadContext:
    """What the validators of one document share."""

    lists: dict[str, list[Any]] = field(default_factory=dict)
    used_lists: set[str] = field(default_factory=set)
    pack_texts: set[str] = field(default_factory=set)  # the texts that came from built-in packs
    models: dict[int, type[BaseModel]] = field(default_factory=dict)  # which model read each mapping


class Model(BaseModel):
    """A part of a YAML file. It refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=False)

    @model_validator(mode="before")
    @classmethod
    def _note_model(cls, data: Any, info: ValidationInfo) -> Any:
        if isinstance(info.context, LoadContext):
            info.context.models[id(data)] = cls
        return data


class SettingsModel(Model):
    """A model that also refuses a key left with no value, which would weaken a rule unnoticed."""

    @field_validator("*", mode="before")
    @classmethod
    def _has_a_value(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None:
            name = cls.model_fields[str(info.field_name)].alias or info.field_name
            raise Mistake("wrong-type", f"`{name}` has no value", "give it one, or leave the key out")
        return value


M = TypeVar("M", bound=Model)

_EXPECTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
    "path_type": "the path of a file or a folder",
    **dict.fromkeys(("date_type", "date_from_datetime_parsing", "date_from_datetime_inexact"), "a date: 2027-03-31"),
    **dict.fromkeys(("datetime_type", "datetime_from_date_parsing"), "a time: 2027-03-31T10:00:00Z"),
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
}


def validate(model: type[M], document: Mapping, context: LoadContext, diagnostics: list[Diagnostic]) -> M | None:
    """Return the document as the model, or None with its mistakes added to `diagnostics`."""
    try:
        return model.model_validate(document, context=context)
    except ValidationError as error:
        diagnostics.extend(_diagnostic(details, document, context) for details in error.errors())
        return None


def _diagnostic(details: ErrorDetails, document: Mapping, context: LoadContext) -> Diagnostic:
    *_, (parent, value, place) = _path_to(document, details["loc"])
    name = next((str(step) for step in reversed(details["loc"]) if isinstance(step, str) and step != "[key]"), "")
    kind, extra = details["type"], details.get("ctx", {})
    if isinstance(mistake := extra.get("error"), Mistake):
        if isinstance(value, Mapping) and mistake.key and mistake.key in value:
            place, value = value.places[mistake.key], value[mistake.key]
        column = place.source_line.find(mistake.near, place.column - 1) if mistake.near else -1
        place = replace(place, column=column + 1) if column >= 0 else place
        return Diagnostic(place, mistake.code, mistake.message, mistake.hint)
    if kind == "extra_forbidden":
        model = context.models.get(id(parent))
        known = [spec.alias or key for key, spec in model.model_fields.items()] if model else []
        hint = suggest(name, known)
        if value is None and (" " in name or name.endswith(")")):
            hint = "a comma inside { } ends the value before it; put that value in quotes"
        return Diagnostic(parent.key_places.get(name, place), "unknown-key", f"unknown key `{name}`", hint)
    if kind == "missing":
        return Diagnostic(place, "missing-key", f"`{name}` is missing", f"add `{name}:` here")
    if kind == "literal_error":
        choices = [choice.strip(" '") for choice in extra["expected"].replace(" or ", ", ").split(",")]
        given = str(details["input"])
        return Diagnostic(place, "bad-value", f"`{name}` cannot be `{given}`", suggest(given, choices))
    expected = _EXPECTED.get(kind) or details["msg"].removeprefix("Input should be ").removeprefix("Value error, ")
    problem = f"`{name}` has no value" if details["input"] is None else f"`{name}` has the wrong kind of value"
    return Diagnostic(place, "wrong-type", problem, f"it should be {expected}")


def _path_to(document: Mapping, steps: tuple[int | str, ...]) -> Iterator[tuple[Any, Any, Place]]:
    """Yield each container, value and place along a path, for as far as the document has them."""
    value: Any = document
    yield document, document, document.place
    for step in steps:
        if not isinstance(value, Mapping | Sequence) or step not in value.places:
            return
        parent: Any = value
        value = parent[step]
        yield parent, value, parent.places[step]
