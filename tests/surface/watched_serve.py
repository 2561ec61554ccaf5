"""This script runs `tracepolicy serve`, and logs each route that it serves and each variable that it reads.

No request can list those, so it watches aiohttp, gRPC and `os.environ`. It knows none of the sidecar's own names.
"""

import json
import os
import sys

import grpc
from aiohttp import web

from tracepolicy.cli import main


def log(**fields):
    os.write(sys.stderr.fileno(), json.dumps(fields).encode() + b"\n")


class WatchedSite(web.TCPSite):
    async def start(self):
        await super().start()
        routes = [f"{each.method} {each.resource.canonical}" for each in self._runner.app.router.routes()]
        log(port=self._runner.addresses[0][1], routes=routes)


def watched_handler(service, methods, original=grpc.method_handlers_generic_handler):
    log(methods=[f"/{service}/{method}" for method in methods])
    return original(service, methods)


def watched_read(environment, name, original=os._Environ.__getitem__):
    if str(name).startswith("TRACEPOLICY_"):
        log(variable=name)
    return original(environment, name)


if __name__ == "__main__":
    web.TCPSite, grpc.method_handlers_generic_handler = WatchedSite, watched_handler
    os._Environ.__getitem__ = watched_read
    main(["serve", *sys.argv[1:]])
