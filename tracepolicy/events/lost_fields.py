"""This module works out the fields of a span that Phoenix or Langfuse did not keep, from the attributes that they did.

Neither keeps a span's kind, which tells an HTTP request that was sent from one that was served. Phoenix does not keep
the instrumentation scope either, which is all that marks some dialects.
"""

import polars as pl

from tracepolicy.model.span_records import CLIENT, SERVER
from tracepolicy.model.trace_stores import STORE

_SPAN = ["trace_id", "span_id", "span_start"]
_name = pl.col("name")
_keys: set[str] = set()


def _attribute(key: str) -> pl.Expr:
    _keys.add(key)
    return pl.col(f"attribute {key}")


def _has(*keys: str) -> pl.Expr:
    return pl.any_horizontal(_attribute(key).is_not_null() for key in keys)


def _in_trace(sign: pl.Expr) -> pl.Expr:
    return sign.any().over("trace_id")


_operation, _kind = _attribute("gen_ai.operation.name"), _attribute("openinference.span.kind")
_input, _output = _attribute("gen_ai.input.messages"), _attribute("gen_ai.output.messages")
_is_genai, _is_openinference = _operation.is_not_null(), _kind.is_not_null()
_is_tool, _is_agent = _operation == "execute_tool", _operation == "invoke_agent"

# OpenAI's agents leave the result out of a call that paused. Spans of someone's own that never have a result must not
# pass for theirs, or calls that ran would count as paused. Such a run goes on after its calls, and a paused one ends.
_has_arguments = _is_tool & _has("gen_ai.tool.call.arguments")
_goes_on = (_operation == "chat") & (pl.col("start") > pl.col("start").filter(_has_arguments).min())
_may_pause = _in_trace(_is_tool & _has("gen_ai.tool.call.result")) | ~_in_trace(_goes_on)
_is_bare_function = _is_tool & _has("gen_ai.tool.type") & ~_has("gen_ai.tool.call.id", "gen_ai.tool.description")

# Each scope, and what shows that a span is of it. The first that holds wins.
_SCOPES = {
    "com.anthropic.claude_code.tracing": _name.str.starts_with("claude_code."),
    "haystack": _name.str.starts_with("haystack."),
    "gemini-cli": _operation.is_in(["llm_call", "tool_call", "schedule_tool_calls"]) & (_operation == _name),
    "openinference.instrumentation.langchain": _is_openinference
    & _attribute("metadata").str.contains('"(langgraph_node|ls_provider)"'),
    "openinference.instrumentation.dspy": _is_openinference
    & _in_trace(_name.str.contains(r"^Predict(\(\w+\))?\.a?forward$"))
    & _name.str.contains(r"\.(__call__|acall|a?forward)$"),
    "openinference.instrumentation.smolagents": (_kind == "TOOL") & _in_trace(_has("smolagents.max_steps")),
    "openinference.instrumentation.openai_agents": _is_openinference
    & _in_trace((_kind == "LLM") & _name.is_in(["generation", "response"]))
    & _in_trace(_kind == "AGENT"),
    "@traceloop/instrumentation-langchain": (
        _is_tool & (_attribute("gen_ai.provider.name") == "langchain") & _has("traceloop.span.kind")
    ).and_(~_has("gen_ai.tool.name"))
    | (_output.str.contains('"finish_reason":"tool_call') & ~_output.str.contains(r'"type":\s*"tool_call"')),
    "agent_framework": _is_genai
    & _in_trace(
        _has("agent_framework.function.invocation.duration")
        | _input.str.contains('"function_approval_response"', literal=True)
        | _output.str.contains('"function_approval_request"', literal=True)
    ),
    "semantic_kernel": _is_genai & _in_trace(_has("sk.available_functions")),
    "gen_ai": _is_genai & _in_trace((_operation == "agent_step") & _name.str.contains(r"^step \d+$")),
    "opentelemetry.instrumentation.genai.langchain": _is_genai
    & _in_trace(
        _attribute("error.type").str.ends_with("GraphInterrupt")
        | (_is_agent & _input.str.contains(r'Command\(resume=|\\?"resume\\?"'))
        | (_is_agent & _input.is_null() & _output.str.contains(r'"finish_reason":"\w*","name":'))  # a resumed run
    ),
    "opentelemetry.instrumentation.openai_agents": _is_genai
    & _may_pause
    & _in_trace((_is_tool | _is_agent) & (_attribute("gen_ai.system") == "openai") & _has("gen_ai.output.type")),
    "opentelemetry.instrumentation.genai.openai_agents": (_is_tool | _is_agent)
    & _may_pause
    & _in_trace(_is_bare_function)
    & _in_trace(_is_agent & ~_has("gen_ai.provider.name", "gen_ai.request.model")),
}
_is_http = _has("http.request.method", "http.method")
_is_served = _has("http.route", "http.target", "http.server_name", "client.address") | (
    _has("url.path") & ~_has("url.full")
)
_SPAN_KIND = pl.when(_is_http & _is_served).then(SERVER).when(_is_http | _has("url.full", "http.url")).then(CLIENT)
_SCOPE = pl.coalesce(pl.when(sign).then(pl.lit(scope)) for scope, sign in _SCOPES.items())


def with_lost_fields(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the span table with a kind and a scope for each span from a store that lost them, where they show."""
    # An SDK gives every span a kind, so this is all that other input costs.
    if not (is_kindless := rows["span_kind"] == 0).any():
        return rows
    is_lost = is_kindless & rows["resource"].str.contains(f'"{STORE}":', literal=True)
    if (spans := rows[*_SPAN, "name", "start", "attributes"].filter(is_lost).with_row_index("row")).is_empty():
        return rows
    entries = spans["row", "attributes"].explode("attributes", empty_as_null=False).unnest("attributes")
    entries = entries.filter(pl.col("key").is_in(_keys)).unique(["row", "key"])
    values = entries.pivot("key", on_columns=sorted(_keys), index="row", values="value")
    values = values.rename({key: f"attribute {key}" for key in _keys})
    found = spans.drop("attributes").join(values, "row", "left").select(*_SPAN, kind=_SPAN_KIND, scope=_SCOPE)
    # A span's events have its scope.
    found = rows[_SPAN].join(
        found.sort("scope", "kind").unique(_SPAN, keep="last"), _SPAN, "left", maintain_order="left"
    )
    return rows.with_columns(
        span_kind=pl.when(is_lost).then(found["kind"].fill_null(0)).otherwise("span_kind").cast(pl.Int32),
        instrumentation=pl.coalesce(pl.col("instrumentation").replace("", None), found["scope"], "instrumentation"),
    )
