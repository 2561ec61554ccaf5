"""This module rewrites a tool's JSON Schema so that it refuses the fields that it does not name."""

from typing import Any

_CHILDREN = ("properties", "patternProperties")
_BRANCHES = ("allOf", "anyOf", "oneOf")


def _modernised(schema: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the keywords of draft 7, which many tools still use, as those of 2020-12."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
    for name, needs in schema.pop("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        schema[keyword] = schema.get(keyword, {}) | {name: needs}
    return schema


def closed_schema(schema: Any, *, is_part: bool = False) -> Any:
    """Return the schema, changed to refuse each field that it does not name.

    A nested object that names none stays free-form.
    """
    if not isinstance(schema, dict):
        return schema
    schema = _modernised(schema)
    closed = dict(schema)
    for key, value in schema.items():
        if key in (*_CHILDREN, "$defs", "definitions"):
            closed[key] = {name: closed_schema(each, is_part=key not in _CHILDREN) for name, each in value.items()}
        elif key in (*_BRANCHES, "prefixItems"):
            closed[key] = [closed_schema(each, is_part=key in _BRANCHES) for each in value]
        elif key in ("items", "additionalProperties"):
            closed[key] = closed_schema(value)
    if "additionalProperties" in schema or "unevaluatedProperties" in schema:
        return closed
    is_composed = bool(schema.keys() & {"$ref", "if", *_BRANCHES})
    if not is_composed and not schema.keys() & set(_CHILDREN):
        return closed | {"additionalProperties": True} if schema.get("type") == "object" else closed
    # A part's fields are judged together with its siblings', by the schema that holds them.
    return closed if is_part else closed | {"unevaluatedProperties" if is_composed else "additionalProperties": False}
