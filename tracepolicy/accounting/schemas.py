"""This module looks up a dotted name in the JSON Schema of a tool's arguments."""

from typing import Any


def schema_has(schema: Any, name: str) -> bool:
    """Tell whether a JSON Schema lists this dotted name."""
    for step in name.split("."):
        fields = _fields_in(schema)[1]
        if not isinstance(fields, dict) or step not in fields:
            return False
        schema = fields[step]
    return True


def schema_lacks(schema: Any, name: str) -> bool:
    """Tell whether a JSON Schema lists the fields at the place of this dotted name, and not the name."""
    for step in name.split("."):
        schema, fields = _fields_in(schema)
        if not isinstance(fields, dict) or schema.keys() & {"anyOf", "oneOf", "allOf", "patternProperties"}:
            return False
        if step not in fields:
            return bool(fields) and schema.get("additionalProperties", False) is False
        schema = fields[step]
    return False


def _fields_in(schema: Any) -> tuple[Any, Any]:
    """Return a schema, or that of its items if it is a list's, with its properties."""
    while isinstance(schema, dict) and isinstance(schema.get("items"), dict):
        schema = schema["items"]
    return schema, schema.get("properties") if isinstance(schema, dict) else None
