"""A server made with the official Python SDK: `shop.py LOG [PORT]`. Each tool notes in LOG what it does."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("shop", log_level="ERROR")


def note(*what):
    with Path(sys.argv[1]).open("a") as log:
        log.write(json.dumps(what) + "\n")


@server.tool()
def issue_refund(order: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Order"})], amount: int) -> str:
    note("issue_refund", order, amount)
    return f"refunded {amount} for {order}"


@server.tool()
def close_account(order: str, ctx: Context) -> str | types.InputRequiredResult:
    """It has a question and a state of its own."""
    if not ctx.input_responses:
        form = types.ElicitRequestFormParams(message="Why?", requested_schema={"type": "object", "properties": {}})
        return types.InputRequiredResult(
            input_requests={"why": types.ElicitRequest(params=form)}, request_state="asked"
        )
    note("close_account", order, ctx.request_state, list(ctx.input_responses))
    return f"closed {order}"


@server.tool()
def drop_database() -> str:
    note("drop_database")
    return "dropped"


@server.tool()
async def count(ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2)
    return "counted"


@server.tool()
async def hang(name: str, ctx: Context) -> str:
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        note("cancelled", name)


@server.tool()
def die() -> str:
    os._exit(7)


if len(sys.argv) > 2:
    server.run("streamable-http", port=int(sys.argv[2]))
else:
    server.run()
