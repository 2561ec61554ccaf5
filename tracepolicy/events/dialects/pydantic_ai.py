"""This dialect reads Pydantic AI's built-in instrumentation."""

from collections.abc import Iterator

from tracepolicy.events.approvals.markers import MarkerReader, Pause
from tracepolicy.events.dialects.base import (
    IS_SPAN,
    NAME,
    SCOPE,
    Dialect,
    attribute,
    attributes,
    given,
    has,
    one_of,
    parent_attribute,
)
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.transcripts.turns import action_of, pick
from tracepolicy.model.content import parse


def _deferred(text: str) -> Iterator[Pause]:
    """Return the pauses of a run that ended by asking for approvals, which it lists in its result."""
    result = parse(text).value
    requests = pick(result, "approvals") if pick(result, "calls") is not None else None
    return (Pause(action_of(request)) for request in (requests if isinstance(requests, list) else ()))


PYDANTIC_AI = Dialect(
    name="pydantic-ai",
    marker=(SCOPE == "pydantic-ai")
    | has("pydantic_ai.approval.approved", "pydantic_ai.tool.deferral.name", "tool_arguments", "final_result"),
    base=GENAI,
    pauses_in_events=True,
    capture="pass InstrumentationSettings(include_content=True)",
    readers=(MarkerReader("output", ('"approvals":[{',), _deferred),),
    fields={
        "kind": (
            given(has("pydantic_ai.approval.approved") & (NAME == "pydantic_ai.approval.decision"), "approval"),
            given(IS_SPAN & (NAME == "running tool"), "call"),
        ),
        "agent": attributes("gen_ai.agent.name", "agent_name"),
        "args": attributes("tool_arguments"),
        "result": attributes("tool_response"),
        "outcome": (given(has("pydantic_ai.tool.deferral.name"), "paused"),),
        "output": attributes("final_result"),
        "cost": attributes("gen_ai.usage.cost", "operation.cost"),
        "approver": (parent_attribute("pydantic_ai.approval.answered_by"),),
        "decision": (
            one_of(
                attribute("pydantic_ai.approval.approved").str.to_lowercase(), {"true": "approved", "false": "denied"}
            ),
        ),
    },
)
