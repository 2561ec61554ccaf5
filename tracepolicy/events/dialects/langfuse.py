"""Langfuse's SDK, and its exports."""

import polars as pl

from tracepolicy.events.dialects.base import Dialect, attribute, attributes, given, has, inside, one_of, unquoted
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.dialects.langchain import paused_if_interrupt


def _own(key: str) -> pl.Expr:
    return attribute(f"langfuse.observation.{key}")


def _tokens(side: str) -> pl.Expr:
    return inside(_own("usage_details"), side)


LANGFUSE = Dialect(
    name="Langfuse",
    marker=has("langfuse.observation.type"),
    base=GENAI,
    capture="remove the client's `mask` function, and leave `capture_input` and `capture_output` on",
    fields={
        "kind": (one_of(_own("type"), {"tool": "call", "generation": "model", "embedding": "ignored"}),),
        "conversation": (*attributes("session.id", "langfuse.session.id"), unquoted(_own("metadata.thread_id"))),
        "agent": (unquoted(_own("metadata.lc_agent_name")),),
        "user": attributes("langfuse.user.id"),
        "tool": attributes("gen_ai.tool.name", "tool.name"),
        "call_id": (unquoted(_own("metadata.tool_call_id")), unquoted(_own("metadata.lc_tool_call_id"))),
        "args": (_own("input"),),
        "result": (_own("output"),),
        "outcome": (paused_if_interrupt(_own("status_message")), given(_own("level") == "ERROR", "failed")),
        "error": (_own("status_message"),),
        "input": (_own("input"),),
        "output": (_own("output"),),
        "model": (_own("model.name"),),
        "input_tokens": (_tokens("input"), _tokens("prompt_tokens")),
        "output_tokens": (_tokens("output"), _tokens("completion_tokens")),
        "cost": (inside(_own("cost_details"), "total"),),
    },
)
