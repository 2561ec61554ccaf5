"""This module ties a call that is being recorded to the MCP request that carries it out.

Every framework's MCP tools go through `ClientSession.send_request` of the `mcp` package, so that is wrapped. It tells a
server that guards its calls who is calling, and notes on the client's call that the server blocked it.
"""

import functools
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tracepolicy.model import attributes as names
from tracepolicy.model.span_records import SpanRecord
from tracepolicy.sdk.calls import PAUSED, Call, running_call
from tracepolicy.sdk.current import agent_name, episode_attributes
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.mcp_callers import CALLER_KEY, McpCaller
from tracepolicy.sdk.mcp_results import blocked_by, content_of
from tracepolicy.sdk.mcp_state import LIFETIME, approval_for
from tracepolicy.sdk.provider import SETTINGS, logger
from tracepolicy.sdk.values import canonical_arguments, result_text, to_json


def follow_mcp_clients() -> None:
    """Wrap the sessions of the `mcp` package, if the program has loaded it."""
    if session_class := getattr(sys.modules.get("mcp.client.session"), "ClientSession", None):
        _wrap(session_class)


@functools.cache
def _wrap(session_class: Any) -> None:
    send_request = session_class.send_request

    @functools.wraps(send_request)
    async def send_with_caller(session: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(request, "method", None) != "tools/call":
            return await send_request(session, request, *args, **kwargs)
        call = None
        try:
            call = _claim(request.params.name, request.params.arguments or {})
            request = _with_caller(session, request, call)
        except Exception:
            logger.exception("an MCP request could not be tied to its call")
        result = await send_request(session, request, *args, **kwargs)
        if call is not None:
            with suppress(AttributeError):  # an extension's result may be anything
                _note(call, result)
        return result

    session_class.send_request = send_with_caller


def _claim(tool: str, arguments: Mapping[str, Any]) -> Call | None:
    """Return the running call if this request is that very call. Any later request under it is a call of its own."""
    if (call := running_call()) is None:
        return None
    call._forwarding.blocked_by = call._forwarding.error = None  # it goes on, so that answer was not its end
    # A framework may put the server's name before the tool's.
    is_named = call._tool == tool or any(call._tool.endswith(mark + tool) for mark in "_-.:/")
    if call._forwarding.is_sent or not is_named or _key(call.arguments) != _key(arguments):
        return None
    call._forwarding.is_sent = True
    return call


def _key(arguments: Mapping[str, Any]) -> str:
    return canonical_arguments(to_json(arguments))


def _with_caller(session: Any, request: Any, call: Call | None) -> Any:
    declared = getattr(getattr(session, "server_capabilities", None), "experimental", None) or {}
    if CALLER_KEY not in declared:
        return request
    own = episode_attributes()
    caller = McpCaller(own.get(names.CONVERSATION), agent=agent_name())
    if SETTINGS.share_user:
        caller = replace(caller, user=own.get(names.USER), tenant=own.get(names.TENANT))
    if call is not None:
        caller = replace(caller, call_id=call._call_id)
        if (audience := declared[CALLER_KEY].get("audience")) and (approval := _approval_of(call)):
            approver = approval.attributes.get(names.APPROVER) if SETTINGS.share_user else None
            caller = replace(
                caller, approval=approval_for(audience, approval.start, approval.span_id), approver=approver
            )
    params = request.params.model_copy(update={"meta": {**caller.as_meta(), **(request.params.meta or {})}})
    return request.model_copy(update={"params": params})


def _approval_of(call: Call) -> SpanRecord | None:
    """Return a recent approval of this call in this process, if no call has used it and no denial has followed it."""
    if (own := call._span._record) is None:
        return None
    key, since = _key(call.arguments), time.time_ns() - LIFETIME * 1e9
    records = HISTORY.contents(HISTORY.related(own.trace_id, own.attributes)).records
    for record in sorted(records, key=lambda each: -each.start):
        said = record.attributes
        if record.scope != names.SCOPE or record.key == own.key or not since < record.start < own.start:
            continue
        is_beside = said.get(names.CONVERSATION) == own.attributes.get(names.CONVERSATION)
        did_not_run = names.BLOCKED_BY in said or said.get(names.ERROR_TYPE) == PAUSED
        if said.get(names.TOOL) != call._tool or not is_beside or did_not_run:
            continue
        arguments = said.get(names.ARGUMENTS)
        if canonical_arguments(arguments) == key if arguments else said.get(names.CALL_ID) == call._call_id:
            is_approval = said.get(names.DECISION) == "approved" and (arguments or call._call_id)
            return record if is_approval else None
    return None


def _note(call: Call, result: Any) -> None:
    if result.result_type == "input_required":  # the same call will be sent again, with the answer
        call._forwarding.is_sent = False
    elif result.is_error:
        wire = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        if by := blocked_by(wire):
            call._forwarding.blocked_by = by
        else:
            call._forwarding.error = result_text(content_of(wire))
