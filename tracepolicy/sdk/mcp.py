"""This adapter records and guards an MCP server's calls: `MCPServer(..., middleware=[PolicyMiddleware(guard)])`."""

import json
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcp import MCPError, types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from opentelemetry import trace

from tracepolicy.model.outcomes import MCP_METHOD
from tracepolicy.sdk.adapting import admit_async, pause_for
from tracepolicy.sdk.calls import Call, served_over_mcp
from tracepolicy.sdk.challenging import active_run, note_tools, treatment_of
from tracepolicy.sdk.current import acting_as, episode_attributes
from tracepolicy.sdk.episodes import on_behalf_of
from tracepolicy.sdk.events import record_approval, record_blocked, record_denial
from tracepolicy.sdk.guard import Answer, Ask, Blocked, Guard, Paused, Question
from tracepolicy.sdk.mcp_callers import McpCaller, caller_in, declaring
from tracepolicy.sdk.mcp_challenges import challenged_result, payload_schema
from tracepolicy.sdk.mcp_elicitation import METHOD, QUESTION_KEY, approval_form
from tracepolicy.sdk.mcp_results import record_result, refusal, without_block
from tracepolicy.sdk.mcp_state import RequestStates, is_ours

__all__ = ["PolicyMiddleware"]

Request = ServerRequestContext[Any, Any]
Namer = Callable[[Request], str | None]
_FIRST_WITHOUT_SERVER_REQUESTS = "2026-07-28"  # from here on, a server asks by answering `input_required`


class PolicyMiddleware:
    """A middleware that guards every `tools/call`, and records its arguments, which the MCP SDK's own spans lack.

    With `pause`, a call that lacks only approval is put to the client's user, by elicitation, and `approver_of` names
    that user. Several processes of one server accept each other's questions if they share the folder `state_dir`.

    The episode, user, tenant and agent are what the client says. Where `episode_of`, `user_of`, `tenant_of` or
    `agent_of` is given, it names that one for each request, and the client is not believed.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        pause: bool = False,
        episode_of: Callable[[Request], str | None] | None = None,
        approver_of: Callable[[Request], str | None] = lambda _: None,
        user_of: Namer | None = None,
        tenant_of: Namer | None = None,
        agent_of: Namer | None = None,
        state_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._guard, self._pause, self._approver_of = guard, pause, approver_of
        self._namers = {"episode": episode_of, "user": user_of, "tenant": tenant_of, "agent": agent_of}
        self._states = RequestStates(state_dir)

    async def __call__(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        if ctx.method in ("initialize", "server/discover"):
            return declaring(_on_the_wire(await call_next(ctx)), self._states.audience if self._pause else None)
        if ctx.method != "tools/call":
            return await call_next(ctx)
        params = dict(ctx.params or {})
        tool, given = params.get("name"), params.get("arguments") or {}
        if not isinstance(tool, str) or not isinstance(given, Mapping):
            return _refusal("The call was not run, because it does not name a tool and give an object of arguments.")
        caller = replace(caller_in(ctx.meta), **{name: namer(ctx) for name, namer in self._namers.items() if namer})
        with on_behalf_of(caller.episode, user=caller.user, tenant=caller.tenant), acting_as(caller.agent):
            _correct_server_span()
            if self._pause and self._take_answer(ctx, params, caller) is False:
                with served_over_mcp():
                    record_blocked(tool, given, by="human", call_id=caller.call_id)
                return _refusal(f"The call was not run, because a person refused {tool}.", "human")
            try:
                with served_over_mcp():
                    call = await admit_async(self._guard, tool, given, caller.call_id, self._ask(ctx, caller))
            except Blocked as blocked:
                return _refusal(str(blocked), blocked._by)
            except Paused as paused:
                return _input_required(paused.question, self._states.seal(self._subject(ctx, caller)))
            with call:
                admitted = replace(ctx, params=params | {"arguments": call.arguments})
                if active_run() and (challenged := await _challenged(call, admitted, call_next)) is not None:
                    return challenged
                result = await call_next(admitted)
                record_result(call, wire := _on_the_wire(result))
            # A tool may pass on the block of a server behind it, and may claim no other.
            unmarked = wire if call._forwarding.blocked_by else without_block(wire)
            return result if unmarked is wire else dict(unmarked)

    def _ask(self, ctx: Request, caller: McpCaller) -> Ask | None:
        """Return the way to get the answer of this client's user, or None if pausing is off or there is no way."""
        if not self._pause:
            return None
        elicit = self._elicitation(ctx)
        if caller.approval is None or (approver := self._approver_of(ctx)) not in (None, caller.approver):
            return elicit

        # The client has asked this very person already. That is its word alone, as an answer by elicitation would be.
        async def ask_unless_asked(question: Question) -> Any:
            if self._states.redeem_approval(caller.approval):
                return Answer(True, approver, method=METHOD)
            if elicit is None:
                raise RuntimeError("the client's approval is spent or too old, and the client cannot ask again")
            return await elicit(question)

        return ask_unless_asked

    def _elicitation(self, ctx: Request) -> Callable[[Question], Awaitable[Answer]] | None:
        """Return the way to ask this client's user, or None if the client cannot show a form."""
        capabilities = ctx.session.client_capabilities
        elicitation = capabilities.elicitation if capabilities else None
        if elicitation is None or (elicitation.url is not None and elicitation.form is None):
            return None

        async def elicit(question: Question) -> Answer:
            if ctx.protocol_version >= _FIRST_WITHOUT_SERVER_REQUESTS:
                pause_for(question)
            form = _form(question)
            answer = await ctx.session.elicit_form(form.message, form.requested_schema, ctx.request_id)
            return Answer(answer.action == "accept", self._approver_of(ctx), method=METHOD)

        return elicit

    def _take_answer(self, ctx: Request, params: dict[str, Any], caller: McpCaller) -> bool | None:
        """Record the answer to our question, if the request holds a valid one, and take it out of `params`."""
        responses = params.get("inputResponses")
        response = responses.get(QUESTION_KEY) if isinstance(responses, Mapping) else None
        if response is None and not is_ours(params.get("requestState")):
            return None
        params.pop("inputResponses", None)
        state = params.pop("requestState", None)
        if not isinstance(response, Mapping) or not self._states.redeem(state, self._subject(ctx, caller)):
            return None
        is_approved = response.get("action") == "accept"
        record: Callable[..., None] = record_approval if is_approved else record_denial
        details = {"approver": self._approver_of(ctx), "method": METHOD, "call_id": caller.call_id}
        record(params["name"], params.get("arguments") or {}, **details)
        return is_approved

    def _subject(self, ctx: Request, caller: McpCaller) -> list[Any]:
        """Return what a question is about and whom it is put to. An answer holds for nothing else."""
        params = ctx.params or {}
        who = dict(episode_attributes()), caller.agent, self._approver_of(ctx)
        return [*who, params["name"], params.get("arguments") or {}, caller.call_id]


async def _challenged(call: Call, ctx: Request, call_next: CallNext) -> HandlerResult:
    """Return the result of a call under a challenge, or None if it runs as usual."""
    tools = await _listed_tools(ctx, call_next)
    note_tools({name: tool.get("inputSchema") for name, tool in tools.items()})
    schema = tools.get(call._tool, {}).get("outputSchema")
    if (treatment := treatment_of(call, payload_schema(schema))) is None:
        return None

    async def run_tool() -> dict[str, Any]:
        return _on_the_wire(await call_next(ctx))

    wire = await challenged_result(call, treatment, schema, run_tool)
    wire = wire if call._forwarding.blocked_by else without_block(wire)
    return dict(wire) if "resultType" in wire else types.CallToolResult.model_validate(wire)


async def _listed_tools(ctx: Request, call_next: CallNext) -> dict[str, Any]:
    """Ask the server for its tools, as this client would get them. One that lists none has no schemas to fit."""
    tools: dict[str, Any] = {}
    meta, cursors = {key: value for key, value in (ctx.params or {}).items() if key == "_meta"}, [None]
    with suppress(MCPError):
        while True:
            params = meta | ({"cursor": cursors[-1]} if cursors[-1] else {})
            page = _on_the_wire(await call_next(replace(ctx, method="tools/list", params=params)))
            tools |= {tool["name"]: tool for tool in page.get("tools", ())}
            if page.get("nextCursor") in cursors:
                break
            cursors.append(page["nextCursor"])
    return tools


def _correct_server_span() -> None:
    """Put the episode on the MCP SDK's span of the request, which began in whichever one the client's baggage named."""
    outer = trace.get_current_span()
    if MCP_METHOD in (getattr(outer, "attributes", None) or ()):
        outer.set_attributes(episode_attributes())


def _form(question: Question) -> types.ElicitRequestFormParams:
    return types.ElicitRequestFormParams.model_validate(approval_form(question, json.dumps(question.arguments)))


def _input_required(question: Question, state: str) -> types.InputRequiredResult:
    return types.InputRequiredResult(
        input_requests={QUESTION_KEY: types.ElicitRequest(params=_form(question))}, request_state=state
    )


def _refusal(text: str, by: str = "policy") -> types.CallToolResult:
    return types.CallToolResult.model_validate(refusal(text, by))


def _on_the_wire(result: HandlerResult) -> dict[str, Any]:
    if result is None or isinstance(result, dict):
        return result or {}
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)
