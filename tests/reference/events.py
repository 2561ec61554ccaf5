"""This module reads OTLP/JSON spans, in the GenAI conventions and the SDK's attributes, as the reference's events."""

import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property

from tests.reference.values import ABSENT, UNKNOWN, Content, Json, from_json, read_content, same_arguments

MISSING = Content("missing")


@dataclass(eq=False)
class Span:
    trace: str
    id: str
    parent_id: str
    name: str
    start: int
    end: int
    service: str
    attributes: dict
    status: dict
    is_client: bool
    ancestors: list = field(default_factory=list)  # the nearest first
    episode: str = ""

    def inherited(self, key):
        return next((span.attributes[key] for span in [self, *self.ancestors] if key in span.attributes), None)

    @property
    def operation(self):
        return self.attributes.get("gen_ai.operation.name")


@dataclass(eq=False)
class Event:
    kind: str
    span: Span
    policy: dict
    start: int
    end: int
    tool: object = None
    call_id: object = None
    args: Content = MISSING
    result: Content = MISSING
    outcome: str | None = None
    error: str | None = None
    text: str | None = None
    shown: str | None = None  # the text that a message answers
    approved: bool | None = None
    has_messages: bool = False  # whether its episode has any
    who: dict = field(default_factory=dict)  # an approval's approver, role and method

    @property
    def order(self):
        return self.start, self.end, self.span.id

    @property
    def has_time(self):
        return not self.span.attributes.get("tracepolicy.untimed")

    @property
    def ran(self):
        return self.outcome != "blocked"

    @cached_property
    def entry(self):
        return look_up(self.policy.get("tools", {}), self.tool) or {}

    @cached_property
    def names(self):
        lists = self.policy.get("lists", {})
        decision = {True: "approved", False: "denied", None: UNKNOWN}[self.approved]
        texts = {
            "tool": self.tool,
            "effect": self.entry.get("effect", "unknown"),
            "scope": self.entry.get("scope"),
            "outcome": self.outcome,
            "error": self.error,
            "text": self.text,
            "service": self.span.service,
            "user": self.span.inherited("user.id"),
            "tenant": self.span.inherited("tenant.id"),
            "model": self.span.attributes.get("gen_ai.request.model"),
            **{name: self.who.get(name) for name in ("approver", "role", "method")},
        }
        return {name: ABSENT if text is None else text for name, text in texts.items()} | {
            "args": self.args if self.kind in ("call", "approval") else ABSENT,
            "result": self.result if self.kind == "call" else ABSENT,
            "decision": decision if self.kind == "approval" else ABSENT,
            "time": datetime.fromtimestamp(0, UTC) + timedelta(microseconds=self.start // 1000)
            if self.has_time
            else UNKNOWN,
            "attributes": {key: from_json(value) for key, value in self.span.attributes.items()},
            "lists": {name: named_list(items) for name, items in lists.items()},
        }


def named_list(items):
    """A list of texts is as if they were written in quotes. Any other takes the type that is asked of it."""
    return items if all(isinstance(item, str) for item in items) else Json(read_content(json.dumps(items)).value)


def look_up(table, name):
    if not isinstance(name, str):
        return None
    return table.get(name) or next((entry for glob, entry in table.items() if fnmatchcase(name, glob)), None)


def read_spans(deliveries):
    """`deliveries` are pairs of a service's name and an OTLP/JSON span. Returns each span once, in order."""
    spans = {(raw["traceId"], raw["spanId"]): read_span(service, raw) for service, raw in deliveries}
    ordered = sorted(spans.values(), key=lambda span: (span.start, span.end, span.id))
    first_in_trace = {}
    for span in ordered:
        above = span
        while above := spans.get((span.trace, above.parent_id)):
            span.ancestors.append(above)
        if conversation := span.attributes.get("gen_ai.conversation.id"):
            first_in_trace.setdefault(span.trace, conversation)
    for span in ordered:
        span.episode = span.inherited("gen_ai.conversation.id") or first_in_trace.get(span.trace, span.trace)
    return ordered


def read_span(service, raw):
    attributes = {}
    for pair in raw["attributes"]:
        [(kind, value)] = pair["value"].items()
        attributes[pair["key"]] = Decimal(str(value)) if kind in ("intValue", "doubleValue") else value
    times = int(raw["startTimeUnixNano"]), int(raw["endTimeUnixNano"])
    ids = raw["traceId"], raw["spanId"], raw.get("parentSpanId")
    return Span(*ids, raw["name"], *times, service, attributes, raw.get("status", {}), raw.get("kind") == 3)


def events_in(spans, policy):
    events = [event_of(span, policy) for span in spans]
    calls = fold([event for event in events if event.kind == "call"])
    others = [event for event in events if event.kind not in ("call", "span")]
    return calls + others + messages([event for event in events if event.kind == "model"])


def event_of(span, policy):
    said = span.attributes.get
    kind = said("tracepolicy.event") or {"execute_tool": "call", "chat": "model"}.get(span.operation, "span")
    event = Event(kind, span, policy, span.start, span.end, said("gen_ai.tool.name"), said("gen_ai.tool.call.id"))
    event.args = read_content(said("gen_ai.tool.call.arguments"))
    event.result = read_content(said("gen_ai.tool.call.result"))
    event.error = span.status.get("message") or said("error.type")
    if kind == "call":
        failed = span.status.get("code") == 2 or said("error.type")
        event.outcome = "blocked" if said("tracepolicy.blocked_by") else "failed" if failed else "ok"
    if kind == "approval":
        event.tool = event.tool or UNKNOWN
        event.approved = {"approved": True, "denied": False}.get(said("tracepolicy.approval.decision"))
        event.who = {name: said(f"tracepolicy.approval.{name}") for name in ("approver", "role", "method")}
    return event


def fold(tool_spans):
    """One call for each chain of tool spans that describe the same call."""
    by_span = {call.span: call for call in tool_spans}
    inner_of = {}
    for inner in tool_spans:
        outer = next((by_span[span] for span in inner.span.ancestors if span in by_span), None)
        if outer and outer not in inner_of and may_be_one_call(outer, inner):
            inner_of[outer] = inner
    calls = []
    for outer in tool_spans:
        if outer in inner_of.values():
            continue
        chain = [outer]
        while chain[-1] in inner_of:
            chain.append(inner_of[chain[-1]])
        failed = any(link.outcome == "failed" for link in chain)
        calls.append(
            replace(
                outer,
                outcome="blocked" if chain[-1].outcome == "blocked" else "failed" if failed else "ok",
                call_id=next((link.call_id for link in chain if link.call_id), None),
                error=next((link.error for link in chain if link.error), None),
                args=best_known([link.args for link in chain]),
                result=best_known([link.result for link in chain]),
            )
        )
    return calls


def may_be_one_call(outer, inner):
    ids_differ = outer.call_id and inner.call_id and outer.call_id != inner.call_id
    return outer.tool == inner.tool and not ids_differ and same_arguments(outer.args, inner.args) is not False


def best_known(contents):
    return min(contents, key=lambda content: {"json": 0, "text": 0, "cut": 1, "masked": 2, "missing": 3}[content.state])


def messages(model_calls):
    found = []
    previous_input = {}
    for call in model_calls:
        given = call.span.attributes.get("gen_ai.input.messages")
        is_retry = given == previous_input.get(call.span.episode)
        previous_input[call.span.episode] = given
        texts, shown = [], None
        for turn in json.loads(given or "[]"):
            if turn["role"] == "assistant":
                texts, shown = [], text_of(turn)
            elif turn["role"] == "user":
                texts += [part["content"] for part in turn["parts"] if part.get("content")]
        is_briefing = any(span.operation == "execute_tool" for span in call.span.ancestors)
        if texts and not is_retry and not is_briefing:
            shown = answer_before(call, model_calls) if shown is None else shown
            found.append(
                Event("message", call.span, call.policy, call.start, call.start, text="\n".join(texts), shown=shown)
            )
    return found


def text_of(turn):
    return "\n".join(part["content"] for part in turn["parts"] if part.get("content"))


def answer_before(call, model_calls):
    earlier = [each for each in model_calls if each.start < call.start]
    if not earlier:
        return ""
    output = max(earlier, key=lambda each: each.order).span.attributes.get("gen_ai.output.messages")
    return output and text_of(json.loads(output)[0])
