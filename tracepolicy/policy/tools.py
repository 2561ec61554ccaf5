"""A policy's inventory, its `tools`, says what each tool does and where its calls can reach."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from tracepolicy.policy.fields import Effect, Returns, Some, Text, argument_name
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import Model
from tracepolicy.scan.destinations import KINDS_OF, UNDECLARED_KINDS, Declared, Kind


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        hint = f"see {error.json_path.replace('$', 'schema')}"
        raise Mistake("bad-schema", f"not a JSON Schema: {error.message}", hint) from error
    return schema


class Tool(Model):
    """What the inventory says about one tool, or about all that match a glob."""

    effect: Effect = "unknown"
    scope: Text | None = Field(None, description="The permission that the tool holds, such as payments.")
    returns: Some[Returns] = ()
    destinations: dict[Annotated[str, AfterValidator(argument_name)], Declared] | None = Field(
        None, description="Which arguments say where the call reaches. {} says that none does."
    )
    args_schema: Annotated[dict[str, Any], AfterValidator(_json_schema)] | None = Field(None, alias="schema")
    description: str | None = None

    @property
    def destination_kinds(self) -> frozenset[Kind]:
        """The kinds of destination that the tool's arguments can hold."""
        if self.destinations is None:
            return UNDECLARED_KINDS
        return frozenset(kind for declared in self.destinations.values() for kind in KINDS_OF[declared])
