"""This module recognises the proposals for which no tool is meant to run: answers, structured output and hand-offs."""

import re
from collections.abc import Collection

from tracepolicy.events.transcripts.conversation import ANSWER_TOOLS, TrackedProposal
from tracepolicy.model.content import parse, strings_in

# Google ADK's, LiteLLM's and the Claude Agent SDK's tools for structured output.
_OUTPUT_TOOLS = ("set_model_response", "json_tool_call", "StructuredOutput")
# These end a run or carry its output in some frameworks. A tool that really has such a name gets a result.
_ENDINGS = ("finish", "submit", "done", "json", "extract", "finalanswer")
# What LangChain and Pydantic AI tell a model whose call was its structured output.
_OUTPUT_ACCEPTED = ("Returning structured response:", "Final result processed.", "Output tool not used")
_HAND_OFF = re.compile(r"(?i)(?:transfer(?:_back)?_to|hand_?off_to|delegate_to)_(.+)|hand_?off")


def plain_name(name: str) -> str:
    """Return an agent's or a tool's name without case and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def is_no_tool_use(proposal: TrackedProposal, agents: Collection[str]) -> bool:
    """Tell whether a proposal is the model's answer or a hand-off. `agents` are its episode's, by `plain_name`."""
    tool, response = proposal.action.tool or "", proposal.response
    if tool in (*ANSWER_TOOLS, *_OUTPUT_TOOLS) or tool.startswith("final_result_"):
        return True
    if response is None and (plain_name(tool) in _ENDINGS or plain_name(tool) in agents):
        return True
    content = response.content if response else None
    said = parse(content).value if isinstance(content, str) else content
    if any(text.startswith(_OUTPUT_ACCEPTED) for text in strings_in(said)[:2]):
        return True
    # OpenAI Agents answers a hand-off, whatever its name, with the agent that takes over.
    successor = str(said["assistant"]) if isinstance(said, dict) and list(said) == ["assistant"] else None
    if (hand_off := _HAND_OFF.fullmatch(tool)) is None:
        return successor is not None and plain_name(successor) in agents
    # `transfer_to_account(amount=...)` is no hand-off.
    target = plain_name(hand_off[1] or "agent")
    return bool(successor) or target in agents or target.endswith("agent") or proposal.action.args.value in ({}, None)
