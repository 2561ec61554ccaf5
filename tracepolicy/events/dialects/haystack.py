"""This dialect reads Haystack's own tracing: the steps of an agent, and the components of a pipeline."""

import polars as pl

from tracepolicy.events.dialects.base import NAME, SCOPE, Dialect, attribute, given, has, inside
from tracepolicy.events.dialects.genai import GENAI

_type, _name, _input, _output = (attribute(f"haystack.component.{key}") for key in ("type", "name", "input", "output"))
_is_generator = _type.str.ends_with("Generator") & ~_type.str.ends_with("ImageGenerator")
_is_retriever = _type.str.contains("(Retriever|WebSearch)$")
_request = pl.coalesce(attribute("haystack.agent.step.llm.input"), given(_is_generator, _input))
_response = pl.coalesce(attribute("haystack.agent.step.llm.output"), given(_is_generator, _output))


def _of_reply(*paths: str) -> tuple[pl.Expr, ...]:
    """Return what the model's reply says of itself. A generator of plain text keeps that beside its replies."""
    return tuple(inside(_response, f"{meta}.{path}") for meta in ("replies[0].meta", "meta[0]") for path in paths)


HAYSTACK = Dialect(
    name="Haystack",
    marker=has(
        *("haystack.component.type", "haystack.tool.name", "haystack.agent.step.llm.input"),
        "haystack.agent.step.llm.output",
    )
    | (SCOPE == "haystack"),
    base=GENAI,
    capture="set HAYSTACK_CONTENT_TRACING_ENABLED=true",
    fields={
        "kind": (
            # A hook names a tool that is about to run or to be refused, and is no call itself.
            given(has("haystack.tool.name") & NAME.str.starts_with("haystack.agent.hook"), "ignored"),
            given(has("haystack.tool.name"), "call"),
            given((NAME == "haystack.agent.step.llm") | _is_generator, "model"),
            given(_is_retriever, "retrieval"),
            # Haystack 2 runs all of a turn's tools in this one component. Only its messages say which they were.
            given((_type == "ToolInvoker") & _input.is_null(), "unnamed_call"),
        ),
        "agent": (given(_type == "Agent", _name),),
        "tool": (attribute("haystack.tool.name"), given(_is_retriever, _name)),
        "args": (
            attribute("haystack.agent.step.tool.input"),
            given(_input.str.contains('"quer(y|ies)"'), _input),  # a search by embedding has no text
        ),
        "result": (attribute("haystack.agent.step.tool.output"), _output),
        "outcome": (given(attribute("haystack.tool.error").str.to_lowercase() == "true", "failed"),),
        "error": (given(has("haystack.tool.error"), inside(attribute("haystack.agent.step.tool.output"), "error")),),
        "input": (_request,),
        "output": (_response,),
        "model": _of_reply("model"),
        "input_tokens": _of_reply("usage.prompt_tokens", "usage.input_tokens"),
        "output_tokens": _of_reply("usage.completion_tokens", "usage.output_tokens"),
    },
)
