"""This module puts a sidecar together from its parts, and runs it until it is told to stop."""

import asyncio
import signal
import time
from collections.abc import Callable

from tracepolicy.sidecar import logs
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.evaluate import drift
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web import api, decide, pages, targets


def create_server(config: Config, clock: Callable[[], int] = time.time_ns) -> Server:
    """Return a server with all of its routes and tasks, which is not yet listening."""
    server = Server(config, clock)
    try:
        api.install(server)
        pages.install(server)
        targets.install(server)
        drift.install(server)
        decide.install(server)
    except BaseException:
        server.store.close()
        raise
    return server


def serve(config: Config) -> None:
    """Run until SIGTERM or SIGINT."""

    async def run() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        server = create_server(config)
        loop.add_signal_handler(signal.SIGHUP, server.reload)
        async with server.running():
            await stop.wait()
        logs.info("stopped")

    logs.configure(config.log_format)
    asyncio.run(run())
