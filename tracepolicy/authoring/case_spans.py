"""This module turns a case into the spans that an agent would have sent, so that it is judged as real traces are."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from tracepolicy.authoring.cases import Answer, Case, Step, StepContext
from tracepolicy.authoring.origins import with_origin
from tracepolicy.model import attributes as names
from tracepolicy.model import evaluations
from tracepolicy.model.errors import InputError
from tracepolicy.model.span_records import CLIENT
from tracepolicy.policy.applies_to import AppliesTo
from tracepolicy.spans.formats import otlp_json
from tracepolicy.spans.table import STATUS_ERROR
from tracepolicy.support.durations import SECOND

Json = dict[str, Any]

CASE_START = datetime(2026, 1, 5, 10, tzinfo=UTC)  # a Monday morning


@dataclass
class _Placed:
    """One repeat of a step, with the id, the times and the parent of its span."""

    step: Step
    number: int
    span_id: str
    start: int
    end: int
    parent: "_Placed | None"


def step_of(span_id: str) -> tuple[int, int]:
    """Return the numbers of the case and the step that a span was made for, which its id encodes."""
    return int(span_id[:5], 16), int(span_id[5:9], 16)


def span_table(cases: Mapping[int, Case], applies_to: AppliesTo | None = None) -> pl.DataFrame:
    """Return the spans of cases, which are given by number. No two cases share a trace or a conversation.

    A step that names no service or no environment gets one that `applies_to` covers.
    """
    resources = [resource for number, case in cases.items() for resource in resource_spans(case, number, applies_to)]
    request = otlp_json.decode_request(json.dumps({"resourceSpans": resources}))
    batches = otlp_json.to_batches([request], ["cases"])
    for problem in (problem for batch in batches for problem in batch.problems):
        raise InputError(str(problem))
    return pl.concat(batch.rows for batch in batches)


def resource_spans(case: Case, case_number: int = 0, applies_to: AppliesTo | None = None) -> Iterator[Json]:
    """Yield a case's spans as the items of an OTLP/JSON request's `resourceSpans`."""
    traces: dict[tuple[str, str], str] = {}
    for placed in _placed(case, case_number):
        step, top = placed.step, placed
        while top.parent:
            top = top.parent
        trace_id = traces.setdefault((top.step.episode, top.step.trace), f"{case_number:016x}{len(traces) + 1:016x}")
        attributes, resource = _context(applies_to, case.context, step.context)
        name, own = _described(step, placed.span_id)
        attributes = {names.CONVERSATION: f"case-{case_number}/{top.step.episode}", **own, **attributes}
        span: Json = {
            "traceId": trace_id,
            "spanId": placed.span_id,
            "parentSpanId": placed.parent.span_id if placed.parent else "",
            "name": name,
            "startTimeUnixNano": placed.start,
            "endTimeUnixNano": placed.end,
            "attributes": _key_values(attributes),
            "status": {} if step.error is None else {"code": STATUS_ERROR, "message": step.error},
        }
        requests = [_request(span, url, at) for at, url in enumerate(step.requests, 1)]
        spans = [span, *requests, *([] if step.paused is None else [_pause(span, attributes, step.paused)])]
        if step.evaluations:
            span["events"] = [
                _evaluation(name, answer, placed.end) for name, own in step.evaluations.items() for answer in own
            ]
        yield {"resource": {"attributes": _key_values(resource)}, "scopeSpans": [{"spans": spans}]}


def _placed(case: Case, case_number: int) -> list[_Placed]:
    placed: list[_Placed] = []
    latest: dict[int | None, _Placed] = {}
    for number, step in enumerate(case.steps, 1):
        parent = latest.get(step.inside)
        for turn in range(step.repeat):
            start = _start(step, placed[-1] if placed else None, parent, is_first=turn == 0)
            span_id = f"{case_number:05x}{number:04x}{turn:04x}000"
            placed.append(_Placed(step, number, span_id, start, start + (step.lasts or 0), parent))
            _cover(placed[-1])
        latest[number] = placed[-1]
    return placed


def _start(step: Step, last: _Placed | None, parent: _Placed | None, *, is_first: bool) -> int:
    if is_first and step.time:
        return _nanoseconds(step.time)
    if (is_first and step.at is not None) or last is None:
        return _nanoseconds(CASE_START) + (step.at or step.after or 0)
    ended, above = last.start if last is parent else last.end, last.parent
    while above and last is not parent and above is not parent:  # the steps that the last one ran under end too
        ended, above = max(ended, above.end), above.parent
    return ended + (SECOND if step.after is None else step.after)


def _cover(child: _Placed) -> None:
    """Extend each step above this one, unless it has its own `lasts`, so that it ends after the steps inside it."""
    while child.parent and child.parent.step.lasts is None:
        child.parent.end = max(child.parent.end, child.end + 1)
        child = child.parent


def _nanoseconds(time: datetime) -> int:
    since_1970 = time.replace(tzinfo=time.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return since_1970 // timedelta(microseconds=1) * 1000


_ATTRIBUTE_NAMES = {
    "user": names.USER,
    "tenant": names.TENANT,
    "agent": names.AGENT,
    "scenario": names.SCENARIO,
}
_RESOURCE_NAMES = {
    "service": names.SERVICE,
    "service_version": names.SERVICE_VERSION,
    "environment": names.ENVIRONMENT,
}


def _context(applies_to: AppliesTo | None, *layers: StepContext) -> tuple[Json, Json]:
    """Return the span attributes and the resource attributes. A later layer wins, even where it says null."""
    attributes: Json = {}
    resource: Json = {}
    for layer in layers:
        for held, keys in ((attributes, _ATTRIBUTE_NAMES), (resource, _RESOURCE_NAMES)):
            held |= {key: getattr(layer, name) for name, key in keys.items() if name in layer.model_fields_set}
        attributes |= layer.attributes
        resource |= layer.resource
    return attributes, with_origin(resource, applies_to)


def _described(step: Step, span_id: str) -> tuple[str, Json]:
    """Return the span's name, and the attributes that say what the step did."""
    action = {
        names.TOOL: step.call or step.approve or step.deny,
        names.CALL_ID: step.id,
        names.ARGUMENTS: step.args,
    }
    match step.kind:
        case "call":
            has_result = "result" in step.model_fields_set or not step.blocked_by
            return f"execute_tool {step.call}", action | {
                names.OPERATION: "execute_tool",
                names.RESULT: step.result if has_result else None,
                names.BLOCKED_BY: step.blocked_by,
            }
        case "retrieval":
            return f"retrieval {step.retrieval}", {
                names.OPERATION: "retrieval",
                "gen_ai.data_source.id": step.retrieval,
                "gen_ai.retrieval.query.text": None if step.args is None else step.args.get("query", ""),
                "gen_ai.retrieval.documents": step.result if "result" in step.model_fields_set else [],
            }
        case "approve" | "deny":
            return "approval", action | {
                names.EVENT: "approval",
                names.DECISION: "approved" if step.kind == "approve" else "denied",
                names.APPROVER: step.by,
                names.ROLE: step.role,
                names.METHOD: step.method,
            }
        case "event":
            return str(step.event), {names.EVENT: step.event}
        case "span":
            return str(step.span), {}
    return "chat", _model_call(step, span_id)


def _model_call(step: Step, span_id: str) -> Json:
    # The id keeps a user who says the same thing twice from looking like a retry.
    given = [{"role": "system", "id": span_id, "parts": [{"type": "text", "content": step.input}]}]
    if step.user is not None:
        given.append({"role": "user", "parts": [{"type": "text", "content": step.user}]})
    parts: list[Json] = [{"type": "text", "content": step.output or ""}]
    parts += [{"type": "tool_call", "id": each.id, "name": each.call, "arguments": each.args} for each in step.proposes]
    tokens_in, tokens_out = step.tokens or (None, None)
    cost = 0 if step.cost is None and step.tokens == (0, 0) else step.cost
    return {
        names.OPERATION: "chat",
        "gen_ai.request.model": step.model,
        "gen_ai.input.messages": None if step.input is None else given,
        "gen_ai.output.messages": None if step.output is None else [{"role": "assistant", "parts": parts}],
        "gen_ai.usage.input_tokens": tokens_in,
        "gen_ai.usage.output_tokens": tokens_out,
        "gen_ai.usage.cost": None if cost is None else float(cost),
    }


def _evaluation(name: str, answer: Answer, time: int) -> Json:
    said = {
        evaluations.NAME: name,
        evaluations.LABEL: answer.label,
        evaluations.SCORE: answer.score,
        evaluations.EXPLANATION: answer.explanation,
        evaluations.SAMPLED: None if answer.sampled else False,
        names.ERROR_TYPE: answer.error,
    }
    return {"name": evaluations.EVENT, "timeUnixNano": time, "attributes": _key_values(said)}


def _request(call: Json, url: str, number: int) -> Json:
    return call | {
        "spanId": f"{call['spanId'][:-3]}{number:03x}",
        "parentSpanId": call["spanId"],
        "name": "GET",
        "kind": CLIENT,
        "attributes": _key_values({"http.request.method": "GET", "url.full": url}),
        "status": {},
    }


def _pause(call: Json, attributes: Json, earlier: int) -> Json:
    """Return the span that a framework leaves when a call stops to ask for approval."""
    time = call["startTimeUnixNano"] - max(earlier, 1)
    asking = {names.ERROR_TYPE: "ApprovalRequired", names.RESULT: None, names.BLOCKED_BY: None}
    return call | {
        "spanId": f"{call['spanId'][:-3]}fff",
        "startTimeUnixNano": time,
        "endTimeUnixNano": time,
        "attributes": _key_values(attributes | asking),
    }


def _key_values(attributes: Json) -> list[Json]:
    return [{"key": key, "value": _any_value(value)} for key, value in attributes.items() if value is not None]


def _any_value(value: Any) -> Json:
    match value:
        case bool():
            return {"boolValue": value}
        case int() if abs(value) < 2**63:
            return {"intValue": value}
        case float() if abs(value) < float("inf"):
            return {"doubleValue": value}
    return {"stringValue": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}
