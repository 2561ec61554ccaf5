"""This module reads the tool definitions that frameworks record on model calls.

They name arguments that no call has used yet.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

DEFINITION_KEYS = re.compile(
    r"^(gen_ai\.tool\.definitions|ai\.prompt\.tools|mlflow\.chat\.tools|llm\.tools\.\d+\.tool\.json_schema)$"
)
_SCHEMA_KEYS = ("parameters", "inputSchema", "input_schema", "parameters_json_schema")
_HINTS = ("readOnlyHint", "destructiveHint", "openWorldHint")
_DESCRIPTION_KEYS = ("gen_ai.tool.description", "tool.description")
_NAME_KEYS = ("gen_ai.tool.name", "tool.name")
_ANNOTATIONS = ("title", "description", "default", "examples", "$schema")
_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_INNER_SCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf")


@dataclass(frozen=True)
class Definition:
    """A tool's name, the JSON Schema of its arguments if that is valid, and what else it says of itself."""

    name: str
    schema: dict[str, Any] | None
    description: str = ""
    hints: dict[str, bool] = field(default_factory=dict)  # MCP's annotations, such as `readOnlyHint`

    @property
    def arguments(self) -> list[str]:
        return list((self.schema or {}).get("properties", ()))


def recorded_definitions(rows: pl.DataFrame) -> pl.Series:
    """Return the distinct texts in a span table that define tools."""
    entries = rows["attributes"].explode(empty_as_null=False, keep_nulls=False).struct.unnest()
    return entries.filter(pl.col("key").str.contains(DEFINITION_KEYS.pattern))["value"].drop_nulls().unique()


def recorded_descriptions(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each distinct `tool` and `description` that the span of a call records."""
    entries = rows.select("attributes").with_row_index().explode("attributes", empty_as_null=False, keep_nulls=False)
    entries = entries.unnest("attributes")
    names = entries.filter(pl.col("key").is_in(_NAME_KEYS)).select("index", tool="value")
    texts = entries.filter(pl.col("key").is_in(_DESCRIPTION_KEYS)).select("index", description="value")
    return names.join(texts, on="index").drop("index").drop_nulls().unique()


def definitions_in(texts: Iterable[str]) -> Iterator[Definition]:
    """Yield the definitions in these texts, and pass over a text that cannot be read."""
    for text in texts:
        try:
            yield from _read(text)
        except (ValueError, RecursionError):  # cut short or masked; the calls still show the arguments
            continue


def _read(value: Any) -> Iterator[Definition]:
    if isinstance(value, str):
        value = json.loads(value)
    if isinstance(value, list):
        for item in value:
            yield from _read(item)
    elif isinstance(value, dict) and isinstance(value.get("function"), dict):
        yield from _read(value["function"])
    elif isinstance(value, dict) and isinstance(value.get("name"), str) and value["name"]:
        schema = next((_bare(value[key]) for key in _SCHEMA_KEYS if isinstance(value.get(key), dict)), None)
        description = value["description"] if isinstance(value.get("description"), str) else ""
        yield Definition(value["name"], schema if schema and _is_valid(schema) else None, description, _hints(value))


def _hints(definition: dict[str, Any]) -> dict[str, bool]:
    """Return MCP's annotations. Pydantic AI keeps them under `metadata`, LangChain in it, and Python in snake case."""
    metadata = definition.get("metadata")
    holders = (definition.get("annotations"), metadata, isinstance(metadata, dict) and metadata.get("annotations"))
    given = {
        key.replace("_", "").lower(): value for each in holders if isinstance(each, dict) for key, value in each.items()
    }
    return {name: given[name.lower()] for name in _HINTS if isinstance(given.get(name.lower()), bool)}


def _is_valid(schema: dict[str, Any]) -> bool:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError:
        return False
    return True


def _bare(schema: Any) -> Any:
    """Return a schema without its titles, descriptions and examples, which constrain nothing."""
    if not isinstance(schema, dict):
        return list(map(_bare, schema)) if isinstance(schema, list) else schema
    bare = {key: value for key, value in schema.items() if key not in _ANNOTATIONS and value is not None}
    for key, value in bare.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            bare[key] = {name: _bare(each) for name, each in value.items()}
        elif key in _INNER_SCHEMAS:
            bare[key] = _bare(value)
        elif key == "type" and isinstance(value, str):
            bare[key] = value.lower()  # Gemini writes STRING
    return bare
