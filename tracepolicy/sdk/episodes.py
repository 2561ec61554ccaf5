"""These functions enter an episode, in an agent or in a server that works for one."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import baggage, context

from tracepolicy.model import attributes as names
from tracepolicy.sdk.current import acting_agent, entered, episode_attributes, is_acting
from tracepolicy.sdk.mcp_client import follow_mcp_clients


@contextmanager
def episode(
    id: str,
    *,
    user: str | None = None,
    tenant: str | None = None,
    agent: str | None = None,
    scenario: str | None = None,
) -> Iterator[None]:
    """Put a conversation's id on every span that starts inside. Enter it again for each turn of the conversation.

    The id, and nothing else, travels to other services as OpenTelemetry baggage. An MCP server that guards its calls
    is also told the user, the tenant and the agent.
    """
    if id is None or id == "":
        raise ValueError("an episode needs an id, such as the conversation's")
    given = {names.CONVERSATION: id, names.USER: user, names.TENANT: tenant, names.AGENT: agent}
    own = {key: str(value) for key, value in (given | {names.SCENARIO: scenario}).items() if value is not None}
    follow_mcp_clients()
    acting = (acting_agent() or "") if agent is None and is_acting() else None
    with entered(own, baggage.set_baggage(names.EPISODE_BAGGAGE, str(id)), acting):
        yield


@contextmanager
def on_behalf_of(id: str | None, *, user: str | None, tenant: str | None) -> Iterator[None]:
    """Enter the episode of a server's request, which may name a user and no episode."""
    given = {names.CONVERSATION: id, names.USER: user, names.TENANT: tenant}
    own = {**({} if id else episode_attributes()), **{key: str(value) for key, value in given.items() if value}}
    telemetry = baggage.set_baggage(names.EPISODE_BAGGAGE, str(id)) if id else context.get_current()
    with entered(own, telemetry, None):
        yield
