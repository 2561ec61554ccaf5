"""This module gives an object of arguments, which rules can read, to each call that is not of a function tool."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from agents import ToolApprovalItem
from agents.editor import ApplyPatchOperation
from agents.run_context import RunContextWrapper
from agents.run_internal.tool_execution import coerce_apply_patch_operations, coerce_shell_call

Arguments = Mapping[str, Any]


def calls_in(item: ToolApprovalItem) -> list[tuple[Arguments | str, str | None]]:
    """Return the arguments and the id of each call that an interruption asks about, as the guard will see them."""
    raw = item.raw_item
    match raw.get("type") if isinstance(raw, Mapping) else getattr(raw, "type", None):
        case "custom_tool_call":
            return [(of_custom(item.arguments or ""), item.call_id)]
        case "shell_call":
            return [(of_shell(coerce_shell_call(raw).action), item.call_id)]
        case "apply_patch_call":
            operations = coerce_apply_patch_operations(raw, context_wrapper=RunContextWrapper(None))
            return [(of_patch(operation), None) for operation in operations]
    return [(item.arguments or "{}", item.call_id)]


def of_custom(text: str) -> Arguments:
    return {"input": text}


def of_shell(action: Any) -> Arguments:
    """Add `command`, which rules on other shells read, and in which a list of commands cannot pass for one's words."""
    return dataclasses.asdict(action) | {"command": "\n".join(action.commands)}


def of_patch(operation: ApplyPatchOperation) -> Arguments:
    paths = [operation.path, *([operation.move_to] if operation.move_to else [])]
    return {"type": operation.type, "paths": paths} | ({} if operation.diff is None else {"input": operation.diff})
