"""This dialect reads OpenInference, with the habits of its LangChain, smolagents and LlamaIndex instrumentations."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.events.dialects.base import (
    NAME,
    SCOPE,
    CallContext,
    Dialect,
    ToolResult,
    attribute,
    attributes,
    conversation_id,
    flattened,
    given,
    has,
    one_of,
    parent_attribute,
)
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.dialects.langchain import metadata
from tracepolicy.events.dialects.shared.observations import observed
from tracepolicy.events.transcripts.turns import pick
from tracepolicy.model.content import Content, canonical, decode_json, parse

_kind = attribute("openinference.span.kind").str.to_uppercase()
_input, _output = pl.coalesce(attribute("input.value"), observed("input")), attribute("output.value")
_parents_input = parent_attribute("input.value")
_is_keyless = ~_input.str.starts_with("{") | attribute("input.mime_type").is_null()
_is_whole = pl.col("dropped") == 0
_is_langchain = SCOPE.str.contains("openinference.instrumentation.langchain") | metadata("langgraph_node").is_not_null()
# Whether the instrumentation puts arguments inside `args` and `kwargs`. For any other, the tool's schema must tell.
_wraps = pl.coalesce(
    given(SCOPE.str.contains(r"\.(llama_index|smolagents)$") | NAME.str.contains(r"Tool\.a?call$"), pl.lit(True)),
    given(_is_langchain, pl.lit(False)),
)
_INJECTED_CONTEXT = re.compile(r"<[\w.]*Context object( at 0x[0-9a-f]+)?>")


def _read_args(content: Content, call: CallContext) -> Content:
    context = decode_json(call.context or "{}")
    names = _parameter_names(parse(context.get("parameters")).value)
    value = content.value
    requests = list(_requested(parse(context.get("parent")).value, call))
    if content.state == "omitted" and requests and not any(requests):
        return Content("known", {})
    if content.state not in ("known", "unparsed"):
        return content
    for args in requests:
        if len(args) == 1 and any(
            item == value or canonical(item) == value or item == context["text"] for item in args.values()
        ):
            return Content("known", args)
    if not isinstance(value, dict):
        # Text that opens like JSON but is not is damaged, not a bare value.
        is_bare = len(names) == 1 and not str(context.get("text")).startswith("{")
        return Content("known", {names[0]: value}) if is_bare else content
    wraps = not value.keys() & set(names) if context.get("wraps") is None else context["wraps"]
    if wraps and value.keys() <= {"args", "kwargs", "sanitize_inputs_outputs"}:
        return _unpacked(value, names) if isinstance(value.get("kwargs"), dict) or (names and value) else content
    return content


def _parameter_names(schema: Any) -> list[str]:
    """Return the names in a JSON Schema, or in a plain mapping of each name to its schema."""
    if isinstance(pick(schema, "type"), str) or pick(schema, "properties") is not None:
        schema = pick(schema, "properties")
    return list(schema) if isinstance(schema, dict) else []


def _requested(value: Any, call: CallContext) -> Iterator[dict[str, Any]]:
    """Yield the arguments of each request for this call in its parent's input."""
    if isinstance(value, dict):
        is_ours = value.get("name") == call.tool and call.call_id in (None, value.get("id"))
        if is_ours and isinstance(value.get("args"), dict):
            yield value["args"]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _requested(item, call)


def _unpacked(value: dict[str, Any], names: list[str]) -> Content:
    positional, named = value.get("args") or [], value.get("kwargs") or {}
    if not isinstance(positional, list) or not isinstance(named, dict) or len(positional) > len(names):
        return Content("unparsed", canonical(value))
    if len(positional) == 1 and not named and isinstance(positional[0], dict) and positional[0].keys() <= set(names):
        return Content("known", positional[0])  # smolagents takes one mapping as the keyword arguments
    args = dict(zip(names, positional, strict=False)) | named
    return Content("known", {key: item for key, item in args.items() if not _INJECTED_CONTEXT.fullmatch(str(item))})


def _read_result(content: Content) -> ToolResult:
    value = content.value
    if content.state == "known" and isinstance(value, dict) and {"raw_output", "raw_input"} <= value.keys():
        raw = value["raw_output"]
        return ToolResult(parse(raw) if isinstance(raw, str) else Content("known", raw), value.get("is_error") is True)
    return ToolResult(content)


OPENINFERENCE = Dialect(
    name="OpenInference",
    marker=has("openinference.span.kind"),
    base=GENAI,
    capture="unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS, or the same in its TraceConfig",
    read_args=_read_args,
    read_result=_read_result,
    fields={
        "kind": (
            # smolagents ends a run through a tool, and LlamaIndex prepares a request in a span of the model's kind.
            given((_kind == "TOOL") & (NAME == "FinalAnswerTool"), "ignored"),
            given((_kind == "LLM") & NAME.str.ends_with("._prepare_chat_with_tools"), "ignored"),
            given(attribute("tool.name") == "(merged tools)", "ignored"),
            one_of(_kind, {"TOOL": "call", "LLM": "model", "RETRIEVER": "retrieval", "EMBEDDING": "ignored"}),
        ),
        "conversation": conversation_id("openinference"),
        "agent": (
            attribute("agent.name"),
            metadata("lc_agent_name"),
            given((_kind == "AGENT") & ~has("gen_ai.agent.name"), NAME.str.extract(r"^(.+)\.run$")),
        ),
        "tool": attributes("tool.name"),
        "call_id": (
            *attributes("tool.id", "tool_call.id"),
            metadata("lc_tool_call_id"),
            given(NAME.str.ends_with("Tool.acall"), _parents_input.str.extract(r"tool_id='([^']+)'\)\"")),
        ),
        "args": (
            *attributes("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "input.value"),
            # LangChain's span has no input when there were no arguments. Its parent's input tells that from a loss.
            given((_kind == "TOOL") & _is_langchain & _input.is_null() & _parents_input.is_not_null(), ""),
        ),
        "args_context": (
            given(
                _kind == "TOOL",
                pl.struct(
                    parameters=attribute("tool.parameters"),
                    parent=given(_is_keyless, _parents_input),
                    wraps=_wraps,
                    text=given(_is_keyless, _input),
                ).struct.json_encode(),
            ),
        ),
        "result": attributes("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "output.value"),
        # Past the limit on attributes some flattened messages are lost, and the whole input may still be there.
        "input": (given(_is_whole, flattened("llm.input_messages.")), _input, flattened("llm.input_messages.")),
        "output": (given(_is_whole, flattened("llm.output_messages.")), _output, flattened("llm.output_messages.")),
        "model": attributes("llm.model_name"),
        "input_tokens": attributes("llm.token_count.prompt"),
        "output_tokens": attributes("llm.token_count.completion"),
        "cost": attributes("llm.cost.total"),
    },
)
