"""This module serves Streamable HTTP in front of a server that speaks it, and tells its clients apart."""

import asyncio
import hashlib
import signal
from collections import OrderedDict
from collections.abc import Collection, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp import web

from tracepolicy.model.errors import Error
from tracepolicy.proxy import headers as mirrors
from tracepolicy.proxy import messages
from tracepolicy.proxy.admission import Admission
from tracepolicy.proxy.catalog import Catalog
from tracepolicy.proxy.exchange import JSON, Exchange, Upstream
from tracepolicy.proxy.identities import new_episode
from tracepolicy.proxy.messages import CALL, CANCELLED, BadMessage, Packet
from tracepolicy.proxy.relay import McpRelay
from tracepolicy.sdk.provider import logger
from tracepolicy.support.addresses import is_loopback

_METHODS = ("POST", "GET", "DELETE", "OPTIONS")
_MOST_CLIENTS = 10_000
_RESUME_SECONDS = 3600  # for which a call stays open after its stream was cut
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class HttpSettings:
    """Where the proxy listens, whom it serves, and the server that it stands before."""

    upstream: str
    host: str
    port: int
    origins: Collection[str] = ()
    authorization: str | None = None  # the proxy's own, for the server
    forwards_credentials: bool = False


class _Listener:
    """The handler of every request. A session has one relay, and a request outside any has a relay of its own."""

    def __init__(self, settings: HttpSettings, admission: Admission, upstream: Upstream) -> None:
        self._settings, self._admission, self._upstream = settings, admission, upstream
        self.path = urlsplit(settings.upstream).path or "/"
        self._episode = new_episode()
        self._sessions: OrderedDict[str, McpRelay] = OrderedDict()
        self._catalogs: OrderedDict[str, Catalog] = OrderedDict()  # outside sessions, by episode
        self._sessionless: dict[McpRelay, str | None] = {}  # the requests under way, with their clients' addresses
        self._chores: set[asyncio.Task[None]] = set()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        self._check(request)
        try:
            return await self._exchange(request, await _read(request))
        except BadMessage as refused:
            logger.warning("a message from a client was refused: %s", refused)
            status = 503 if refused.code == messages.INTERNAL_ERROR else 400
            return web.Response(status=status, body=refused.response().data, content_type=JSON)

    async def close(self) -> None:
        cause = "the proxy was stopped before the server answered"
        await asyncio.gather(*(relay.fail_all(cause) for relay in [*self._sessions.values(), *self._sessionless]))

    def _check(self, request: web.Request) -> None:
        """Refuse what a web page could have sent, and whatever is not for the server's one address."""
        if any(origin.lower() not in self._settings.origins for origin in request.headers.getall("Origin", ())):
            raise web.HTTPForbidden(text="This origin is not allowed. The proxy's --allow-origin names those that are.")
        if is_loopback(self._settings.host) and not _names_loopback(request.host):
            raise web.HTTPForbidden(text="The proxy listens on loopback, and the Host header names another host.")
        if request.path.rstrip("/") != unquote(self.path).rstrip("/"):
            raise web.HTTPNotFound(text="The proxy serves only the path of its --upstream.")
        if request.method not in _METHODS:
            raise web.HTTPMethodNotAllowed(request.method, _METHODS)

    async def _exchange(self, request: web.Request, packet: Packet | None) -> web.StreamResponse:
        is_stateless = packet is not None and any(each.is_stateless for each in packet.messages)
        session = None if is_stateless else request.headers.get(mirrors.SESSION)
        relay = self._session(session) if session else self._sessionless_relay(request)
        exchange = Exchange(request, packet, relay, self._upstream, partial(self._note_answer, session, relay))
        tasks: list[asyncio.Task[None]] = []
        try:
            if packet is None:
                await exchange.to_server(None)
                return exchange.response()
            for message in packet.messages:
                if message.method == CALL and not await exchange.check_arguments(message):
                    return exchange.response()
                if message.method == CANCELLED and not session:
                    await self._withdraw(relay, messages.key_of(message.params.get("requestId")))
            if tasks := await relay.from_client(packet, exchange):
                await asyncio.wait(tasks)
            return exchange.response()
        finally:
            self._in_background(self._end(relay, exchange, tasks))

    async def _end(self, relay: McpRelay, exchange: Exchange, tasks: list[asyncio.Task[None]]) -> None:
        """End what is left of a request, as when its client has hung up."""
        abandon = partial(relay.abandon, exchange, "cancelled", "the client closed the connection")
        abandon(only_held=exchange.can_resume)
        for task in tasks:
            task.cancel()
        self._sessionless.pop(relay, None)
        if exchange.can_resume and relay.awaits(exchange):
            await asyncio.sleep(_RESUME_SECONDS)
            abandon()

    async def _withdraw(self, sender: McpRelay, key: str | None) -> None:
        """Withdraw a held call outside a session, where only its id and its client's address tell which is meant."""
        for relay, address in list(self._sessionless.items()):
            if (relay.episode, address) == (sender.episode, self._sessionless[sender]) and relay.is_held(key):
                await relay.fail(key, "the call was cancelled while it was held")

    def _session(self, session: str, relay: McpRelay | None = None) -> McpRelay:
        """Return a session's relay. One that began before the proxy did is taken up, in the same episode."""
        if session not in self._sessions:
            episode, catalog = f"mcp-{_digest(session)}", Catalog(self._admission.pins)
            self._sessions[session] = relay = relay or McpRelay(self._admission, episode, catalog)
            relay.episode, relay.catalog = episode, catalog
            if len(self._sessions) > _MOST_CLIENTS:
                self._in_background(self._sessions.popitem(last=False)[1].fail_all("the session was idle for too long"))
        self._sessions.move_to_end(session)
        return self._sessions[session]

    def _sessionless_relay(self, request: web.Request) -> McpRelay:
        # A credential tells clients apart only if the server checks it.
        credential = request.headers.get("Authorization") if self._settings.forwards_credentials else None
        episode = f"mcp-{_digest(self._episode + credential)}" if credential else self._episode
        self._catalogs[episode] = catalog = self._catalogs.pop(episode, None) or Catalog(self._admission.pins)
        if len(self._catalogs) > _MOST_CLIENTS:
            self._catalogs.popitem(last=False)
        relay = McpRelay(self._admission, episode, catalog)
        self._sessionless[relay] = request.remote
        return relay

    def _note_answer(self, session: str | None, relay: McpRelay, answer: aiohttp.ClientResponse) -> None:
        """Follow the server as it opens and ends sessions."""
        if session is None:
            if answer.ok and relay.has_handshake and (opened := answer.headers.get(mirrors.SESSION)):
                self._session(opened, relay)
        elif answer.method == "DELETE" and answer.ok:
            self._sessions.pop(session, None)
            self._in_background(relay.fail_all("the session was ended before the server answered"))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


async def _read(request: web.Request) -> Packet | None:
    """Return what a POST holds. No other request's body is ever passed on. Raises `BadMessage`."""
    if request.method != "POST":
        if mirrors.METHOD in request.headers:
            raise BadMessage(messages.HEADER_MISMATCH, f"the header {mirrors.METHOD} belongs on a POST")
        return None
    # A server would decode the body by these, and might find another message in it than we do.
    kinds = [kind.lower().replace(" ", "").replace('"', "") for kind in request.headers.getall("Content-Type", ())]
    if kinds not in ([JSON], [f"{JSON};charset=utf-8"]) or "Content-Encoding" in request.headers:
        raise web.HTTPUnsupportedMediaType(text=f"Send {JSON} in UTF-8, with no Content-Encoding.")
    packet = messages.read_from_client(await request.read())
    for message in packet.messages:
        mirrors.check(request.headers, message)
    return packet


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:32]


def _names_loopback(authority: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{authority}").hostname or "")
    except ValueError:
        return False


async def run(settings: HttpSettings, admission: Admission) -> int:
    """Serve until the process is told to stop, and return its exit status."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),  # less than servers keep an idle connection
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
    ) as session:
        upstream = Upstream(settings.upstream, session, settings.authorization, settings.forwards_credentials)
        listener = _Listener(settings, admission, upstream)
        application = web.Application(client_max_size=messages.LONGEST_FROM_CLIENT)
        application.router.add_route("*", "/{path:.*}", listener.handle)
        runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
        await runner.setup()
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            raise Error(f"--listen {settings.host}:{settings.port}: {error.strerror}") from None
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        logger.info("listening on http://%s:%d%s", host, runner.addresses[0][1], listener.path)
        if not is_loopback(settings.host) and not settings.forwards_credentials:
            logger.warning("the proxy checks no credentials, so whoever reaches this address can use the server")
        await stop.wait()
        await listener.close()
        await runner.cleanup()
    return 0
