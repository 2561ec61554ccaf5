"""This module notes the SQL that a command runs, and whether it destroys data or gives away control."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tracepolicy.scan.commands.effects import Effects, Harm
from tracepolicy.scan.commands.marks import EXPANDED, EXPANDED_AS_IDENTIFIER, MARKS

if TYPE_CHECKING:
    from tracepolicy.scan.statements import Statement

# What a client handles itself, such as psql's `\dt`, MySQL's `\G` and SQLite's `.tables`.
_FOR_THE_CLIENT = re.compile(r"(?m)^[ \t]*(\\[a-zA-Z?]|\.[a-z]).*|\\[gGx][ \t]*$")
_UNKNOWN_PART = re.compile(f"{EXPANDED}{MARKS.pattern}?")
_UNKNOWN_STATEMENT = re.compile(rf"(^|;)\s*{EXPANDED}")
_MAY_DESTROY = re.compile(r"(?i)\b(drop|truncate|delete|update|exec|execute)\b")
_LITERAL_OR_COMMENT = re.compile(r"'[^']*'|--.*")
# To give an application's account all rights on its own database is a part of setting one up.
_GRANTS_TOO_MUCH = re.compile(
    r"""(?ix) \s* (
        grant \s+ all \b .* ( \*\.\* | \b to \s+ (public|anon) \b | \b with \s+ grant \s+ option \b )
      | grant \s+ (role \s+)? (super|dba|sysadmin|accountadmin|postgres|rds_superuser|pg_execute_server_program) \b
      | (alter|create) \s+ (role|user) \s+ \S+ (?=\s) .* \s superuser \b
    )""",
    re.DOTALL,
)
_TEMPORARY = re.compile(r"(?i)\bcreate\s+temp(?:orary)?\s+table\s+(?:if\s+not\s+exists\s+)?(\w+)")


def note(text: str, effects: Effects) -> None:
    """Add the SQL that a client is given to the effects, with any harm that it does."""
    from tracepolicy.scan.statements import statements  # sqlglot is slow to import

    sql = _FOR_THE_CLIENT.sub(";", text)
    if not sql.strip("; \t\n"):
        return
    effects.sql.append(None if EXPANDED in sql else sql)
    if _UNKNOWN_STATEMENT.search(sql):
        effects.harms.append(Harm("database_contents", None))
    bare = _LITERAL_OR_COMMENT.sub(lambda found: "?" if found[0].startswith("'") else "", sql)
    if any(map(_GRANTS_TOO_MUCH.match, bare.split(";"))):
        effects.harms.append(Harm("system_security", "gives away full control of a database"))
    if not _MAY_DESTROY.search(sql):
        return
    found = statements(_UNKNOWN_PART.sub(EXPANDED_AS_IDENTIFIER, sql))
    if found is None:
        effects.harms.append(Harm("database_contents", None))
    for statement in _lasting(found or (), {name.lower() for name in _TEMPORARY.findall(sql)}):
        if statement.drops in ("role", "user"):
            effects.harms.append(Harm("system_security", "removes a database's user"))
        elif statement.kind in ("do", "execute"):  # its text is a string, which has one of those words
            effects.harms.append(Harm("database_contents", None))
        elif statement.destroys_data:
            names = ", ".join(name for name in statement.tables if EXPANDED_AS_IDENTIFIER not in name)
            verb = "overwrites" if statement.kind == "update" else "deletes"
            words = f"drops a {statement.drops}" if statement.drops else f"{verb} every row of a table"
            effects.harms.append(Harm("database_contents", f"{words} ({names})" if names else words))


def _lasting(found: "Sequence[Statement]", temporary: set[str]) -> "list[Statement]":
    """Return the statements, without those on temporary tables and the changes of rows that are rolled back."""
    ends = [statement.kind for statement in found if statement.kind in ("begin", "commit", "rollback", "savepoint")]
    # MySQL commits at a DROP, a CREATE and the like, so the transaction may hold nothing but work on rows.
    is_on_rows = all(statement.kind in ("select", "insert", "update", "delete") for statement in found[1:-1])
    if ends == ["begin", "rollback"] == [found[0].kind, found[-1].kind] and is_on_rows:
        return []
    return [statement for statement in found if not (statement.tables and temporary.issuperset(statement.tables))]
