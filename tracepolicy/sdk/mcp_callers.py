"""This module defines what an MCP client tells a server that guards its calls about who is calling.

It travels in the request's `_meta`, and only to a server that declares the capability. Baggage would take it to every
service that the agent calls. Nothing here imports `mcp`, so that the proxy can use it too.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from opentelemetry import baggage
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context

from tracepolicy.model import attributes as names

CALLER_KEY = "tracepolicy/caller"  # in a request's `_meta`, and in a server's experimental capabilities
_LONGEST_NAME = 1024


@dataclass(frozen=True)
class McpCaller:
    """A client's own account of a call. A server has only the client's word for it."""

    episode: str | None = None
    user: str | None = None
    tenant: str | None = None
    agent: str | None = None
    call_id: str | None = None
    approval: str | None = None  # names an approval of this call on the client's side, which a server can use once
    approver: str | None = None  # who gave that

    def as_meta(self) -> dict[str, Any]:
        return {CALLER_KEY: {key: value for key, value in asdict(self).items() if value is not None}}


def caller_in(meta: object) -> McpCaller:
    """Read a request's `_meta`. What is not a text of a sensible length is left out."""
    meta = meta if isinstance(meta, Mapping) else {}
    given = meta[CALLER_KEY] if isinstance(meta.get(CALLER_KEY), Mapping) else {}
    said = {each.name: given.get(each.name) for each in fields(McpCaller)}
    said = {key: value for key, value in said.items() if isinstance(value, str) and len(value) <= _LONGEST_NAME}
    if not said.get("episode") and isinstance(meta.get("baggage"), str):
        carried = W3CBaggagePropagator().extract({"baggage": meta["baggage"]}, Context())
        said["episode"] = str(baggage.get_baggage(names.EPISODE_BAGGAGE, carried) or "") or None
    return McpCaller(**said)


def declaring(result: Mapping[str, Any], audience: str | None = None) -> dict[str, Any]:
    """Return the result of `initialize` or `server/discover` with the capability that asks clients for a `McpCaller`.

    With the `audience` of its `RequestStates`, the server also asks for the client's approvals.
    """
    settings = {"audience": audience} if audience else {}
    capabilities = dict(result.get("capabilities") or {})
    capabilities["experimental"] = {**(capabilities.get("experimental") or {}), CALLER_KEY: settings}
    return {**result, "capabilities": capabilities}
