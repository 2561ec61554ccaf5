"""This module recognises calls, results and whole transcripts that an application wrote out as plain text.

A tool's result can contain any of these forms. So callers believe one only where something else bears it out.
"""

import re
from typing import NamedTuple

from tracepolicy.events.approvals.markers import Action
from tracepolicy.events.transcripts.turns import ROLES, ToolResponse, Turn, action_of, as_arguments
from tracepolicy.model.content import parse

# Polars and Python read the public patterns alike.
LABEL = r"(?im)^(system|developer|user|human|assistant|ai|tool|function):(?: |$)"
# A text that does not match this has no written call, even inside JSON.
CALL_PREFILTER = r"Action Input|Function Input|tool_call(?:>|\\u003[eE])"
_TAGS = "tool_response|tool_results?|tool_output|function_results?|function_response|observation"
# A text that matches this is, or starts with, what a tool returned.
_RESULT_START = (
    rf"(?:Call id: \S+\s+)?Observations?:|Call id: \S+\s+Error:|<(?:{_TAGS})[ >]|\[TOOL_RESULTS\]"
    r"|(?:Tool|Function) (?:result|output|response)s?:"
)
# One step of ReAct, in LangChain's words or BeeAI's. The instructions that explain the form name no tool in this way.
_STEP = r"(?m)^(?:Action|Function Name): *([\w.-]+(?: [\w.-]+){0,5}) *\r?\n\s?(?:Action|Function) Input:"
RESULT = (
    rf"(?i:\A\s*(?:{_RESULT_START})|</(?:{_TAGS}|tool)>|\[\[ ## observation_\d+ ## \]\])"
    rf"|Now let's retry: take care not to repeat previous errors|(?m:{_STEP.removeprefix('(?m)')})"
)
_STEP_RESULT = re.compile(r"(?m)^(?:Observation|Function Output):")
_NEXT_THOUGHT = re.compile(r"(?m)^Thought:")
_OPENING = re.compile(rf"(?i)\s*(?:{_RESULT_START})")
_TAGGED_RESULT = re.compile(rf"<(?:{_TAGS})>")


class WrittenCall(NamedTuple):
    """A call that is written in a text, and the result that is written after it, if one is."""

    action: Action
    result: str | None = None


class Labelled(NamedTuple):
    """One turn of a transcript that was flattened into lines such as `user: ...`."""

    role: str
    text: str


def steps_in(text: str) -> list[WrittenCall]:
    """Return the calls that a text writes as ReAct's `Action:` lines or in `<tool_call>` tags."""
    steps = []
    _, *pieces = re.split(_STEP, text)
    for tool, rest in zip(pieces[::2], pieces[1::2], strict=True):
        args, *result = _STEP_RESULT.split(rest, maxsplit=1)
        written = _NEXT_THOUGHT.split(result[0], maxsplit=1)[0].strip() if result else None
        steps.append(WrittenCall(Action(tool, None, as_arguments(args.strip().strip("`").strip())), written))
    for piece in text.split("<tool_call>")[1:]:
        if (action := action_of(parse(piece.partition("</tool_call>")[0].strip()).value)).tool:
            steps.append(WrittenCall(action))
    return steps


def calls_of(turn: Turn) -> list[Action]:
    """Return the calls that an assistant's turn asks for, as parts of its message or else in its text."""
    return turn.calls or [step.action for text in turn.texts if text for step in steps_in(text)]


def responses_of(turn: Turn) -> list[ToolResponse]:
    """Return the results that a turn gives to the model, as parts of its message or else as a user's text."""
    if turn.responses or turn.role != "user":
        return turn.responses
    results: list[str] = []
    for text in filter(None, turn.texts):
        if opening := _OPENING.match(text):
            tagged = [piece.rpartition("</")[0] for piece in _TAGGED_RESULT.split(text)[1:]]
            results += tagged if "<" in opening[0] and tagged else [text[opening.end() :]]
        elif (turns := labelled_turns(text)) and turns[-1].role == "tool":
            first = max((at + 1 for at, each in enumerate(turns) if each.role != "tool"), default=0)
            results += [each.text for each in turns[first:]]
    return [ToolResponse(None, result.strip()) for result in results]


def labelled_turns(text: str) -> list[Labelled]:
    """Split a text at each line that starts with a role. What stands before the first is left out."""
    _, *pieces = re.split(LABEL, text)
    turns = [
        Labelled(ROLES[role.casefold()], said.strip())
        for role, said in zip(pieces[::2], pieces[1::2], strict=True)
        if role.casefold() in ROLES
    ]
    # A prompt may end with an empty turn, for the model to go on from.
    return turns[:-1] if turns and turns[-1] == ("assistant", "") else turns
