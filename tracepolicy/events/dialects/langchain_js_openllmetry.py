"""This dialect reads OpenLLMetry for LangChain.js, which names a tool's span after its class and not after the tool."""

import polars as pl

from tracepolicy.events.dialects.base import SCOPE, CallContext, Dialect, attribute, given, inside
from tracepolicy.events.dialects.openllmetry import OPENLLMETRY
from tracepolicy.events.transcripts.turns import CALLS_LEFT_OUT, as_arguments, pick
from tracepolicy.model.content import Content, canonical

_output, _entity = attribute("traceloop.entity.output"), attribute("traceloop.entity.name")
_is_tool = (attribute("gen_ai.operation.name") == "execute_tool") | (attribute("traceloop.span.kind") == "tool")


def _of_tool_message(key: str) -> pl.Expr:
    """Read a field of the ToolMessage in which LangChain wraps a result. A call that threw has none."""
    return given(inside(_output, "id[2]") == "ToolMessage", inside(_output, f"kwargs.{key}"))


_is_a_class = _entity.str.contains("^([A-Z]|unknown$)")
_tool = pl.coalesce(attribute("gen_ai.tool.name"), _of_tool_message("name"), given(~_is_a_class, _entity))


# A model's output has its text alone, even when it stopped to ask for a call.
_said = attribute("gen_ai.output.messages")
_leaves_calls_out = ~_said.str.contains('"type":"tool_call"', literal=True) & _said.str.contains(
    '"finish_reason":"tool_call'
)
_marked = _said.str.replace('"parts":[{', f'"parts":[{canonical(CALLS_LEFT_OUT)},{{', literal=True)


def _read_args(content: Content, _: CallContext) -> Content:
    """Take the tool's one input out of the list `args`."""
    inputs = pick(content.value, "args") if content.state == "known" else None
    if not isinstance(inputs, list):
        return content
    return as_arguments(inputs[0]) if len(inputs) == 1 else Content("unparsed", canonical(inputs))


LANGCHAIN_JS_OPENLLMETRY = Dialect(
    name="OpenLLMetry for LangChain.js",
    marker=SCOPE == "@traceloop/instrumentation-langchain",
    base=OPENLLMETRY,
    capture="set TRACELOOP_TRACE_CONTENT=true, or `traceContent` in its instrumentation",
    read_args=_read_args,
    fields={
        "kind": (given(_is_tool & _tool.is_null(), "unnamed_call"),),
        "tool": (given(_is_tool, _tool),),
        "output": (given(_leaves_calls_out, _marked),),
        "call_id": (given(_is_tool, _of_tool_message("tool_call_id")),),
    },
)
