"""These types say how the two ends of a request are reached, whatever the transport."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from tracepolicy.proxy.messages import Json, Packet, RpcMessage


class PeerLink(Protocol):
    """The way to both peers: a pair of pipes, or one HTTP request.

    A transport gives whatever the server sends to `McpRelay.from_server`. `ask_server` is for the proxy's own requests,
    of which the client must see nothing. `can_stream` says whether the client takes messages before the response.
    """

    can_stream: bool

    async def to_client(self, packet: Packet) -> None: ...
    async def to_server(self, packet: Packet) -> None: ...
    async def ask_server(self, request: RpcMessage) -> None: ...


@dataclass(frozen=True)
class McpClient:
    """The client that made a call."""

    link: PeerLink
    episode: str  # its connection's
    capabilities: Json
    ask: Callable[[str, Json], Awaitable[RpcMessage]]  # sends it a request, and returns the response

    @property
    def shows_forms(self) -> bool:
        """Tell whether it has declared elicitation by form, which is also what an empty declaration means."""
        elicitation = self.capabilities.get("elicitation")
        return isinstance(elicitation, dict) and ("form" in elicitation or "url" not in elicitation)
