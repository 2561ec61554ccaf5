"""This dialect reads OpenInference for DSPy, which names a tool only in its span's name."""

import polars as pl

from tracepolicy.events.dialects.base import NAME, SCOPE, Dialect, attribute, given, has, unquoted
from tracepolicy.events.dialects.openinference import OPENINFERENCE
from tracepolicy.events.dialects.shared.reprs import from_repr
from tracepolicy.events.transcripts.turns import pick
from tracepolicy.model.content import canonical, parse
from tracepolicy.model.masks import MASKS

_kind, _input, _output = attribute("openinference.span.kind"), attribute("input.value"), attribute("output.value")
_is_tool = _kind == "TOOL"
_tool = given(_is_tool, NAME.str.extract(r"^(.+)\.(?:__call__|acall)$"))

# ReAct ends a run by calling a tool of its own: `submit`, or `finish` in older versions. Each version lets a real tool
# have the other name, so the name alone does not decide.
_returns_its_input = _output.str.contains(_input.str.extract(r'^\{"kwargs": \{("[^"]+": )'), literal=True)
_lacks_fields = pl.col("status_message").str.contains("Missing required final output field", literal=True)
_is_last_tool = pl.col("start") == given(_is_tool, pl.col("start")).max().over("trace_id", "parent_id")
_is_hidden = (_input.is_in(MASKS) | _output.is_in(MASKS)) & pl.col("parent_id").is_not_null()
_ends_the_run = (
    ((_tool == "submit") & (_lacks_fields | (_returns_its_input & _is_last_tool)))
    | ((_tool == "finish") & (unquoted(_output) == "Completed."))
    | (_tool.is_in(["submit", "finish"]) & _is_hidden & _is_last_tool)
)

# Newer versions of DSPy hand the model a `Request` and get a `Response`, and the span has only Python's repr of each.
_request = given((_kind == "LLM") & _input.str.starts_with('{"prompt": "Request('), _input)
_response = given((_kind == "LLM") & _output.str.starts_with('"Response('), _output)


def _messages_of_request(text: str) -> str:
    request = from_repr(str(pick(parse(text).value, "prompt")))
    if not isinstance(messages := pick(request, "messages"), list):
        return canonical({"unread": text})  # a shape with no messages, so that the whole is not taken for the user's
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    return canonical(system + messages)


def _message_of_response(text: str) -> str:
    message = pick(from_repr(str(parse(text).value)), "message")
    return canonical([message] if isinstance(message, dict) else {"unread": text})


def _tokens(side: str) -> pl.Expr:
    return _response.str.extract(rf"(?s).*usage=Usage\([^)]*?\b{side}_tokens=(\d+)")


DSPY_OPENINFERENCE = Dialect(
    name="OpenInference for DSPy",
    marker=has("openinference.span.kind")
    & ((SCOPE == "openinference.instrumentation.dspy") | (_tool.is_not_null() & ~has("tool.name"))),
    base=OPENINFERENCE,
    capture=OPENINFERENCE.capture,
    read_args=OPENINFERENCE.read_args,
    fields={
        "kind": (given(_ends_the_run, "ignored"),),
        "tool": (attribute("tool.name"), _tool),
        "input": (_request.map_elements(_messages_of_request, pl.String),),
        "output": (_response.map_elements(_message_of_response, pl.String),),
        "input_tokens": (_tokens("input"),),
        "output_tokens": (_tokens("output"),),
    },
)
