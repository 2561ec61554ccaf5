"""This module puts a call to the client's user, by a request in old versions and by `input_required` in new ones."""

import asyncio
from typing import Any

from tracepolicy.proxy.links import McpClient
from tracepolicy.proxy.messages import Json, RpcMessage, object_at
from tracepolicy.sdk.mcp_elicitation import METHOD, QUESTION_KEY, approval_form
from tracepolicy.sdk.questions import Answer, Paused, Question
from tracepolicy.sdk.values import to_json

_REQUEST = "elicitation/create"


class Elicitation:
    """A way to ask one call's user. `action` is the answer that came with the call, to a question asked before."""

    def __init__(self, call: RpcMessage, client: McpClient, user: str | None, seconds: float, action: Any) -> None:
        self._call, self._client, self._user, self._seconds, self._action = call, client, user, seconds, action

    async def ask(self, question: Question) -> Answer:
        """Return the user's answer. Raises `Paused` to ask by `input_required`; any other error blocks the call."""
        if question.approvers:
            raise PermissionError("the user's approval is not enough for the rule")
        action = self._action
        if action is None and self._call.is_stateless:
            raise Paused(question)
        if action is None:
            try:
                async with asyncio.timeout(self._seconds):
                    reply = await self._client.ask(_REQUEST, _form(question))
            except TimeoutError:
                raise TimeoutError(f"the user did not answer within {self._seconds:g} s") from None
            action = reply.result.get("action")
        if action not in ("accept", "decline"):
            raise LookupError("the user gave no answer")
        return Answer(action == "accept", self._user, method=METHOD)


def input_required(question: Question, state: str) -> Json:
    """Return the result that has a client ask its user, and call again."""
    asked = {QUESTION_KEY: {"method": _REQUEST, "params": {"mode": "form"} | _form(question)}}
    return {"resultType": "input_required", "inputRequests": asked, "requestState": state}


def action_in(call: RpcMessage) -> Any:
    """Return the user's answer to `input_required`, if the call has one."""
    return object_at(object_at(call.params, "inputResponses"), QUESTION_KEY).get("action")


def _form(question: Question) -> Json:
    return approval_form(question, to_json(question.arguments))
