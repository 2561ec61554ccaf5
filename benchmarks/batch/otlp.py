"""Conversations as a Collector's file exporter would have saved them: 512 spans a request, in order of their ends."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.batch.conversations import APPROVE, STOP, Step

_A_REQUEST = 512
# Stands in every trace id and conversation id, and is swapped for another text of its length to make a copy.
_COPY = b"copy0000"
Attributes = dict[str, str | int]


@dataclass(slots=True)
class Span:
    conversation: int
    number: int  # 0 is the root, and a step's span is its position plus one
    name: str
    start: float
    end: float
    attributes: Attributes
    ok: bool = True

    def ids(self) -> tuple[bytes, bytes, bytes]:
        def span_id(number: int) -> bytes:
            return (self.conversation + 1).to_bytes(4) + number.to_bytes(4)

        return _COPY + self.conversation.to_bytes(8), span_id(self.number), span_id(0) if self.number else b""


def step_of(span_id: str) -> tuple[int, int]:
    """The conversation and the position in it."""
    return int(span_id[:8], 16) - 1, int(span_id[8:], 16) - 1


def conversation_id(number: int) -> str:
    return f"{_COPY.decode()}-{number}"


def step_attributes(step: Step, position: int, result: str = '{"status": "done"}') -> Attributes:
    """In the GenAI conventions."""
    if step.tool == STOP:
        return {"tracepolicy.event": "stop"}
    arguments: Attributes = {"gen_ai.tool.call.arguments": json.dumps(step.args)}
    if step.tool == APPROVE:
        approval = {"tracepolicy.event": "approval", "tracepolicy.approval.decision": "approved"}
        return {**approval, "gen_ai.tool.name": "issue_refund", **arguments}
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": step.tool}
    return {**call, "gen_ai.tool.call.id": f"call_{position}", **arguments, "gen_ai.tool.call.result": result}


def plain_spans(conversations: Sequence[list[Step]]) -> Iterator[Span]:
    """A root and a span for each step, every one with the conversation's id."""
    for number, steps in enumerate(conversations):
        shared: Attributes = {"gen_ai.conversation.id": conversation_id(number), "gen_ai.agent.name": "support"}
        for at, step in enumerate(steps):
            yield Span(
                number, at + 1, step.tool, step.time, step.time + 0.125, shared | step_attributes(step, at), step.ok
            )
        root = shared | {"gen_ai.operation.name": "invoke_agent"}
        yield Span(number, 0, "support", steps[0].time, steps[-1].time + 0.25, root)


def _in_requests(spans: Iterable[Span]) -> Iterator[list[Span]]:
    ordered = sorted(spans, key=lambda span: span.end)
    return (ordered[at : at + _A_REQUEST] for at in range(0, len(ordered), _A_REQUEST))


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1000) * 10**6


def write_protobuf(path: Path, spans: Iterable[Span]) -> Path:
    with path.open("wb") as file:
        for batch in _in_requests(spans):
            request = ExportTraceServiceRequest()
            add = request.resource_spans.add().scope_spans.add().spans.add
            for span in batch:
                made = add(name=span.name, start_time_unix_nano=_nanoseconds(span.start))
                made.end_time_unix_nano, made.status.code = _nanoseconds(span.end), 0 if span.ok else 2
                made.trace_id, made.span_id, made.parent_span_id = span.ids()
                for key, value in span.attributes.items():
                    setattr(
                        made.attributes.add(key=key).value,
                        "int_value" if isinstance(value, int) else "string_value",
                        value,
                    )
            file.write(request.ByteSize().to_bytes(4) + request.SerializeToString())
    return path


def write_json(path: Path, spans: Iterable[Span]) -> Path:
    def spelled(span: Span) -> dict[str, Any]:
        return {
            **dict(zip(("traceId", "spanId", "parentSpanId"), map(bytes.hex, span.ids()), strict=True)),
            "name": span.name,
            "startTimeUnixNano": str(_nanoseconds(span.start)),
            "endTimeUnixNano": str(_nanoseconds(span.end)),
            "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in span.attributes.items()],
            "status": {"code": 0 if span.ok else 2},
        }

    with path.open("w") as file:
        for batch in _in_requests(spans):
            file.write(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": list(map(spelled, batch))}]}]}) + "\n")
    return path


def write_copies(folder: Path, original: Path, count: int, *, compress: bool = False) -> Path:
    """The same traffic again and again, a file each time, under other trace and conversation ids."""
    folder.mkdir()
    content = original.read_bytes()
    for number in range(count):
        copy = content.replace(_COPY, b"copy%04d" % number)
        (folder / f"{number:04}.pb").write_bytes(zstandard.compress(copy, 1) if compress else copy)
    return folder
