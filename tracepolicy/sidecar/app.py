"""This module puts a sidecar together from its parts, and runs it until it is told to stop."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from aiohttp import web

from tracepolicy.model.errors import suggest
from tracepolicy.policy.expressions.scratch import scratch_database
from tracepolicy.policy.sets import is_a_set
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.config import Config, StartError
from tracepolicy.sidecar.evaluate import account_watch, drift, threshold_watch
from tracepolicy.sidecar.evaluate.threshold_watch import THRESHOLDS, ThresholdWatch
from tracepolicy.sidecar.notify.triggers import TRIGGERS, TriggerRunner, missing_targets
from tracepolicy.sidecar.process import freeze_imported_objects
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web import (
    api,
    approvals,
    decide,
    false_alarms,
    guarded_tools,
    openapi,
    operations,
    pages,
    targets,
)

_REVIEW_SECONDS = 1


def create_server(config: Config, clock: Callable[[], int] = time.time_ns) -> Server:
    """Return a server with all of its routes and tasks, which is not yet listening."""
    server = Server(config, clock)
    try:
        server.app[TRIGGERS] = runner = _install_triggers(server)
        drift.install(server, runner.drifted)
        watch = account_watch.AccountWatch(server.store, config, server.registry, lambda: server.policies)
        watch.refresh()
        server.app[account_watch.ACCOUNTS] = watch
        server.every(account_watch.EVERY_SECONDS, watch.check)
        server.app[THRESHOLDS] = thresholds = ThresholdWatch(server.store, server.registry, lambda: server.policies)
        server.every(threshold_watch.EVERY_SECONDS, thresholds.check)
        # No two routes share a path, so the order of the rest does not matter.
        targets.install(server)
        api.install(server)
        operations.install(server)
        false_alarms.install(server)
        openapi.install(server)
        approvals.install(server, partial(_public_url, server))  # before the pages and the guard, which use its inbox
        pages.install(server)
        decide.install(server)
        guarded_tools.install(server)
    except BaseException:
        server.store.close()
        raise
    return server


def _public_url(server: Server) -> str | None:
    """Return the base of links: the setting, or else the listening address unless that is a wildcard."""
    address = server.addresses.get("listen")
    if server.config.public_url or not address or address.is_wildcard:
        return server.config.public_url
    return server.config.url_of(address)


def _install_triggers(server: Server) -> TriggerRunner:
    """Have the triggers see each change of findings, and the dispatchers run for as long as the server does."""
    configured = server.config.targets
    # Among several policies, one team's mistake must not keep the others from being judged.
    for name in missing_targets(server.policies, configured) if not is_a_set(server.config.policy) else ():
        raise StartError(f"a trigger names the target `{name}`, which is not configured: {suggest(name, configured)}")
    if any(policy.triggers for policy in server.policies) and not configured:
        logs.warning("no target is configured, so triggers are recorded and nothing is sent")

    public_url = partial(_public_url, server)
    runner = TriggerRunner(server.store, lambda: server.policies, configured, server.registry, public_url)

    async def dispatchers(_: web.Application) -> AsyncIterator[None]:
        runner.start()
        yield
        await asyncio.to_thread(runner.stop)

    server.on_findings.append(runner.on_findings)
    server.every(_REVIEW_SECONDS, runner.review)
    server.app.cleanup_ctx.append(dispatchers)
    return runner


def serve(config: Config) -> None:
    """Run until SIGTERM or SIGINT."""

    async def run() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        server = create_server(config)
        loop.add_signal_handler(signal.SIGHUP, server.reload)
        scratch_database.cache_clear()  # until a policy changes
        freeze_imported_objects()
        async with server.running():
            await stop.wait()
        logs.info("stopped")

    logs.configure(config.log_format)
    asyncio.run(run())
