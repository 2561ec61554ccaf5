"""This module serves the OpenAPI document, from which clients in other languages can be generated."""

import asyncio
import json
from functools import cache
from importlib.resources import files

from aiohttp import web
from ruamel.yaml import YAML

from tracepolicy.sidecar.server import Server

ROUTE = "/api/v1/openapi.json"


@cache
def _as_json() -> str:
    return json.dumps(YAML(typ="safe").load(files(__package__).joinpath("openapi.yaml").read_bytes()))


def install(server: Server) -> None:
    """Add the route."""

    async def handle(_: web.Request) -> web.Response:
        return web.json_response(text=await asyncio.to_thread(_as_json))

    server.app.router.add_get(ROUTE, handle)
