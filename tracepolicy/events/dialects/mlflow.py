"""This dialect reads MLflow Tracing, in its own attributes or the GenAI ones. MLflow encodes every value as JSON."""

from tracepolicy.events.dialects.base import (
    SCOPE,
    Dialect,
    attribute,
    attributes,
    conversation_id,
    has,
    inside,
    one_of,
    unquoted,
)
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.dialects.langchain import metadata

_KINDS = {"TOOL": "call", "CHAT_MODEL": "model", "LLM": "model", "RETRIEVER": "retrieval", "EMBEDDING": "ignored"}
_usage = attribute("mlflow.chat.tokenUsage")

MLFLOW = Dialect(
    name="MLflow",
    marker=has("mlflow.spanType") | SCOPE.str.starts_with("mlflow.") | metadata("ls_integration").is_not_null(),
    base=GENAI,
    capture="remove the span processor that clears inputs and outputs",
    fields={
        "kind": (one_of(unquoted(attribute("mlflow.spanType")), _KINDS),),
        "conversation": conversation_id("mlflow"),
        "agent": (metadata("lc_agent_name"),),
        "user": (unquoted(attribute("user.id")),),
        "call_id": (unquoted(attribute("tool_call_id")), metadata("lc_tool_call_id")),
        "args": attributes("mlflow.spanInputs"),
        "result": attributes("mlflow.spanOutputs"),
        "input": attributes("mlflow.spanInputs"),
        "output": attributes("mlflow.spanOutputs"),
        "model": (unquoted(attribute("mlflow.llm.model")),),
        "input_tokens": (inside(_usage, "input_tokens"),),
        "output_tokens": (inside(_usage, "output_tokens"),),
        "cost": (inside(attribute("mlflow.llm.cost"), "total_cost"),),
    },
)
