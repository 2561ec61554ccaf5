"""This adapter records and guards an MCP server's calls: `MCPServer(..., middleware=[PolicyMiddleware(guard)])`."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from mcp import types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from opentelemetry import baggage, propagate

from tracepolicy.model import attributes as names
from tracepolicy.sdk.adapting import admit_async, pause_for
from tracepolicy.sdk.calls import PAUSED, Call
from tracepolicy.sdk.episodes import episode
from tracepolicy.sdk.events import record_approval, record_blocked, record_denial
from tracepolicy.sdk.guard import Answer, Ask, Blocked, Guard, Paused, Question
from tracepolicy.sdk.values import canonical_arguments, to_json

__all__ = ["PolicyMiddleware"]

Request = ServerRequestContext[Any, Any]
_FIRST_WITHOUT_SERVER_REQUESTS = "2026-07-28"  # from here on, a server asks by answering `input_required`
_QUESTION_KEY = "tracepolicy.approval"
_NO_FIELDS = {"type": "object", "properties": {}}
_METHOD = "elicitation"


class PolicyMiddleware:
    """A middleware that guards every `tools/call`, and records its arguments, which the MCP SDK's own spans lack.

    With `pause`, a call that lacks only approval is put to the client's user, by elicitation. The episode is what
    `episode_of` returns for a request, else the one that the client is in. `approver_of` names the client's user.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        pause: bool = False,
        episode_of: Callable[[Request], str | None] | None = None,
        approver_of: Callable[[Request], str | None] = lambda _: None,
    ) -> None:
        self._guard, self._pause = guard, pause
        self._episode_of, self._approver_of = episode_of or _client_episode, approver_of

    async def __call__(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        if ctx.method != "tools/call":
            return await call_next(ctx)
        params = dict(ctx.params or {})
        tool, given = params.get("name"), params.get("arguments") or {}
        if not isinstance(tool, str) or not isinstance(given, Mapping):
            return _refusal("The call was not run, because it does not name a tool and give an object of arguments.")
        with self._episode(ctx):
            if self._pause and self._take_answer(ctx, params) is False:
                record_blocked(tool, given, by="human")
                return _refusal(f"The call was not run, because a person refused {tool}.")
            try:
                call = await admit_async(self._guard, tool, given, None, self._ask(ctx))
            except Blocked as blocked:
                return _refusal(str(blocked))
            except Paused as paused:
                return _input_required(paused.question)
            with call:
                return _record_outcome(
                    call, await call_next(replace(ctx, params=params | {"arguments": call.arguments}))
                )

    def _episode(self, ctx: Request) -> AbstractContextManager[None]:
        name = self._episode_of(ctx)
        return episode(name) if name else nullcontext()

    def _ask(self, ctx: Request) -> Ask | None:
        """Return the way to ask this client's user, or None if pausing is off or the client cannot show a form."""
        capabilities = ctx.session.client_capabilities
        elicitation = capabilities.elicitation if capabilities else None
        if not self._pause or elicitation is None or (elicitation.url is not None and elicitation.form is None):
            return None

        async def elicit(question: Question) -> Answer:
            answer = await ctx.session.elicit_form(_message(question), _NO_FIELDS, ctx.request_id)
            return Answer(answer.action == "accept", self._approver_of(ctx), method=_METHOD)

        return pause_for if ctx.protocol_version >= _FIRST_WITHOUT_SERVER_REQUESTS else elicit

    def _take_answer(self, ctx: Request, params: dict[str, Any]) -> bool | None:
        """Record the answer to our question, if the request holds one, and take it out of `params`."""
        responses = params.get("inputResponses")
        if not isinstance(responses, Mapping) or not isinstance(response := responses.get(_QUESTION_KEY), Mapping):
            return None
        del params["inputResponses"]
        tool, given = params["name"], params.get("arguments") or {}
        if params.pop("requestState", None) != _state(tool, given):  # it answers a question about another call
            return None
        is_approved = response.get("action") == "accept"
        record: Callable[..., None] = record_approval if is_approved else record_denial
        record(tool, given, approver=self._approver_of(ctx), method=_METHOD)
        return is_approved


def _client_episode(ctx: Request) -> str | None:
    """Return the episode that the client sent as baggage, if any."""
    carrier = {"baggage": (ctx.meta or {}).get("baggage")}
    name = isinstance(carrier["baggage"], str) and baggage.get_baggage(
        names.EPISODE_BAGGAGE, propagate.extract(carrier)
    )
    return str(name) if name else None


def _state(tool: str, arguments: Mapping[str, Any]) -> str:
    """Return a text that identifies a call, which ties an answer to the question that was asked."""
    return canonical_arguments(to_json({"tool": tool, "arguments": arguments}))


def _message(question: Question) -> str:
    return f"Allow {question.tool} with {json.dumps(question.arguments)}?\n\nWhy you are asked: {question.reason}"


def _input_required(question: Question) -> types.InputRequiredResult:
    form = types.ElicitRequestFormParams(message=_message(question), requested_schema=_NO_FIELDS)
    return types.InputRequiredResult(
        input_requests={_QUESTION_KEY: types.ElicitRequest(params=form)},
        request_state=_state(question.tool, question.arguments),
    )


def _refusal(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)


def _record_outcome(call: Call, result: HandlerResult) -> HandlerResult:
    """Record a tool's result or error on its call, and return the result unchanged."""
    wire = result if isinstance(result, dict) else json.loads(to_json(result)) or {}
    texts = "\n".join(block.get("text", "") for block in wire.get("content") or ())
    if wire.get("resultType") == "input_required":  # the tool has a question of its own, and will be called again
        call.fail("", PAUSED)
    elif wire.get("isError"):
        call.fail(texts)
    else:
        call.result = wire.get("structuredContent") or texts
    return result
