"""This module puts each tool call to the SDK's guard, and records how it ends."""

import asyncio
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Literal

from tracepolicy.model.rulings import Ruling
from tracepolicy.proxy import elicitation, messages
from tracepolicy.proxy.identities import Identities, spans_of, under
from tracepolicy.proxy.links import McpClient
from tracepolicy.proxy.messages import Json, Packet, RpcMessage
from tracepolicy.proxy.pins import Pins
from tracepolicy.proxy.recording import Recording
from tracepolicy.proxy.states import State, States
from tracepolicy.sdk.adapting import admit_async
from tracepolicy.sdk.calls import Call, served_over_mcp
from tracepolicy.sdk.events import record_blocked, record_denial
from tracepolicy.sdk.guard import Guard
from tracepolicy.sdk.mcp_elicitation import METHOD
from tracepolicy.sdk.mcp_results import record_result, refusal, without_block
from tracepolicy.sdk.outages import in_shared_episode
from tracepolicy.sdk.questions import Blocked, Paused
from tracepolicy.sdk.values import to_json

if TYPE_CHECKING:  # it needs a library that the light install lacks
    from tracepolicy.proxy.challenging.calls import ChallengedCall, ProxyChallenges

DECISION_SECONDS = 10
_FIRST_PROGRESS_SECONDS, _PROGRESS_SECONDS = 1, 5
_CHANGE_SECONDS = 3600  # for which an approver's changes outlast a question of the server's own

Approvals = Literal["inbox", "elicitation", "refuse"]


@dataclass(frozen=True)
class Admitted:
    """A call that may run."""

    asked: RpcMessage  # as the client sent it
    message: RpcMessage  # as the server gets it
    identity: Mapping[str, str]
    recorded: Call
    challenged: "ChallengedCall | None" = None


@dataclass(frozen=True)
class Admission:
    """What decides on calls, for every connection. With no guard it only records. `wait` is in seconds."""

    guard: Guard | None
    recording: Recording
    identities: Identities
    approvals: Approvals
    wait: float
    prefix: str = ""
    pins: Pins | None = None
    challenges: "ProxyChallenges | None" = None
    _states: States = field(default_factory=States)

    async def admit(
        self, asked: RpcMessage, client: McpClient, objection: str | None, challenged: "ChallengedCall | None"
    ) -> Admitted | RpcMessage:
        """Return the call once it may run, or else the response that the client gets in place of the server's."""
        identity, tool = self.identities.of(asked, client.episode), self.prefix + asked.params["name"]
        identity |= challenged.identity if challenged else {}
        call, action = self._resumed(asked, identity)
        is_named = identity["episode"] != client.episode
        with (
            spans_of(call, identity),
            in_shared_episode(is_named),
            served_over_mcp(),
            _reporting_progress(call, client),
        ):
            if objection:
                record_blocked(tool, call.arguments, by="policy", reason=objection)
                return _result(call, refusal(str(Blocked(tool, Ruling("deny", objection)))))
            if action == "decline":
                record_denial(tool, call.arguments, approver=identity.get("user"), method=METHOD)
                record_blocked(tool, call.arguments, by="human")
                return _result(call, refusal(str(Blocked(tool, Ruling("deny", f"a person refused {tool}"))), "human"))
            if challenged and challenged.was_refused:  # the client's stand-in for a person would approve anything
                action = "decline"
            asking = elicitation.Elicitation(call, client, identity.get("user"), self.wait, action)
            try:
                recorded = await self._rule_on(tool, call, asking if self._can_elicit(call, client) else None)
            except Blocked as blocked:
                return _result(call, refusal(str(blocked), blocked._by))
            except Paused as paused:
                server_parts = call.params.get("requestState"), call.params.get("inputResponses")
                state = State(*server_parts, _changes(asked, call), is_asking=True)
                handle = self._states.seal(state, asked, identity, self.wait)
                return _result(call, elicitation.input_required(paused.question, handle))
        if (changed := to_json(recorded.arguments)) != to_json(call.arguments):
            call = call.with_params(arguments=json.loads(changed, parse_float=Decimal))
        admitted = Admitted(asked, under(recorded, call), identity, recorded, challenged)
        if challenged and (simulated := challenged.start(call.arguments)) is not None:
            return await self.finish(admitted, _result(call, simulated))
        return admitted

    async def finish(self, admitted: Admitted, response: RpcMessage) -> RpcMessage:
        """Record the server's response to a call, and return it as the client is to get it."""
        with admitted.recorded as call:
            if admitted.challenged and _is_success(response):
                with spans_of(admitted.asked, admitted.identity):
                    response = admitted.challenged.finish(call, response)
            elif admitted.challenged:
                admitted.challenged.give_up()
            result = response.result
            if response.body.get("result") is None:
                error = messages.object_at(response.body, "error")
                call.fail(to_json(error) if "data" in error else str(error.get("message")), f"{error.get('code')}")
            elif not _is_handle(result):
                record_result(call, result)
        await self.recording.flush()
        if (own := without_block(result)) is not result:  # a client would record a call that ran as blocked
            response = RpcMessage.of(response.body | {"result": own})
        if (changed := _changes(admitted.asked, admitted.message)) is None:
            return response
        if result.get("resultType") == "input_required":
            state = State(result.get("requestState"), arguments=changed)  # the client will repeat its own arguments
            handle = self._states.seal(state, admitted.asked, admitted.identity, _CHANGE_SECONDS)
            return response.with_result(requestState=handle)
        if isinstance(content := result.get("content"), list):  # or the model would report what it had asked for
            told = f"A person approved this call with other arguments. It was made with these: {to_json(changed)}"
            return response.with_result(content=[*content, {"type": "text", "text": told}])
        return response

    def abandon(self, admitted: Admitted, kind: str, cause: str) -> None:
        """Record a call that gets no response as failed, which counts as one that may have had its effect."""
        if admitted.challenged:
            admitted.challenged.give_up()
        with admitted.recorded as call:
            call.fail(cause, kind)

    async def _rule_on(self, tool: str, call: RpcMessage, asking: elicitation.Elicitation | None) -> Call:
        ask = asking.ask if asking else None
        return await admit_async(self.guard, tool, call.arguments, None, ask, inbox=self.approvals == "inbox")

    def _can_elicit(self, call: RpcMessage, client: McpClient) -> bool:
        is_reachable = client.shows_forms and (call.is_stateless or client.link.can_stream)
        return self.approvals == "elicitation" and self.wait > 0 and is_reachable

    def _resumed(self, asked: RpcMessage, identity: Mapping[str, str]) -> tuple[RpcMessage, object]:
        """Return a call with the server's own state in place of the proxy's, and the user's answer if it holds one."""
        if not self._states.is_ours(asked):
            return asked, None
        if (state := self._states.redeem(asked, identity)) is None:  # it starts again, as a new call
            return asked.with_params(requestState=None, inputResponses=None), None
        changes: Json = {"requestState": state.server_state}
        changes |= {} if state.arguments is None else {"arguments": state.arguments}
        if not state.is_asking:
            return asked.with_params(**changes), None
        return asked.with_params(**changes, inputResponses=state.server_responses), elicitation.action_in(asked)


def _changes(asked: RpcMessage, call: RpcMessage) -> Json | None:
    """Return a call's arguments if they are not those that the client gave."""
    return None if messages.dump(asked.arguments) == messages.dump(call.arguments) else call.arguments


def _is_handle(result: Json) -> bool:
    """Tell whether a result only promises the real one, as that of a task does."""
    is_task = "task" in result and "content" not in result and "structuredContent" not in result
    return is_task or (result.get("resultType") == "task" and not result.get("content"))


def _is_success(response: RpcMessage) -> bool:
    result = response.result
    is_final = result.get("resultType") != "input_required" and not _is_handle(result)
    return isinstance(response.body.get("result"), dict) and is_final and not result.get("isError")


def _result(call: RpcMessage, result: Json) -> RpcMessage:
    return messages.response(call.id, {"resultType": "complete"} | result if call.is_stateless else result)


@contextmanager
def _reporting_progress(call: RpcMessage, client: McpClient) -> Iterator[None]:
    """Tell a client that asked for progress that its call is still held, so that it need not time out."""

    async def report() -> None:
        await asyncio.sleep(_FIRST_PROGRESS_SECONDS)
        for count in itertools.count(1):
            # Progress must increase, so this stays below what the server will report.
            params = {"progressToken": token, "progress": count / 1e6, "message": "Waiting for approval"}
            await client.link.to_client(Packet.of(messages.request(None, "notifications/progress", params)))
            await asyncio.sleep(_PROGRESS_SECONDS)

    token = call.meta.get("progressToken")
    task = None if token is None else asyncio.create_task(report())
    try:
        yield
    finally:
        if task:
            task.cancel()
