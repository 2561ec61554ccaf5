"""This dialect reads the OpenAI Agents SDK under OpenInference's instrumentation."""

from dataclasses import replace

from tracepolicy.events.dialects.openai_agents import IN_SCOPE, paused_if_no_result, read_result
from tracepolicy.events.dialects.openinference import OPENINFERENCE

OPENAI_AGENTS_OPENINFERENCE = replace(
    OPENINFERENCE,
    name="OpenAI Agents with OpenInference",
    marker=IN_SCOPE & OPENINFERENCE.marker,
    base=OPENINFERENCE,
    resumes_with_call=True,
    read_result=read_result,
    fields={"outcome": (paused_if_no_result("input.value", "output.value"),)},
)
