"""A client of `POST /api/v1/decide`, whose calls are dated and exported as a test chooses."""

import itertools
import json
from dataclasses import dataclass, field, replace

from tests.sidecars import audited, comparable, fetch, stored_rows
from tests.support import EPOCH, SECOND
from tracepolicy.model.span_records import STILL_OPEN, SpanRecord
from tracepolicy.sdk.otlp import encode, export_request

SERVED = {"mcp.method.name": "tools/call"}
_numbers = itertools.count(2 * 10**6)


def at(seconds):
    return EPOCH + round(seconds * SECOND)


@dataclass
class Attempt:
    span: SpanRecord
    answer: dict = field(default_factory=dict)

    @property
    def decision(self):
        return self.answer["decision"]

    def ended(self, seconds, result="done", *, error=None, blocked_by=None):
        more = {"tracepolicy.blocked_by": blocked_by} if blocked_by else {"gen_ai.tool.call.result": result}
        return replace(self.span, end=at(seconds), error=error, attributes={**self.span.attributes, **more})


class Client:
    def __init__(self, url, episode=None, service="agent", **attributes):
        self.url, self.episode, self.service = url, episode or f"episode-{next(_numbers)}", service
        self.attributes = attributes

    def other(self, service, **attributes):
        return Client(self.url, self.episode, service, **self.attributes | attributes)

    def span(self, name, seconds, attributes=(), *, under=None, trace=None, end=None, kind=1):
        number = next(_numbers)
        ids = under.trace_id if under else trace or f"{number:032x}", f"{number:016x}", under and under.span_id
        attributes = {"gen_ai.conversation.id": self.episode, **self.attributes, **dict(attributes)}
        times = at(seconds), STILL_OPEN if end is None else at(end)
        return SpanRecord(*ids, name, *times, attributes, {"service.name": self.service}, "test", kind)

    def action(self, tool, arguments, call_id=None):
        named = {"gen_ai.tool.name": tool, "gen_ai.tool.call.arguments": json.dumps(arguments)}
        return named | ({"gen_ai.tool.call.id": call_id} if call_id else {})

    def approval(self, tool, arguments, seconds):
        said = {"tracepolicy.event": "approval", "tracepolicy.approval.decision": "approved"}
        return self.span("approve", seconds, said | self.action(tool, arguments), end=seconds)

    def ask(self, tool, arguments, seconds, *, call_id=None, under=None, carrying=(), attributes=(), **fields):
        own = {"gen_ai.operation.name": "execute_tool", **self.action(tool, arguments, call_id), **dict(attributes)}
        span = self.span(f"execute_tool {tool}", seconds, own, under=under)
        body = {"tool": tool, "trace_id": span.trace_id, "span_id": span.span_id, "parent_span_id": span.parent_id}
        body |= {"start_time_unix_nano": span.start, "attributes": span.attributes, "resource": span.resource}
        body |= {"traces": export_request(carrying), "ask": False} | fields
        return Attempt(span, self.post("/api/v1/decide", body))

    def export(self, *spans):
        assert self.post("/v1/traces", export_request(spans)) == {}

    def post(self, path, body):
        reply = fetch(self.url + path, encode(body), {"Content-Type": "application/json"})
        assert reply.status == 200, reply.body
        return reply.json


def findings(sidecar, policy, client):
    """The rule and the verdict of each finding in a client's episode, on which the sidecar and an audit must agree."""
    live = sidecar.judged(episode=[client.episode])
    audit = audited(policy, stored_rows(sidecar.data))
    own = {name: each["verdict"] for name, each in audit.items() if each["episode"] == client.episode}
    assert {name: each["verdict"] for name, each in comparable(live).items()} == own
    return live.sort("time", "rule")["rule", "verdict"].rows()
