"""This module opens the sidecar's listeners, serves its health and metrics, and starts and stops its parts."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial

from aiohttp import web
from prometheus_client import Gauge
from prometheus_client.exposition import choose_encoder

from tracepolicy.policy import Policy
from tracepolicy.policy.folders import is_folder
from tracepolicy.policy.sets import closest
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.auth import CALLER, Access
from tracepolicy.sidecar.config import Address, Config, StartError
from tracepolicy.sidecar.evaluate.loop import Sidecar
from tracepolicy.sidecar.forward.forwarder import Forwarder
from tracepolicy.sidecar.ingest.budget import MemoryBudget
from tracepolicy.sidecar.ingest.grpc_connections import FILES_EACH, Relay
from tracepolicy.sidecar.ingest.http_connections import ServerLog, serve_http, track_request
from tracepolicy.sidecar.ingest.intake import Intake
from tracepolicy.sidecar.ingest.listener import ConnectionMetrics, Listener
from tracepolicy.sidecar.ingest.receivers import Receiver
from tracepolicy.sidecar.policy_files import PolicyFiles
from tracepolicy.sidecar.tls import tls_context, tls_pair
from tracepolicy.sidecar.tokens import CHECK_SECONDS
from tracepolicy.sidecar.web.admission import PROBES, admission
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.sidecar.workers import BackgroundThreads, report_loading
from tracepolicy.store.import_locks import open_between_imports
from tracepolicy.store.layout import is_store
from tracepolicy.store.policies import included_files, read_policies
from tracepolicy.store.snapshot import Snapshot

_GRACE = 5.0  # seconds for requests in flight at shutdown, and again for forwarding


class Server:
    """A sidecar on the network, with its store, its listeners and its threads.

    Before it runs, other modules add routes to `app`, hooks to `on_findings`, metrics to `registry`, and tasks with
    `every`.
    """

    def __init__(self, config: Config, clock: Callable[[], int] = time.time_ns) -> None:
        self.config = config
        self.access = Access(config)
        self._tls = tls_context(config)
        self.policy_files = files = PolicyFiles(config.policy)
        if not files.load().policies and not is_store(config.data):
            raise files.loaded.error
        self.store = open_between_imports(config.data, clock)
        try:
            self.sidecar = Sidecar(config, self._policies_to_start_with(), self.store)
            report_loading(self.sidecar, files.loaded, files.loaded.policies)
            self.registry, self.redactor = self.sidecar.metrics.registry, self.sidecar.redactor
            self.on_findings = self.sidecar.on_findings
            self.addresses: dict[str, Address] = {}  # as bound, by the name of the setting
            self.listeners: dict[str, Listener] = {}
            self.unguarded: list[str] = []  # prefixes of the paths that check tokens themselves
            self.app = web.Application(middlewares=[admission(self.access, config, self.unguarded)])
            self.app.add_routes([web.get("/metrics", self._metrics), *(web.get(path, self._probe) for path in PROBES)])
            self._intake = Intake(self.sidecar)
            self._forwarder: Forwarder | None = None
            self._receiver = Receiver(self._intake, self.access.sender, config.max_request_size, self._note_kept)
            self.app.add_routes(routes := self._receiver.routes_beside_the_api())
            self.unguarded += [route.path for route in routes]
            self._connection_metrics = ConnectionMetrics(self.registry)
            self._threads = BackgroundThreads(self.sidecar, files)
            self._watch_tokens()
            self._is_ready = False
        except BaseException:
            self.store.close()
            raise

    def _policies_to_start_with(self) -> Sequence[Policy]:
        """Return those that load, and the store's last good versions of the others. Raises `PolicyError` for none."""
        files = self.policy_files
        if files.loaded.failures or any(map(is_folder, self.config.policy)):
            with self.store.reading() as database:
                files.remember(read_policies(database).values(), included_files(database))
            files.load()
        if not files.loaded.policies:
            raise files.loaded.error
        return files.loaded.policies

    def _watch_tokens(self) -> None:
        sources, text = self.access.sources, "Whether the files of tokens loaded when they last changed."
        self.access.keep_key_in(self.store)
        gauge = Gauge("tracepolicy_tokens_last_reload_successful", text, registry=self.registry)
        gauge.set_function(lambda: sources.is_up_to_date)
        if sources.watched:
            self.every(CHECK_SECONDS, sources.check)

    @property
    def policies(self) -> Sequence[Policy]:
        return self.sidecar.policies

    def policy_for(self, service: str | None, environment: str | None, name: str | None = None) -> Policy:
        """Return the policy through which to show a service's events: the one of this name, or else its closest."""
        return closest(self.policies, service, environment, name)

    def snapshot(self) -> Snapshot:
        """Open a consistent view of the store for reading. The caller closes it."""
        return Snapshot(self.store.folder)

    def every(self, seconds: float, task: Callable[[], object]) -> None:
        """Run a task in a thread of its own, with so long between runs. A fault is logged, and ends only that run."""
        self._threads.every(seconds, task)

    def reload(self) -> None:
        """Have the policies and the tokens loaded again, as SIGHUP does."""
        self._threads.reload()
        self.access.sources.reload()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve for the length of the block.

        On leaving it, stop taking spans, then judge and forward those that came.
        """
        config = self.config
        async with AsyncExitStack() as stack:
            stack.callback(self.store.close)
            await self._serve_http(stack, "listen", self.app, config.listen, MemoryBudget(config.max_request_size))
            self._forwarder = forwarder = Forwarder(self.sidecar, config.forward) if config.forward else None
            if forwarder:
                stack.push_async_callback(_finish, forwarder, asyncio.create_task(forwarder.run()))
            self._threads.start()
            self._intake.start()
            stack.push_async_callback(asyncio.to_thread, self._drain)
            receiver = self._receiver
            if config.otlp_http:
                await self._serve_http(stack, "otlp_http", receiver.http_app(), config.otlp_http, receiver.budget)
            if config.otlp_grpc:
                await self._serve_grpc(stack, receiver, config.otlp_grpc)
            self._is_ready = True
            digests = ",".join(str(policy.source.digest) for policy in self.policies)
            logs.info("ready", **self.addresses, data=config.data, policy=",".join(config.policy), hash=digests)
            try:
                yield
            finally:
                self._is_ready = False
                logs.info("draining")

    async def _serve_http(
        self, stack: AsyncExitStack, name: str, app: web.Application, address: Address, budget: MemoryBudget
    ) -> None:
        app.middlewares.insert(0, track_request)
        runner = web.AppRunner(app, access_log=None, logger=ServerLog(), shutdown_timeout=_GRACE)
        await runner.setup()
        listener = Listener(name, budget, partial(serve_http, runner, self._tls), self._connection_metrics)
        stack.push_async_callback(listener.close)
        stack.push_async_callback(runner.cleanup)
        self._listen(stack, listener, address)

    async def _serve_grpc(self, stack: AsyncExitStack, receiver: Receiver, address: Address) -> None:
        relay = Relay(stack.enter_context(ExitStack()))
        server = receiver.grpc_server(relay, tls_pair(self.config))
        serve = partial(relay.serve, server.start)
        listener = Listener("otlp_grpc", receiver.budget, serve, self._connection_metrics, FILES_EACH)
        stack.push_async_callback(listener.close)
        stack.push_async_callback(server.stop, _GRACE)
        self._listen(stack, listener, address, both_families=True)

    def _listen(self, stack: AsyncExitStack, listener: Listener, address: Address, both_families: bool = False) -> None:
        self.listeners[listener.name] = listener
        stack.callback(listener.stop_listening)
        try:
            self.addresses[listener.name] = listener.listen(address, both_families=both_families)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise StartError(f"--{listener.name.replace('_', '-')} {address}: {cause}") from error

    def _note_kept(self, signal: str) -> None:
        if self._forwarder:
            self._forwarder.wake(signal)

    def _drain(self) -> None:
        self._intake.close()
        self._threads.stop()

    async def _probe(self, request: web.Request) -> web.Response:
        """Answer `/healthz` and `/readyz`.

        A full disk or a broken policy fails neither, because in a pod that would take the agent out of service.
        """
        if self._is_ready and not (self._threads.is_judging and self._intake.is_alive):
            return web.Response(status=503, text="a thread has died\n")
        if request.path == "/readyz" and not self._is_ready:
            return web.Response(status=503, text="starting or draining\n")
        return web.Response(text="ok\n")

    async def _metrics(self, request: web.Request) -> web.Response:
        if request[CALLER].services is not None:
            raise failure(web.HTTPForbidden, "the metrics are of every service, so they take a token for all of them")
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=await asyncio.to_thread(encode, self.registry), headers={"Content-Type": content_type})


async def _finish(forwarder: Forwarder, task: asyncio.Task[None]) -> None:
    forwarder.finish()
    with suppress(TimeoutError):
        await asyncio.wait_for(task, _GRACE)
