"""An MCP client that stands in for a billing agent. It knows nothing of tracepolicy, and records no spans.

It starts the server `payments` as its settings say, asks it for one refund, and prints what a model would read.

    pip install mcp
    python agent.py mcp.json A-17 250
"""

import argparse
import asyncio
import json
import os
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def refund(server: StdioServerParameters, order_id: str, amount: int) -> None:
    async with Client(server) as client:
        result = await client.call_tool("issue_refund", {"order_id": order_id, "amount": amount})
        print(*(block.text for block in result.content if isinstance(block, TextContent)), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask an MCP server for a refund.")
    parser.add_argument("settings", type=Path, help="JSON with `mcpServers`, in which ${NAME} is a variable")
    parser.add_argument("order_id")
    parser.add_argument("amount", type=int)
    options = parser.parse_args()

    settings = json.loads(os.path.expandvars(options.settings.read_text(encoding="utf-8")))
    server = StdioServerParameters(**settings["mcpServers"]["payments"])
    asyncio.run(refund(server, options.order_id, options.amount))


if __name__ == "__main__":
    main()
