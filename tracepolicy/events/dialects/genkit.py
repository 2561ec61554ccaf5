"""This dialect reads Genkit, in which each model call, tool call and retrieval is an action."""

import polars as pl

from tracepolicy.events.dialects.base import (
    Dialect,
    attributes,
    conversation_id,
    event_attribute,
    given,
    has,
    inside,
    one_of,
)
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.model.conversations import genkit_keys

_ACTIONS = {"tool": "call", "tool.v2": "call", "model": "model", "retriever": "retrieval", "embedder": "ignored"}


def _own(name: str) -> pl.Expr:
    return pl.coalesce(attributes(*genkit_keys(name)))


_action, _name, _input, _output = map(_own, ("metadata:subtype", "name", "input", "output"))
_is_interrupt = _own("metadata:interrupt").is_not_null() | (
    event_attribute("exception", "exception.type") == "ToolInterruptError"
)

GENKIT = Dialect(
    name="Genkit",
    marker=has(*genkit_keys("type"), *genkit_keys("metadata:subtype")),
    base=GENAI,
    capture="export its spans over OTLP, since its Google Cloud exporter masks every input and output",
    fields={
        "kind": (one_of(_action, _ACTIONS),),
        "conversation": conversation_id("genkit"),
        "agent": (given(_action == "agent", _name),),
        "tool": (given(_action.is_in(["tool", "tool.v2", "retriever"]), _name),),
        "args": (_input,),
        "result": (_output,),
        "outcome": (given(_is_interrupt, "paused"), given(_own("state") == "error", "failed")),
        "input": (_input,),
        "output": (_output,),
        # A model's name starts with its plugin's, as in `googleai/gemini-2.5-flash`.
        "model": (given(_action == "model", _name.str.replace("^[^/]+/", "")),),
        "input_tokens": (given(_action == "model", inside(_output, "usage.inputTokens")),),
        "output_tokens": (given(_action == "model", inside(_output, "usage.outputTokens")),),
    },
)
