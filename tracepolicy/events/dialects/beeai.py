"""This dialect reads OpenInference for BeeAI.

Early versions write a span for each phase of a call, such as `tool.search.wikipedia.start-12`, and `phases.py` joins
them. Later versions write one span, with the arguments inside the parameters of the tool's `run`.
"""

import polars as pl

from tracepolicy.events.dialects.base import (
    NAME,
    SCOPE,
    CallContext,
    Dialect,
    attribute,
    given,
    has,
    parent_attribute,
)
from tracepolicy.events.dialects.openinference import OPENINFERENCE
from tracepolicy.events.transcripts.turns import as_arguments
from tracepolicy.model.content import Content

PHASE_NAME = r"^(?<subject>(?:tool|backend)\..+)\.(?<phase>start|success|error|retry|finish)-\d+$"
# A ReAct agent notes each line that it adds to its scratchpad. The line with a tool's output repeats the whole call.
UPDATE_NAME = r"^agent\..+\.update-\d+$"

_phase = NAME.str.extract(PHASE_NAME, 2)
_is_tool = attribute("openinference.span.kind").str.to_uppercase() == "TOOL"
_is_tool_phase = _is_tool & _phase.is_not_null()
_is_repetition = NAME.str.contains(UPDATE_NAME) & (attribute("tool.name") != "") & has("output.value")
_class_name = NAME.str.extract(PHASE_NAME, 1).str.extract(r"([^.]+)$")
_parents_tool = parent_attribute("tool.name")


def _read_args(content: Content, call: CallContext) -> Content:
    match content:
        case Content("known", {"input": args, **others}) if call.context == "run" and others.keys() <= {"options"}:
            return as_arguments(args)
    return content


BEEAI = Dialect(
    name="BeeAI",
    marker=has("openinference.span.kind")
    & (
        SCOPE.str.contains("openinference.instrumentation.beeai")
        | (has("target") & NAME.str.starts_with(attribute("target") + "-"))
    ),
    base=OPENINFERENCE,
    capture=OPENINFERENCE.capture,
    read_args=_read_args,
    fields={
        "kind": (
            given(_is_repetition, "call"),
            given(NAME.str.contains(r"^agent\..+\.(partial_?)?[uU]pdate-\d+$"), "ignored"),
            given(_phase.is_in(["retry", "finish"]), "ignored"),
            # Later versions note a failed attempt in a child of the tool's span.
            given(
                _is_tool & ~has("tool.name") & NAME.is_in(["error", "retry"]) & _parents_tool.is_not_null(), "ignored"
            ),
        ),
        # A phase's span has the tool's name only in snake case. The agent's step above it has the name as it is.
        "tool": (given(_is_tool_phase, pl.coalesce(attribute("tool.name"), _parents_tool, _class_name)),),
        "args": (given(_is_tool_phase | _is_repetition, attribute("tool.parameters")),),
        "args_context": (given(_is_tool & _phase.is_null(), "run"),),
        "outcome": (given(_phase == "error", "failed"),),
        "error": (attribute("exception.message"),),
    },
)
