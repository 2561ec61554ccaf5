"""A policy's inventory, its `tools`, says what each tool does and where its calls can reach."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.fields import Condition, Effect, Returns, Some, Spelling, Text, argument_name
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import Model, SettingsModel
from tracepolicy.scan.destinations import KINDS_OF, UNDECLARED_KINDS, WITH_COMMANDS, Declared, Kind


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        hint = f"see {error.json_path.replace('$', 'schema')}"
        raise Mistake("bad-schema", f"not a JSON Schema: {error.message}", hint) from error
    return schema


def _on_arguments(condition: Expression) -> Expression:
    """Refuse a condition on anything that the guard might not know before the call, or know differently."""
    if others := sorted(condition.names - {"args", "lists"}):
        raise Mistake("bad-value", f"a variant cannot read `{others[0]}`", "test only `args`", near=others[0])
    return condition


_Destinations = dict[Annotated[str, AfterValidator(argument_name)], Declared]


class Variant(SettingsModel):
    """What differs for those calls of a tool whose arguments meet `where`."""

    where: Annotated[Condition, AfterValidator(_on_arguments)]
    effect: Effect | None = None
    scope: Text | None = None
    destinations: _Destinations | None = None


class Tool(Model):
    """What the inventory says about one tool, or about all that match a glob."""

    effect: Effect = "unknown"
    scope: Text | None = Field(None, description="The permission that the tool holds, such as payments.")
    returns: Some[Returns] = ()
    destinations: _Destinations | None = Field(
        None, description="Which arguments say where the call reaches. {} says that none does."
    )
    args_schema: Annotated[dict[str, Any], AfterValidator(_json_schema)] | None = Field(None, alias="schema")
    description: str | None = None
    spelling: Spelling = Field("exact", description="any: also the name in another case, or behind a namespace.")
    variants: tuple[Variant, ...] = Field((), description="What differs by a call's arguments. The first that holds.")

    @cached_property
    def forms(self) -> tuple["Tool", ...]:
        """The entry for a call that meets no variant, and then that for each variant."""
        own = {name: getattr(self, name) for name in self.model_fields_set - {"variants"}}
        changes = ({name: getattr(each, name) for name in each.model_fields_set - {"where"}} for each in self.variants)
        return tuple(Tool.model_construct(**own | change) for change in ({}, *changes))

    @property
    def effects(self) -> list[Effect]:
        """The effects that its calls can have."""
        return list(dict.fromkeys(form.effect for form in self.forms))

    @property
    def scopes(self) -> list[str]:
        """The scopes that its calls can have."""
        return list(dict.fromkeys(form.scope for form in self.forms if form.scope))

    @property
    def destination_arguments(self) -> list[str]:
        """The arguments that any of its forms declares as destinations."""
        return list(dict.fromkeys(path for form in self.forms for path in form.destinations or ()))

    @property
    def with_every_destination(self) -> "Tool":
        """An entry that has every kind of destination that any of the forms has, for arguments that cannot be read."""
        kinds = {kind for form in self.forms for kind in (form.destinations or {}).values()}
        if any(form.destinations is None for form in self.forms):
            kinds.add("text")  # it holds the same kinds as undeclared arguments do
        return Tool.model_construct(destinations={kind: kind for kind in sorted(kinds)})

    @property
    def shell_arguments(self) -> dict[str, Declared]:
        """The arguments that hold a command line. A tool that declares none may have one of the usual two."""
        declared = {name: kind for name, kind in (self.destinations or {}).items() if kind in WITH_COMMANDS}
        return declared or {"command": "shell", "cmd": "shell"}

    @property
    def destination_kinds(self) -> frozenset[Kind]:
        """The kinds of destination that the tool's arguments can hold."""
        if self.destinations is None:
            return UNDECLARED_KINDS
        return frozenset(kind for declared in self.destinations.values() for kind in KINDS_OF[declared])
