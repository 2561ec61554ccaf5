"""This module defines when two events have "the same arguments", for approvals, retries and repeats."""

from collections.abc import Sequence

from tracepolicy.model.masks import QUOTED_MASKS
from tracepolicy.policy.expressions.names import json_path
from tracepolicy.sql.query import Query


def arguments_key(query: Query, match: Sequence[str] | None, row: str) -> str:
    """Return SQL for a text that is equal exactly when the arguments are the same, and NULL when they are unknown.

    With `match`, only those arguments are compared.
    """
    if match is None:
        return f"coalesce({row}.args_key, {row}.args_digest)"
    if not match:
        return "''"

    def field(name: str) -> str:
        paths = dict.fromkeys((json_path([name]), json_path(name.split("."))))
        return (
            f"coalesce({', '.join(f'json_extract({row}.args, {query.bind(path)})::VARCHAR' for path in paths)}, 'null')"
        )

    key = f"concat_ws(',', {', '.join(map(field, match))})"
    is_masked = " OR ".join(f"contains({key}, {query.bind(mask)})" for mask in QUOTED_MASKS)
    is_known = f"{row}.args_key IS NOT NULL OR ({row}.args IS NOT NULL AND NOT ({is_masked}))"
    return f"CASE WHEN {is_known} THEN {key} END"
