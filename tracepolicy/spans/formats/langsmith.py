"""This module turns LangSmith's exported runs into the spans that its SDK sends over OpenTelemetry."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import ResourceRecords


def claims(document: loose.Json) -> bool:
    return "run_type" in document and "id" in document and "start_time" in document


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    yield partial(_convert, document)


def _convert(run: loose.Json) -> ResourceRecords:
    metadata = loose.as_object(loose.as_object(run.get("extra")).get("metadata"))
    start, end = (loose.nanoseconds(run.get(key)) for key in ("start_time", "end_time"))
    kind, error = str(run["run_type"]).lower(), run.get("error")
    tags = {"langsmith.span.kind": kind, "gen_ai.prompt": run.get("inputs"), "gen_ai.completion": run.get("outputs")}
    if kind == "tool":
        tags |= {
            "gen_ai.tool.name": run.get("name"),
            "gen_ai.tool.call.id": loose.as_object(run.get("extra")).get("tool_call_id"),
            "gen_ai.prompt": _arguments(run.get("inputs")),
        }
    elif kind == "llm":  # other runs give the sum of their children's tokens
        tags |= {
            "gen_ai.request.model": metadata.get("ls_model_name"),
            "gen_ai.usage.input_tokens": run.get("prompt_tokens"),
            "gen_ai.usage.output_tokens": run.get("completion_tokens"),
            "gen_ai.usage.cost": run.get("total_cost"),
        }
    tags |= {f"langsmith.metadata.{key}": item for key, item in metadata.items()}
    parent = run.get("parent_run_id")
    return loose.one_span(
        trace_id=loose.any_id(run.get("trace_id") or (None if parent else run["id"]), 32),
        span_id=loose.any_id(run["id"], 16),
        parent_id=loose.any_id(parent, 16),
        name=run.get("name"),
        start=start,
        end=end,
        tags=loose.without_nulls(tags),
        status="error" if error else 0,
        message=error,
        events=[loose.event("exception", end, {"exception.message": error})] if error else (),
        scope="langsmith",
    )


def _arguments(inputs: Any) -> Any:
    """Return a tool's arguments, which some versions of LangChain print as Python under the key `input`."""
    match inputs:
        case {"input": str(printed), **rest} if not rest and printed.startswith("{'"):
            return printed
    return inputs
