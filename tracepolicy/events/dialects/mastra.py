"""This dialect reads Mastra, which follows the GenAI conventions but keeps a model's output on the step around it."""

import polars as pl

from tracepolicy.events.dialects.base import Dialect, attribute, attributes, given, has, inside, parent_attribute
from tracepolicy.events.dialects.genai import GENAI

_step = given(attribute("mastra.span.type") == "model_inference", parent_attribute("mastra.model_step.output"))
_text, _calls = inside(_step, "text"), inside(_step, "toolCalls")

MASTRA = Dialect(
    name="Mastra",
    marker=has("mastra.span.type"),
    base=GENAI,
    capture="leave `hideInput` and `hideOutput` off in `tracingOptions`",
    fields={
        "user": attributes("user.id", "enduser.id", "mastra.metadata.userId", "mastra.metadata.resourceId"),
        "output": (
            # The step's is preferred, because only it is sure to list the calls.
            given(
                _calls.is_not_null(),
                pl.struct(role=pl.lit("assistant"), content=_text, tool_calls=_calls).struct.json_encode(),
            ),
        ),
    },
)
