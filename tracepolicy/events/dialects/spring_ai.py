"""This dialect reads Spring AI, whose model calls follow the GenAI conventions and whose other spans do not."""

from tracepolicy.events.dialects.base import Dialect, attribute, attributes, conversation_id, given, has
from tracepolicy.events.dialects.genai import GENAI

_kind = attribute("spring.ai.kind")
_is_search = (_kind == "vector_store") & (attribute("db.operation.name") == "query")

SPRING_AI = Dialect(
    name="Spring AI",
    marker=has("spring.ai.kind", "spring.ai.model.request.tool.names"),
    base=GENAI,
    capture="set spring.ai.tools.observations.include-content=true",
    transcripts="Spring AI puts no messages on its spans; add `gen_ai.input.messages` and `gen_ai.output.messages` "
    "with an ObservationFilter",
    fields={
        "kind": (
            given(_kind == "tool_call", "call"),
            given(_is_search, "retrieval"),
            given(_kind == "advisor", "ignored"),  # the one that runs tools has a name like a tool's span
        ),
        "conversation": conversation_id("spring_ai"),
        "tool": (attribute("spring.ai.tool.definition.name"), given(_is_search, attribute("db.collection.name"))),
        "call_id": attributes("spring.ai.tool.call.id"),
        "args": attributes("spring.ai.tool.call.arguments", "db.vector.query.content"),
        "result": attributes("spring.ai.tool.call.result", "db.vector.query.response.documents"),
    },
)
