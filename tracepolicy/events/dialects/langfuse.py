"""This dialect reads Langfuse's own SDK.

Most of what that records is read for every dialect, in `shared/observations.py`.
"""

from tracepolicy.events.dialects.base import Dialect, attributes, given
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.dialects.langchain import paused_if_interrupt
from tracepolicy.events.dialects.shared.decorators import keyword_arguments
from tracepolicy.events.dialects.shared.observations import OBSERVATION, observed

LANGFUSE = Dialect(
    name="Langfuse",
    marker=OBSERVATION.marker,
    base=GENAI,
    read_args=keyword_arguments,
    capture="remove the client's `mask` function, and leave `capture_input` and `capture_output` on",
    fields={
        "tool": attributes("gen_ai.tool.name", "tool.name"),
        "outcome": (paused_if_interrupt(observed("status_message")), given(observed("level") == "ERROR", "failed")),
    },
)
