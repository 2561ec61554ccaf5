"""This module reads a span's input and output where Langfuse has moved them to its own attributes.

Langfuse takes spans in any dialect, and its exports move their content here, out of the attributes that it was sent in.
"""

import polars as pl

from tracepolicy.events.dialects.base import (
    Dialect,
    attribute,
    attributes,
    conversation_id,
    has,
    inside,
    one_of,
    unquoted,
)


def observed(key: str) -> pl.Expr:
    return attribute(f"langfuse.observation.{key}")


def _tokens(*names: str) -> tuple[pl.Expr, ...]:
    return tuple(inside(observed("usage_details"), name) for name in names)


OBSERVATION = Dialect(
    name="Langfuse observation",
    marker=has("langfuse.observation.type"),
    fields={
        "kind": (
            one_of(
                observed("type"),
                {"tool": "call", "retriever": "retrieval", "generation": "model", "embedding": "ignored"},
            ),
        ),
        "conversation": conversation_id("langfuse"),
        "agent": (unquoted(observed("metadata.lc_agent_name")),),
        "user": attributes("langfuse.user.id"),
        "call_id": (unquoted(observed("metadata.tool_call_id")), unquoted(observed("metadata.lc_tool_call_id"))),
        "args": (observed("input"),),
        "result": (observed("output"),),
        "error": (observed("status_message"),),
        "input": (observed("input"),),
        "output": (observed("output"),),
        "model": (observed("model.name"),),
        "input_tokens": _tokens("input", "prompt_tokens"),
        "output_tokens": _tokens("output", "completion_tokens"),
        "cost": (inside(observed("cost_details"), "total"),),
    },
)
