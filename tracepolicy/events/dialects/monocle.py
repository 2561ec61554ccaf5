"""This dialect reads Monocle, which keeps content in span events and names things by numbered entities."""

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
from tracepolicy.model.content import Content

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


def _read_args(content: Content, _: CallContext) -> Content:
    """Under LangGraph it may record the model's whole request."""
    match content:
        case Content("known", {"type": "tool_call", "args": dict(args)}):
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
