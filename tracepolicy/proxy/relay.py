"""A relay follows the messages of one connection or session, in both directions and whatever the transport.

It stops each tool call for admission and records how it ends. Every other message goes on in the bytes it came in.
"""

import asyncio
import secrets
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import partial

from tracepolicy.proxy import messages
from tracepolicy.proxy.admission import DECISION_SECONDS, Admission, Admitted
from tracepolicy.proxy.catalog import Catalog
from tracepolicy.proxy.links import McpClient, PeerLink
from tracepolicy.proxy.messages import CALL, CANCELLED, LIST, BadMessage, Json, Packet, RpcMessage
from tracepolicy.sdk.provider import logger

_CLOSING_SECONDS = 1
_MOST_HELD = 200
_MOST_ABANDONED = 10_000
_OWN_ID = f"tracepolicy-{secrets.token_hex(4)}-"  # the peer may be another proxy


@dataclass
class _Batch:
    """The responses to a batch that was taken apart, which the client gets together."""

    waiting: set[str | None]
    responses: list[RpcMessage] = field(default_factory=list)


@dataclass
class _Request:
    """A client's request that has no response yet."""

    message: RpcMessage
    link: PeerLink
    batch: _Batch | None = None
    deciding: asyncio.Task[None] | None = None  # set while a call is held
    admitted: Admitted | None = None


class McpRelay:
    """The state of one client's connection. `episode` is that of the calls which name none."""

    def __init__(self, admission: Admission, episode: str, catalog: Catalog) -> None:
        self.episode, self.catalog, self._admission = episode, catalog, admission
        self.has_handshake = False
        self._capabilities: Json = {}
        self._requests: dict[str | None, _Request] = {}
        self._abandoned: OrderedDict[str | None, None] = OrderedDict()  # calls whose spans ended with no result
        self._to_client: dict[str | None, asyncio.Future[RpcMessage]] = {}  # the proxy's own requests
        self._to_server: dict[str | None, asyncio.Future[RpcMessage]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def from_client(self, packet: Packet, link: PeerLink) -> list[asyncio.Task[None]]:
        """Pass on what a client sent, and return the running tasks of its calls. Raises `BadMessage`."""
        requests = [each for each in packet.messages if each.is_request]
        self._check(requests, id=requests[0].id if requests and not packet.is_batch else None)
        is_plain = not any(each.method in (CALL, CANCELLED) or _is_own(each) for each in packet.messages)
        batch = _Batch({each.key for each in requests}) if packet.is_batch and not is_plain else None
        for each in requests:
            self._requests[each.key] = _Request(each, link, batch)
            if each.method == "initialize":
                self.has_handshake, self._capabilities = True, messages.object_at(each.params, "capabilities")
        if is_plain:
            await link.to_server(packet)
            return []
        tasks = [self._hold(self._requests[each.key]) for each in requests if each.method == CALL]
        for each in packet.messages:
            if _is_own(each):
                _resolve(self._to_client, each)
            elif each.method == CANCELLED:
                if await self._cancel(messages.key_of(each.params.get("requestId"))):
                    await link.to_server(Packet.of(each))
            elif each.method != CALL:
                await link.to_server(Packet.of(each))
        return tasks

    async def from_server(self, packet: Packet) -> Packet | None:
        """Take in what the server sent, and return what the client is to get of it."""
        passed = [each for message in packet.messages if (each := await self._from_server(message))]
        if [each.data for each in passed] == [each.data for each in packet.messages]:
            return packet
        if packet.is_batch and passed:
            return Packet.batch([message for each in passed for message in each.messages])
        return passed[0] if passed else None

    async def list_tools(self, link: PeerLink, params: Json) -> RpcMessage:
        """Ask the server for a page of its tools, on the proxy's own behalf."""
        request = messages.request(_OWN_ID + secrets.token_hex(8), LIST, params)
        self._to_server[request.key] = answer = asyncio.Future[RpcMessage]()
        try:
            await link.ask_server(request)
            return await answer
        finally:
            self._to_server.pop(request.key, None)

    def is_held(self, key: str | None) -> bool:
        return key in self._requests and self._requests[key].deciding is not None

    def awaits(self, link: PeerLink) -> bool:
        return any(each.link is link for each in self._requests.values())

    async def fail(self, key: str | None, cause: str) -> None:
        """End a request that the server will not answer, and tell the client."""
        if request := self._drop(key, "no_response", cause):
            await self._answer(request, messages.error_response(request.message.id, messages.INTERNAL_ERROR, cause))

    async def fail_all(self, cause: str) -> None:
        """End every request with an error, for a client that would not notice that its connection is no more."""
        for key in list(self._requests):
            await self.fail(key, cause)
        await self.close(cause)

    async def fail_forwarded(self, link: PeerLink, cause: str) -> None:
        """Fail the requests that came by a link and are with the server."""
        for key in [key for key, each in self._requests.items() if each.link is link and not each.deciding]:
            await self.fail(key, cause)

    def abandon(self, link: PeerLink, kind: str, cause: str, *, only_held: bool = False) -> None:
        """End the requests that came by a link, with no word to the client."""
        for key, request in list(self._requests.items()):
            if request.link is link and (request.deciding or not only_held):
                self._drop(key, kind, cause)

    async def finish_deciding(self) -> None:
        """Let the decisions finish that need no person, and withdraw the rest. The client will send nothing more."""
        for answer in self._to_client.values():
            if not answer.done():
                answer.set_exception(ConnectionError("the client has gone"))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=DECISION_SECONDS + 1)
        for key in list(filter(self.is_held, self._requests)):
            await self.fail(key, "the connection was closed while the call was held")

    async def close(self, cause: str) -> None:
        """End every request, since the server or the proxy has gone."""
        for key in list(self._requests):
            self._drop(key, "no_response", cause)
        for task in self._tasks:
            task.cancel()
        if self._tasks:  # they have requests for approval to withdraw
            await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)

    def _check(self, requests: list[RpcMessage], id: object) -> None:
        keys = {each.key for each in requests}
        if len(keys) < len(requests) or any(key in self._requests or key in self._abandoned for key in keys):
            raise BadMessage(
                messages.INVALID_REQUEST, "its id is that of a request which the server may yet answer", id
            )
        calls = sum(each.method == CALL for each in requests)
        if calls and calls + sum(map(self.is_held, self._requests)) > _MOST_HELD:
            raise BadMessage(messages.INTERNAL_ERROR, f"at most {_MOST_HELD} calls can wait for a decision", id)

    def _hold(self, request: _Request) -> asyncio.Task[None]:
        request.deciding = task = asyncio.create_task(self._decide(request))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _decide(self, request: _Request) -> None:
        call, link = request.message, request.link
        capabilities = messages.object_at(call.meta, messages.CAPABILITIES) if call.is_stateless else self._capabilities
        client = McpClient(link, self.episode, capabilities, partial(self._ask_client, link))
        try:
            outcome = await self._admit(call, client)
        except Exception as error:
            logger.warning("a call could not be judged, so it is blocked: %r", error)
            outcome = messages.error_response(call.id, messages.INTERNAL_ERROR, "The proxy could not judge the call.")
        request.deciding = None
        if isinstance(outcome, Admitted):
            request.admitted = outcome
            await link.to_server(Packet.of(outcome.message))
        elif self._requests.pop(call.key, None):
            await self._answer(request, outcome)

    async def _admit(self, call: RpcMessage, client: McpClient) -> Admitted | RpcMessage:
        list_tools, challenges = partial(self.list_tools, client.link), self._admission.challenges
        challenged = await challenges.take(call, self.catalog, list_tools) if challenges else None
        if isinstance(challenged, str):
            return messages.error_response(call.id, messages.INTERNAL_ERROR, f"The call was not run: {challenged}.")
        objection = await self.catalog.objection(call, list_tools)
        return await self._admission.admit(call, client, objection, challenged)

    async def _ask_client(self, link: PeerLink, method: str, params: Json) -> RpcMessage:
        request = messages.request(_OWN_ID + secrets.token_hex(16), method, params)
        self._to_client[request.key] = answer = asyncio.Future[RpcMessage]()
        try:
            await link.to_client(Packet.of(request))
            return await answer
        except asyncio.CancelledError:  # so that the client takes the question off the screen
            await link.to_client(Packet.of(messages.request(None, CANCELLED, {"requestId": request.id})))
            raise
        finally:
            self._to_client.pop(request.key, None)

    async def _from_server(self, message: RpcMessage) -> Packet | None:
        if message.method == "notifications/tools/list_changed":
            self.catalog.note_change()
        if message.method is not None:
            return Packet.of(message)
        if _is_own(message):
            _resolve(self._to_server, message)
            return None
        request = None if self.is_held(message.key) else self._requests.pop(message.key, None)
        if request is None and message.key is not None and self._may_pass_for_a_result(message):
            return None
        if request and request.admitted:
            message = await self._admission.finish(request.admitted, message)
        elif request and request.message.method == LIST and "result" in message.body:
            message = self.catalog.note_page(message, is_first=not request.message.params.get("cursor"))
            if self._admission.challenges:
                message = self._admission.challenges.note_page(message, self.catalog)
        elif self._admission.pins and "tools" in map(messages.folded, message.result):
            message = self.catalog.note_page(message, is_first=False)  # a client may match ids more loosely than we do
        return _collected(request, message) if request else Packet.of(message)

    def _may_pass_for_a_result(self, stray: RpcMessage) -> bool:
        """Tell whether a response to no open request could give the client a tool's result that is not recorded."""
        return stray.key in self._abandoned or any(each.message.method == CALL for each in self._requests.values())

    async def _cancel(self, key: str | None) -> bool:
        """End a request that its client has cancelled, and return whether the server needs to hear of that."""
        was_held = self.is_held(key)
        if request := self._drop(key, "cancelled", "the client cancelled the call"):
            await self._answer(request, None)
        return not was_held

    def _drop(self, key: str | None, kind: str, cause: str) -> _Request | None:
        """Stop waiting for a response. A held call is withdrawn, and one that may have run is recorded as failed."""
        if (request := self._requests.pop(key, None)) is None:
            return None
        if request.deciding:
            request.deciding.cancel()
        if request.admitted:
            self._abandoned[key] = None
            if len(self._abandoned) > _MOST_ABANDONED:
                self._abandoned.popitem(last=False)
            self._admission.abandon(request.admitted, kind, cause)
        return request

    async def _answer(self, request: _Request, response: RpcMessage | None) -> None:
        if packet := _collected(request, response):
            await request.link.to_client(packet)


def _collected(request: _Request, response: RpcMessage | None) -> Packet | None:
    """Return what the client gets now that a request has ended: nothing, while the rest of its batch is awaited."""
    if (batch := request.batch) is None:
        return Packet.of(response) if response else None
    batch.waiting.discard(request.message.key)
    batch.responses += [response] if response else []
    return Packet.batch(batch.responses) if batch.responses and not batch.waiting else None


def _is_own(message: RpcMessage) -> bool:
    """Tell whether a message answers one of the proxy's own requests."""
    return message.method is None and isinstance(message.id, str) and message.id.startswith(_OWN_ID)


def _resolve(questions: dict[str | None, asyncio.Future[RpcMessage]], response: RpcMessage) -> None:
    if (answer := questions.get(response.key)) and not answer.done():
        answer.set_result(response)
