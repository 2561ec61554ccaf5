"""This module says in which episode a call is, who makes it, and under which span."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from opentelemetry import baggage, context, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tracepolicy.model import attributes as names
from tracepolicy.proxy.messages import RpcMessage
from tracepolicy.sdk.calls import Call
from tracepolicy.sdk.episodes import episode
from tracepolicy.sdk.mcp_callers import caller_in

_BAGGAGE = {"episode": names.EPISODE_BAGGAGE, "user": names.USER, "tenant": names.TENANT, "agent": names.AGENT}


def new_episode() -> str:
    return f"mcp-{secrets.token_hex(16)}"


@dataclass(frozen=True)
class Identities:
    """The source of each call's `episode`, `user`, `tenant` and `agent`. What is `fixed` wins over a client's word."""

    fixed: Mapping[str, str]
    believes_client: bool = True

    def of(self, call: RpcMessage, usual_episode: str) -> dict[str, str]:
        said = {}
        if self.believes_client:
            caller, carried = caller_in(call.meta), W3CBaggagePropagator().extract(_carrier(call), Context())
            said = {name: getattr(caller, name) or baggage.get_baggage(key, carried) for name, key in _BAGGAGE.items()}
        return {"episode": usual_episode} | {name: str(value) for name, value in said.items() if value} | {**self.fixed}


@contextmanager
def spans_of(call: RpcMessage, identity: Mapping[str, str]) -> Iterator[None]:
    """Put the spans that start inside in the call's episode, and under the client's span if it names one."""
    token = context.attach(TraceContextTextMapPropagator().extract(_carrier(call), Context()))
    try:
        user, tenant, agent, scenario = map(identity.get, ("user", "tenant", "agent", "scenario"))
        with episode(identity["episode"], user=user, tenant=tenant, agent=agent, scenario=scenario):
            yield
    finally:
        context.detach(token)


def under(recorded: Call, call: RpcMessage) -> RpcMessage:
    """Return a traced call with the proxy's span as its parent, so that the server's own span is no second call."""
    if "traceparent" not in call.meta:
        return call
    own = trace.get_current_span(recorded._span._context).get_span_context()
    return call.with_params(_meta=call.meta | {"traceparent": f"00-{own.trace_id:032x}-{own.span_id:016x}-01"})


def _carrier(call: RpcMessage) -> dict[str, str]:
    keys = ("traceparent", "tracestate", "baggage")
    return {key: value for key in keys if isinstance(value := call.meta.get(key), str)}
