"""This dialect reads Traceloop's OpenLLMetry."""

import polars as pl

from tracepolicy.events.dialects.base import (
    IS_SPAN,
    SCOPE,
    CallContext,
    Dialect,
    ToolResult,
    attribute,
    attributes,
    conversation_id,
    given,
    has,
)
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.dialects.shared.decorators import keyword_arguments
from tracepolicy.events.transcripts.turns import as_arguments
from tracepolicy.model.content import Content, canonical, parse

_is_tool = attribute("traceloop.span.kind") == "tool"
_entity = attribute("traceloop.entity.name")
# LangChain's retrievers have an operation of their own. LlamaIndex's are tasks, named after their class or method.
_is_retriever = (attribute("gen_ai.operation.name") == "vector_db_retrieve") | (
    SCOPE.str.contains("llamaindex")
    & (attribute("traceloop.span.kind") == "task")
    & _entity.str.contains(r"^retrieve$|Retriever\.task$|\.retrieve$")
)


def _associated(*names: str) -> tuple[pl.Expr, ...]:
    return attributes(*(f"traceloop.association.properties.{name}" for name in names))


def _read_args(content: Content, call: CallContext) -> Content:
    value = content.value
    if content.state != "known" or not isinstance(value, dict):
        return content
    if "input_str" in value and value.keys() <= {"input_str", "tags", "metadata", "inputs", "kwargs"}:
        return as_arguments(value["inputs"] if isinstance(value.get("inputs"), dict) else value["input_str"])
    return keyword_arguments(content, call)


def _read_result(content: Content) -> ToolResult:
    value = content.value
    if content.state == "known" and isinstance(value, dict) and value.keys() == {"output", "kwargs"}:
        return ToolResult(parse(canonical(value["output"])))
    return ToolResult(content)


OPENLLMETRY = Dialect(
    name="OpenLLMetry",
    marker=has("traceloop.span.kind", "traceloop.workflow.name", "traceloop.association.properties.thread_id"),
    base=GENAI,
    capture="set TRACELOOP_TRACE_CONTENT=true",
    read_args=_read_args,
    read_result=_read_result,
    fields={
        "kind": (
            given(IS_SPAN & _is_tool & ~has("tracepolicy.event"), "call"),
            given(IS_SPAN & _is_retriever, "retrieval"),
        ),
        "conversation": conversation_id("openllmetry"),
        "agent": _associated("lc_agent_name"),
        "user": _associated("user_id"),
        "tool": (attribute("gen_ai.tool.name"), given(_is_tool | _is_retriever, _entity.str.strip_suffix(".task"))),
        "call_id": _associated("lc_tool_call_id"),
        "args": attributes("gen_ai.tool.call.arguments", "traceloop.entity.input"),
        "result": attributes("gen_ai.tool.call.result", "traceloop.entity.output"),
        "input": attributes("gen_ai.input.messages", "traceloop.entity.input"),
    },
)
