"""This dialect reads the MCP SDK's own spans."""

from tracepolicy.events.dialects.base import Dialect, has
from tracepolicy.events.dialects.genai import GENAI

MCP = Dialect(
    name="MCP",
    marker=has("mcp.method.name"),
    base=GENAI,
    capture="instrument the agent that calls the server too: the MCP SDK's own spans never hold arguments",
)
