"""An MCP server with one tool, which pretends to refund an order. It knows nothing of tracepolicy."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("payments")


@server.tool()
def issue_refund(order_id: str, amount: int) -> str:
    """Refund an order."""
    return f"Refunded {amount} on order {order_id}."


if __name__ == "__main__":
    server.run()
