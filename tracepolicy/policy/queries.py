"""This module checks a `sql` rule's query as the policy loads: it must be one SELECT that reads only `events`."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from tracepolicy.policy.expressions.scratch import scratch_database
from tracepolicy.policy.mistakes import Mistake

# What a query sees as `events`: each column's type, and its value in the engine's table.
QUERY_COLUMNS = {
    **{
        name: ("VARCHAR", name)
        for name in (
            *("kind", "episode", "trace_id", "span_id", "parent_id", "tool", "call_id", "effect", "scope", "outcome"),
            *("blocked_by", "error", "text", "model", "decision", "approver", "role", "method", "agent", "user"),
            *("tenant", "scenario", "service", "service_version", "environment"),
        )
    },
    "position": ("BIGINT", "row_number() OVER (PARTITION BY episode_no ORDER BY seq)"),
    "time": ("TIMESTAMP", "make_timestamp(start_ns // 1000)"),
    "start_ns": ("BIGINT", "start_ns"),
    "end_ns": ("BIGINT", "end_ns"),
    "args": ("JSON", "args::JSON"),
    "result": ("JSON", "result::JSON"),
    "input_tokens": ("BIGINT", "input_tokens"),
    "output_tokens": ("BIGINT", "output_tokens"),
    "attributes": ("MAP(VARCHAR, VARCHAR)", "attributes"),
    "resource": ("JSON", "resource::JSON"),
}
TIME_COLUMNS = ("time", "start_ns", "end_ns")

_TABLE_FUNCTIONS = {"unnest", "range", "generate_series", "json_each", "json_tree"}
# These read the clock, the settings or the catalogue, though DuckDB does not mark them as unstable.
_OUTSIDE = ("current_", "get_", "getenv", "getvariable", "pg_", "has_", "localtime", "json_serialize", "ago", "today")


def check_query(query: str) -> str:
    """Return the query without its final semicolon. Raises `Mistake` if a rule may not run it."""
    import duckdb

    query = query.strip().rstrip("; \n")
    with scratch_database().cursor() as database:
        parsed = _parsed(query)
        if parsed["error"] and parsed["error_type"] == "parser":
            raise Mistake("bad-query", parsed["error_message"], "write one SELECT in DuckDB's SQL")
        if parsed["error"] or len(parsed["statements"]) != 1:
            raise _refused("anything but one SELECT")
        _check_tree(parsed["statements"][0])
        columns = ", ".join(f'"{name}" {kind}' for name, (kind, _) in QUERY_COLUMNS.items())
        database.execute(f"CREATE TEMP TABLE events ({columns})")
        try:
            returned = database.sql(f"FROM (\n{query}\n)")
        except duckdb.Error as error:
            hint = f"`events` has: {', '.join(QUERY_COLUMNS)}"
            raise Mistake("bad-query", str(error).splitlines()[0], hint) from error
        if "span_id" not in returned.columns and [str(kind) for kind in returned.types] != ["VARCHAR"]:
            raise Mistake("bad-query", "the query does not return span ids", "select `span_id`")
    return query


@cache
def names_in(query: str) -> frozenset[str]:
    """Return the names in the query's references to columns. `*` names none."""
    return frozenset(name.lower() for node in _nodes(_parsed(query)) for name in node.get("column_names", ()))


@cache
def texts_in(query: str) -> frozenset[str]:
    """Return the query's text constants."""
    return frozenset(node["value"] for node in _nodes(_parsed(query)) if isinstance(node.get("value"), str))


def _parsed(query: str) -> Any:
    with scratch_database().cursor() as database:
        return json.loads(database.execute("SELECT json_serialize_sql(?::VARCHAR)", [query]).fetchall()[0][0])


def _refused(what: str) -> Mistake:
    return Mistake("bad-query", f"a rule's query cannot use {what}", "it can only read `events`")


def _check_tree(statement: Any) -> None:
    nodes = list(_nodes(statement))
    tables = {"events"} | {entry["key"].lower() for node in nodes for entry in node.get("cte_map", {}).get("map", ())}
    for node in nodes:
        kind = node.get("type") if isinstance(node.get("type"), str) else ""
        if kind == "BASE_TABLE" and (node["table_name"].lower() not in tables or node["schema_name"]):
            raise _refused(f"the table `{node['table_name']}`")
        if kind == "TABLE_FUNCTION" and (name := node["function"]["function_name"]).lower() not in _TABLE_FUNCTIONS:
            raise _refused(f"`{name}`")
        if kind == "SHOW_REF" or node.get("sample") or str(kind).startswith(("INSERT", "UPDATE", "DELETE", "MERGE")):
            raise _refused("anything but a plain SELECT")
        name = (node.get("function_name") or "".join(node.get("column_names", ()))).lower()
        is_clock = name in ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
        if is_clock or ("function_name" in node and (name in _unstable_functions() or name.startswith(_OUTSIDE))):
            raise _refused(f"`{name}`")


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(child)


@cache
def _unstable_functions() -> frozenset[str]:
    """Return the functions whose result can vary in every form.

    `+` and `hour` have forms that read the time zone, but that is fixed to UTC.
    """
    with scratch_database().cursor() as database:
        rows = database.execute(
            "SELECT function_name FROM duckdb_functions() GROUP BY ALL HAVING bool_and(stability != 'CONSISTENT')"
        )
        return frozenset(name for (name,) in rows.fetchall()) | {"age"}
