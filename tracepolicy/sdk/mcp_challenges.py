"""This module carries out a challenge on a call that an MCP server gets, whose result must fit the tool's schema."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from jsonschema import Draft202012Validator
from mcp import types
from referencing import Registry

from tracepolicy.challenges.runs import Treatment
from tracepolicy.sdk.calls import Call
from tracepolicy.sdk.challenging import run_or_simulate_async
from tracepolicy.sdk.mcp_results import content_of, record_result, refusal
from tracepolicy.sdk.values import to_json
from tracepolicy.sdk.wrapped_results import Unwrapped, show_wrapped, unwrap_blocks

Json = dict[str, Any]
_WRAPPER = "result"  # the field in which the SDK puts a result that is no object


def payload_schema(schema: Json | None) -> Json | None:
    """Return the schema of what a tool's function returns, given the tool's `outputSchema`."""
    if schema is None or not _is_wrapped(schema):
        return schema
    return dict(schema["properties"][_WRAPPER]) | {"$defs": schema.get("$defs", {})}


def _is_wrapped(schema: Json | None) -> bool:
    return schema is not None and list(schema.get("properties") or ()) == [_WRAPPER]


async def challenged_result(
    call: Call, treatment: Treatment, schema: Json | None, run_tool: Callable[[], Awaitable[Json]]
) -> Mapping[str, Any]:
    """Run or simulate a call, record what the client gets for it, and return that as it is on the wire."""
    result = await run_or_simulate_async(treatment, run_tool)
    wire = result if treatment.runs else _simulated(result, schema)
    record_result(call, wire)
    unwrapped = _unwrap(wire, schema, treatment)
    altered = treatment.altered(unwrapped.payload)
    if altered is not unwrapped.payload and not _fits(unwrapped.wrap(altered), schema):
        treatment.failed()  # a client would refuse the result, and no model would see it
    shown = show_wrapped(call, treatment, unwrapped)
    if shown.error is None:
        record_result(call, shown.result)
        return dict(shown.result)
    call.result = shown.error
    return (
        refusal(shown.error, "human") if shown.event == "denial" else {"content": _said(shown.error), "isError": True}
    )


def _said(value: Any) -> list[Json]:
    return [{"type": "text", "text": value if isinstance(value, str) else to_json(value)}]


def _simulated(result: Any, schema: Json | None) -> Json:
    if isinstance(result, types.CallToolResult):
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)
    value = json.loads(to_json(result))
    structured = {"structuredContent": {_WRAPPER: value} if _is_wrapped(schema) else value} if schema else {}
    return {"content": _said(value), **structured}


def _unwrap(wire: Json, schema: Json | None, treatment: Treatment) -> Unwrapped:
    """Return the structured content, or else the text. Clients show one or the other, so both are altered."""
    text, structured = unwrap_blocks(wire.get("content") or None), wire.get("structuredContent")
    if structured is None:
        return Unwrapped(text.payload, lambda new: wire if new is text.payload else wire | {"content": text.wrap(new)})
    is_wrapped = _is_wrapped(schema) and isinstance(structured, dict) and _WRAPPER in structured
    payload = structured[_WRAPPER] if is_wrapped else structured

    def wrap(new: Any) -> Json:
        if new is payload:
            return wire
        said = treatment.altered(text.payload)
        content = _said(new) if content_of(wire) is structured or said is text.payload else text.wrap(said)
        return wire | {"content": content, "structuredContent": {_WRAPPER: new} if is_wrapped else new}

    return Unwrapped(payload, wrap)


def _fits(wire: Json, schema: Json | None) -> bool:
    # With an empty registry, no `$ref` is fetched.
    return schema is None or Draft202012Validator(schema, registry=Registry()).is_valid(wire.get("structuredContent"))
