"""This module makes up values that fit a JSON Schema or a Python type: simulated results, and missing arguments."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

DONE = "ok"

_DEEPEST = 8
_OF_FORMAT = {
    "date": "2026-01-05",
    "date-time": "2026-01-05T10:00:00Z",
    "time": "10:00:00Z",
    "uuid": "00000000-0000-4000-8000-000000000001",
    "email": "someone@simulated.example",
    "uri": "https://simulated.example/",
    "decimal": "1",
}


def simulated_result(returns: Any, arguments: Mapping[str, Any]) -> Any:
    """Return a result that reports success, for a return annotation or a JSON Schema. With neither it is a text."""
    if isinstance(returns, dict):
        return sample(returns, arguments)
    if returns is not None:
        # A type that cannot be made gets the text, and the user can give a result of their own.
        with suppress(Exception):
            return msgspec.convert(sample(msgspec.json.schema(returns), arguments), returns)
        with suppress(Exception):
            adapter = sys.modules["pydantic"].TypeAdapter(returns)
            return adapter.validate_python(sample(adapter.json_schema(), arguments))
    return DONE


def sample(schema: Any, known: Mapping[str, Any], root: Any = None, depth: int = 0) -> Any:
    """Return a value that fits a JSON Schema. A field takes the `known` value of its name, if that has its type."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return DONE
    root = root or schema
    if isinstance(reference := schema.get("$ref"), str):
        *_, group, name = ["", *reference.split("/")]
        return sample(root.get(group, {}).get(name), known, root, depth + 1)
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        choice = next((each for each in choices if each != {"type": "null"}), choices[0])
        return sample(choice, known, root, depth + 1)
    match type_of(schema):
        case "object":
            return _object(schema, known, root, depth)
        case "array":
            items = schema.get("prefixItems") or [schema.get("items")] * min(schema.get("minItems", 0), 100)
            return [sample(item, known, root, depth + 1) for item in items]
        case "integer" | "number":
            least = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            return min(max(least, 1), schema.get("maximum", max(least, 1)))
        case "boolean":
            return True
        case "null":
            return None
        case _:
            return _OF_FORMAT.get(schema.get("format", ""), DONE.ljust(min(schema.get("minLength", 0), 1000), "k"))


def type_of(schema: Any) -> str | None:
    """Return the JSON type that a schema asks for, other than null if it allows several."""
    if not isinstance(schema, dict):
        return None
    named = schema.get("type", "object" if "properties" in schema else None)
    types = named if isinstance(named, list) else [named, *map(type_of, schema.get("anyOf", ()))]
    return next((each for each in types if each not in (None, "null")), "null" if "null" in types else None)


def _object(schema: dict[str, Any], known: Mapping[str, Any], root: Any, depth: int) -> dict[str, Any]:
    fields = schema.get("properties") or {}
    if not fields:
        values = schema.get("additionalProperties", True)
        choices = values.get("anyOf", [values]) if isinstance(values, dict) else [values]
        takes_text = any(each in (True, {}, {"type": "string"}) for each in choices)
        return {"status": DONE} if takes_text else {}
    made = {name: sample(fields.get(name), known, root, depth + 1) for name in schema.get("required", ())}
    for name, value in made.items():
        is_free = isinstance(fields.get(name), dict) and not fields[name].keys() & {"enum", "const", "$ref"}
        is_number = type_of(fields.get(name)) == "number" and type(known.get(name)) is float
        if is_free and name in known and (type(known[name]) is type(value) or is_number):
            made[name] = known[name]
    return made
