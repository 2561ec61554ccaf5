"""This script runs `tracepolicy serve`, and logs its routes, the variables that it reads and its gauges' labels.

No request can list those, so it watches aiohttp, gRPC, `socket`, `os.environ` and the Prometheus client.
It knows none of the sidecar's own names.
"""

import json
import os
import socket
import sys

import grpc
from aiohttp import web
from prometheus_client import Gauge

from tracepolicy.cli import main


def log(**fields):
    os.write(sys.stderr.fileno(), json.dumps(fields).encode() + b"\n")


_unbound = []  # the applications that have been set up, and get the next socket


class WatchedRunner(web.AppRunner):
    async def setup(self):
        await super().setup()
        _unbound.append(self.app)


def watched_server(*arguments, original=socket.create_server, **options):
    server = original(*arguments, **options)
    if _unbound:
        routes = [f"{each.method} {each.resource.canonical}" for each in _unbound.pop().router.routes()]
        log(port=server.getsockname()[1], routes=routes)
    return server


def watched_handler(service, methods, original=grpc.method_handlers_generic_handler):
    log(methods=[f"/{service}/{method}" for method in methods])
    return original(service, methods)


def watched_read(environment, name, original=os._Environ.__getitem__):
    if str(name).startswith("TRACEPOLICY_"):
        log(variable=name)
    return original(environment, name)


def watched_gauge(gauge, name, documentation, labelnames=(), *arguments, original=Gauge.__init__, **options):
    log(gauge=name, labels=list(labelnames))
    original(gauge, name, documentation, labelnames, *arguments, **options)


if __name__ == "__main__":
    web.AppRunner, socket.create_server = WatchedRunner, watched_server
    grpc.method_handlers_generic_handler = watched_handler
    os._Environ.__getitem__ = watched_read
    Gauge.__init__ = watched_gauge
    main(["serve", *sys.argv[1:]])
