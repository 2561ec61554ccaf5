"""A policy's `programs` adds to the table that says what each program of a command line does."""

from typing import Annotated, Any

import msgspec
from pydantic import PlainValidator, WithJsonSchema

from tracepolicy.policy.mistakes import Mistake
from tracepolicy.scan.commands.table import followed, read_program

_HINT = "docs/packs.md has the format"


def _checked(entry: Any) -> dict[str, Any]:
    """Return an entry as plain data, which has a digest and travels with events."""
    try:
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(entry or {}, enc_hook=str))
        program = read_program(plain)
    except msgspec.ValidationError as error:
        raise Mistake("bad-value", f"not an entry for a program: {error}", _HINT) from None
    if lost := next((each.like for each in program.with_subcommands() if followed(each) is None), None):
        raise Mistake("bad-value", f"the built-in table has no `{lost}`", "name a program that it has", key="like")
    return plain


ProgramEntry = Annotated[dict[str, Any], PlainValidator(_checked), WithJsonSchema({"type": ["object", "null"]})]
