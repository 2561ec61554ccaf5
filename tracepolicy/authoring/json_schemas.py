"""This module makes JSON Schemas for editors from the models that load policies and case files."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from tracepolicy.authoring.cases import CaseFile
from tracepolicy.policy.includes import Include, pack_names
from tracepolicy.policy.models import VERBS, Policy
from tracepolicy.policy.texts import BUILTIN

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """Show only text and boolean defaults. Many others are not held as written, such as durations."""
        inner = self.generate_inner(schema["schema"])
        return inner | {"default": schema["default"]} if isinstance(schema.get("default"), str | bool) else inner


def policy_schema() -> dict[str, Any]:
    schema = Policy.model_json_schema(schema_generator=_Generator)
    reference = {"anyOf": [{"enum": [BUILTIN + name for name in pack_names()]}, {"type": "string"}]}
    include = Include.model_json_schema(schema_generator=_Generator)
    include["properties"]["pack"] = {"description": include["properties"]["pack"]["description"], **reference}
    schema["$defs"]["Include"] = {"anyOf": [reference, include]}
    entry = {"$ref": "#/$defs/Include"}
    schema["properties"]["include"] = {
        "description": "Packs and other policies, whose rules come before this one's.",
        "anyOf": [entry, {"type": "array", "items": entry}],
    }
    schema["$defs"]["Rule"]["oneOf"] = [{"required": [verb]} for verb in VERBS]
    return _DIALECT | schema | {"title": "A tracepolicy policy"}


def cases_schema() -> dict[str, Any]:
    return _DIALECT | CaseFile.model_json_schema(schema_generator=_Generator) | {"title": "A tracepolicy case file"}
