"""This dialect reads Monocle, which keeps content in span events and names things by numbered entities."""

import re
from typing import Any

from tracepolicy.events.dialects.base import (
    CallContext,
    Dialect,
    attribute,
    attributes,
    conversation_id,
    event_attribute,
    given,
    has,
    one_of,
)
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.model.content import Content, parse, python_literal

_KINDS = {
    **dict.fromkeys(("agentic.tool.invocation", "agentic.mcp.invocation"), "call"),
    **dict.fromkeys(("inference", "inference.framework"), "model"),
    "retrieval": "retrieval",
    **dict.fromkeys(("embedding", "embedding.modelapi"), "ignored"),
}
_kind = one_of(attribute("span.type"), _KINDS)
_input, _output = event_attribute("data.input", "input"), event_attribute("data.output", "response")
_error = event_attribute("data.output", "error_code")
_first, _second = attributes("entity.1.name", "entity.2.name")
_PAIR = re.compile(r"(?P<name>\w+): (?P<printed>.*)|'(?P<quoted>\w+)': '(?P<inner>.*)'", re.DOTALL)


def _read_args(content: Content, _: CallContext) -> Content:
    """Take the arguments out of the model's whole request under LangGraph, or out of a list of texts under CrewAI."""
    match content:
        case Content("known", {"type": "tool_call", "args": dict(args)}):
            return Content("known", args)
        case Content("known", [str(text)]) if text.startswith(("input: {", "{")):
            return _without_fingerprints(parse(text.removeprefix("input: ")))
        case Content("known", [_, *_] as items):
            pairs = [_PAIR.fullmatch(item) if isinstance(item, str) else None for item in items]
            args = {
                each["name"] or each["quoted"]: _value(each["printed"] or each["inner"] or "") for each in pairs if each
            }
            return _without_fingerprints(Content("known", args)) if len(args) == len(items) else content
    return content


def _value(printed: str) -> Any:
    """Return the value that Python's `str` printed. A text that spells a number cannot be told from that number."""
    try:
        value = python_literal(printed)
    except ValueError:
        return printed
    is_container = isinstance(value, dict | list) and printed.startswith(("{", "["))
    return value if is_container or printed in (str(value), f"{value}.0") else printed


def _without_fingerprints(content: Content) -> Content:
    """Drop the `security_context` that CrewAI adds to the model's arguments."""
    match content:
        case Content("known", {"security_context": {"agent_fingerprint": _} | {"task_fingerprint": _}, **args}):
            return Content("known", args)
    return content


MONOCLE = Dialect(
    name="Monocle",
    marker=has("monocle_apptrace.version"),
    base=GENAI,
    capture="export its `data.input` and `data.output` span events",
    read_args=_read_args,
    fields={
        "kind": (_kind,),
        "conversation": conversation_id("monocle"),
        "agent": (given(attribute("span.type") == "agentic.invocation", _first),),
        "tool": (given(_kind == "call", _first),),
        "args": (_input,),
        "result": (_output,),
        "outcome": (given(_error.str.contains(r"(?i)error|fail|^[45]\d\d$"), "failed"),),
        "input": (given(_kind == "model", _input),),
        "output": (given(_kind == "model", _output),),
        "model": (given(_kind == "model", _second),),
        "input_tokens": (event_attribute("metadata", "prompt_tokens"),),
        "output_tokens": (event_attribute("metadata", "completion_tokens"),),
    },
)
