"""This module keeps values within a tool's `outputSchema`, since a client throws away a result that breaks it."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from referencing import Registry

from tracepolicy.challenges.samples import sample
from tracepolicy.proxy.messages import Json, dump

_MORE_FORMATS = {
    "duration": "PT1S",
    "hostname": "simulated.example",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "url": "https://simulated.example/",
}
_LONGEST, _MOST_REPAIRS = 1000, 100

Steps = tuple[str | int, ...]  # the keys and indexes that lead to a part of a value


class OutputSchema:
    """The schema of a tool's `structuredContent`. One that is faulty, or refers to another document, fits nothing."""

    def __init__(self, schema: Json) -> None:
        self.schema: Json = plain(schema)

    def fits(self, value: Any, original: Any = None) -> bool:
        """Tell whether a client would accept a value that was made from `original`.

        Clients differ in the formats that they check, so a text with a `format` fits only if it is unchanged.
        """
        return self._errors(value, original) == []

    def repaired(self, value: Any) -> Any:
        """Return a made-up value with other values in the places that break the schema, as far as some are found."""
        for _ in range(_MOST_REPAIRS):
            errors = self._errors(value) or []
            attempts = (
                replaced(value, tuple(each.absolute_path), new) for each in errors for new in self._remedies(each)
            )
            better = next(
                (each for each in attempts if _kinds(self._errors(each) or errors) < _kinds(errors) or self.fits(each)),
                None,
            )
            if better is None:
                break
            value = better
        return value

    def _errors(self, value: Any, original: Any = None) -> list[ValidationError] | None:
        known = {text for _, text in texts_in(original)}

        def unchanged(_: Any, name: str, text: Any, __: Any) -> Iterator[ValidationError]:
            if isinstance(text, str) and text not in known and text != _of_format(name):
                yield ValidationError(f"it may be no {name}")

        dialect = Draft7Validator if "draft-0" in str(self.schema.get("$schema")) else Draft202012Validator
        kind = validators.extend(dialect, {"format": unchanged})  # type: ignore[no-untyped-call]
        # With `$schema`, a reference to the root would bring back the library's own `format`.
        root = {name: each for name, each in self.schema.items() if name != "$schema"}
        try:
            return list(kind(root, registry=Registry()).iter_errors(plain(value)))  # this registry fetches nothing
        except Exception:  # the schema is the server's, and the library does not check it
            return None

    def _remedies(self, error: ValidationError) -> Iterator[Any]:
        """Yield values that may do in the place of an error."""
        schema: Any = error.schema
        value: Any = error.instance
        with suppress(TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            yield from [schema["default"]] if "default" in schema else ()
            yield from schema.get("examples", ())
            if isinstance(value, str):
                yield from (_of_format(schema.get("format", "")), value[: schema.get("maxLength")])
                yield from _matching(schema.get("pattern", ""))
            elif isinstance(value, int | float):
                yield from _numbers(schema)
            elif isinstance(value, dict):
                members = schema.get("properties", {})
                yield {name: sample(members.get(name), {}, self.schema) for name in schema.get("required", ())} | value
                yield {}
            for inner in error.context or ():  # the errors under each choice of an `anyOf`
                yield from (replaced(value, tuple(inner.relative_path), new) for new in self._remedies(inner))
            yield None


def plain(value: Any) -> Any:
    """Return a message's value with floats for its decimals."""
    return json.loads(dump(value))


def texts_in(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, str]]:
    if isinstance(value, str):
        yield steps, value
    elif isinstance(value, dict | list):
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(part, (*steps, step))


def replaced(whole: Any, steps: Steps, new: Any) -> Any:
    """Return a copy of a value that has another value in one place."""
    if not steps:
        return new
    changed = whole.copy()
    changed[steps[0]] = replaced(whole[steps[0]], steps[1:], new)
    return changed


def _kinds(errors: list[ValidationError]) -> Counter[tuple[Steps, Steps]]:
    return Counter((tuple(each.absolute_path), tuple(each.absolute_schema_path)) for each in errors)


def _of_format(name: str) -> Any:
    return _MORE_FORMATS.get(name) or sample({"format": name}, {})


def _numbers(schema: Json) -> Iterator[float]:
    limits = [schema[key] for key in ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum") if key in schema]
    step = schema.get("multipleOf", 1)
    yield step
    for limit in limits:
        yield from ((math.floor(limit / step) + more) * step for more in (0, 1, -1))
    yield sum(limits) / max(len(limits), 1)


def _matching(pattern: str) -> Iterator[str]:
    """Yield a short text that a regular expression is likely to match."""
    parser = re._parser  # type: ignore[attr-defined]

    def spelled(nodes: Any) -> str:
        return "".join(one(str(kind), value) for kind, value in nodes)

    def one(kind: str, value: Any) -> str:
        match kind:
            case "LITERAL":
                return chr(value)
            case "RANGE":
                return chr(value[0])
            case "IN":
                return "x" if str(value[0][0]) == "NEGATE" else spelled(value[:1])
            case "CATEGORY":
                return {"CATEGORY_DIGIT": "1", "CATEGORY_SPACE": " "}.get(str(value), "x")
            case "MAX_REPEAT" | "MIN_REPEAT":
                return (spelled(value[2]) * min(value[0], _LONGEST))[:_LONGEST]
            case "SUBPATTERN":
                return spelled(value[-1])
            case "BRANCH":
                return spelled(value[1][0])
        return "x" if kind in ("ANY", "NOT_LITERAL") else ""

    try:
        yield spelled(parser.parse(pattern))
    except re.error:  # JavaScript's syntax is not quite Python's
        return
