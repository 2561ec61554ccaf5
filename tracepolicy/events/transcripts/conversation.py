"""This module follows one episode's model calls in order, and pairs each proposal with the result that it got."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tracepolicy.events.approvals.markers import Action
from tracepolicy.events.transcripts.plain_text import calls_of, responses_of, steps_in
from tracepolicy.events.transcripts.turns import CALLS_LEFT_OUT, ToolResponse, Turn, messages_in, read_turn
from tracepolicy.support.queues import KeyedQueue

Row = dict[str, Any]

MODEL_COLUMNS = ("row", "episode", "trace_id", "span_id", "start_ns", "end_ns", "outcome", "input", "output")
# A model ends a run by calling these in smolagents and Pydantic AI. They are its answer, and nothing runs.
ANSWER_TOOLS = ("final_answer", "final_result")


@dataclass(eq=False)
class TrackedProposal:
    """A model's request for a tool call, and what later model calls show of it."""

    action: Action
    model: Row  # the model call that made it, or that first quoted it
    is_quoted: bool = False  # no output shows it, only the history in a later input
    quoted_after: int = 0  # for one that is quoted, the start of the model call before that input
    response: ToolResponse | None = None
    answered_in: Row | None = None  # the model call that was given the response
    asked_again_at: int | None = None  # when the model was given the same input again, as after a discarded reply


class _Exchange(NamedTuple):
    """A result in a transcript, with the call that the same transcript quotes for it."""

    call: Action | None
    response: ToolResponse


def proposed_in(output: str | None) -> list[Action] | None:
    """Return the calls that a model's output asks for, or None if it is missing or may hide some."""
    try:
        messages = None if output is None else messages_in(output, "assistant")
        turns = _after_the_user(list(map(read_turn, messages or ())))
        if any(CALLS_LEFT_OUT in turn.others for turn in turns):
            return None
        calls = [call for turn in turns if turn.role != "tool" for call in calls_of(turn) if call.tool]
    except RecursionError:
        return None
    return None if messages is None or (not calls and any(None in turn.texts for turn in turns)) else calls


def _after_the_user(turns: list[Turn]) -> list[Turn]:
    """Leave out the history that some outputs repeat."""
    return turns[max((at + 1 for at, turn in enumerate(turns) if turn.role == "user" and turn.texts), default=0) :]


def _identity(action: Action) -> tuple[str | None, ...]:
    return action.call_id, action.tool, action.canonical_args


class Conversation:
    """One episode's proposals so far."""

    def __init__(self) -> None:
        self.proposals: list[TrackedProposal] = []
        # The proposals under each key that a response may name them by. The one that it would mean is last.
        self._open: dict[tuple[str | None, ...], list[TrackedProposal]] = defaultdict(list)
        # How often a history would quote each call, if it held all that were answered so far.
        self._answered: Counter[tuple[str | None, ...]] = Counter()
        self._previous: Row | None = None
        self._previous_input: str | None = None
        self._latest: list[TrackedProposal] = []  # those of the previous model call

    def read(self, model: Row, given: str | None) -> None:
        """Note the results in the next model call's input, which is `given`, and what its output proposes."""
        with suppress(RecursionError):
            self._read(model, given)

    def _read(self, model: Row, given: str | None) -> None:
        previous, previous_input, latest = self._previous, self._previous_input, self._latest
        self._previous, self._previous_input, self._latest = model, given, []
        turns = list(map(read_turn, messages_in(given, "user") or ())) if given else []
        is_repeat = bool(turns and previous and previous_input == given)
        if not is_repeat or latest:
            self._read_results(turns, model, previous["start_ns"] if previous else 0)
            self._read_scratchpad(turns, latest, model)
        if is_repeat and previous and previous["trace_id"] == model["trace_id"]:
            for proposal in latest:
                proposal.asked_again_at = model["start_ns"]
        self._read_output(model)

    def _read_results(self, turns: list[Turn], model: Row, since: int) -> None:
        quoted: Counter[tuple[str | None, ...]] = Counter()
        for is_latest, (call, response) in _exchanges(turns):
            if call is None:
                if is_latest and (proposal := self._meant_by(response)):
                    self._answer(proposal, response, model)
                continue
            identity = _identity(call)
            quoted[identity] += 1
            is_new = quoted[identity] > self._answered[identity]
            # An input may hold only the latest turns, so a call that is quoted once more can still be a new one.
            proposal = self._find(("exact", *identity)) if is_new or is_latest else None
            if is_new and is_latest:
                proposal = (
                    proposal
                    or self._quoted_as(call)
                    or self._add(TrackedProposal(call, model, is_quoted=True, quoted_after=since))
                )
            # Older history was counted when it was new, perhaps in another episode, unless a proposal awaits it.
            if proposal and (is_latest or call.call_id):
                if call.args.state == "known":  # a person may have edited them
                    proposal.action = replace(call, call_id=proposal.action.call_id or call.call_id)
                self._answer(proposal, response, model)
                self._answered[identity] = max(self._answered[identity] + 1, quoted[identity])

    def _read_scratchpad(self, turns: list[Turn], latest: list[TrackedProposal], model: Row) -> None:
        """Answer the latest proposal from the last step of a ReAct scratchpad, if that step is this proposal."""
        waiting = [each for each in latest if not each.response and not each.action.call_id]
        if waiting and turns and (steps := steps_in("\n".join(filter(None, turns[-1].texts)))):
            action, result = steps[-1]
            if result is not None and action.tool == waiting[0].action.tool:
                self._answer(waiting[0], ToolResponse(None, result), model)

    def _read_output(self, model: Row) -> None:
        for action in proposed_in(model["output"]) or ():
            # Two instrumentations may each record one model call.
            same = self._find(("exact", *_identity(action)))
            if not (same and same.model["end_ns"] > model["start_ns"] and same.model is not model):
                self._latest.append(self._add(TrackedProposal(action, model)))
        for proposal in reversed(self._latest):
            call_id, tool, args = _identity(proposal.action)
            keys = [("exact", call_id, tool, args), ("args", tool, args), ("tool", tool)]
            keys += [("id", call_id, tool), ("id", call_id, None)]
            for key in keys if tool in ANSWER_TOOLS else [*keys, ("tool", None)]:
                self._open[key].append(proposal)

    def _add(self, proposal: TrackedProposal) -> TrackedProposal:
        self.proposals.append(proposal)
        return proposal

    def _answer(self, proposal: TrackedProposal, response: ToolResponse, model: Row) -> None:
        proposal.response, proposal.answered_in = response, model

    def _find(self, *keys: tuple[str | None, ...]) -> TrackedProposal | None:
        """Return the first unanswered proposal of the latest model call that has one under these keys."""
        for key in keys:
            waiting = self._open.get(key, [])
            while waiting and waiting[-1].response:
                waiting.pop()
            if waiting:
                return waiting[-1]
        return None

    def _meant_by(self, response: ToolResponse) -> TrackedProposal | None:
        if response.call_id:
            return self._find(("id", response.call_id, None), ("id", None, response.tool))
        return self._find(("tool", response.tool))

    def _quoted_as(self, call: Action) -> TrackedProposal | None:
        """Return the proposal that a history quotes with other arguments, or under an id that the framework gave it."""
        by_id = ("id", call.call_id, call.tool) if call.call_id else ("tool", call.tool)
        by_args = ("args", call.tool, call.canonical_args)
        return self._find(*((by_id, by_args) if call.call_id else (by_args, by_id)), ("id", None, call.tool))


def _exchanges(turns: list[Turn]) -> Iterator[tuple[bool, _Exchange]]:
    """Yield each result in a transcript, and whether it belongs to the assistant's last turns."""
    last = max((at for at, turn in enumerate(turns) if turn.role == "assistant"), default=-1)
    asked = _AskedCalls()
    for at, turn in enumerate(turns):
        if turn.role == "assistant":
            if at and turns[at - 1].role != "assistant":
                asked = _AskedCalls()
            # A ReAct agent may keep each step, with its result, as one turn. A second step in it is part of the result.
            steps = [] if turn.calls else steps_in("\n".join(filter(None, turn.texts)))
            if steps and steps[0].result is not None:
                yield at == last, _Exchange(steps[0].action, ToolResponse(None, steps[0].result))
                continue
            for call in (each for each in calls_of(turn) if each.tool):
                asked.add(call)
            continue
        for response in responses_of(turn):
            yield at > last, _Exchange(asked.take(response), response)


class _AskedCalls:
    """The calls of the assistant's latest turns that have no result yet."""

    def __init__(self) -> None:
        self._calls: list[Action] = []
        self._waiting = KeyedQueue[int]()

    def add(self, call: Action) -> None:
        kinds = ("any",) if call.call_id else ("any", "no id")
        keys = [("id", call.call_id), *((kind, tool) for kind in kinds for tool in (call.tool, None))]
        self._waiting.put(len(self._calls), keys)
        self._calls.append(call)

    def take(self, response: ToolResponse) -> Action | None:
        """Remove and return the first call with the response's id, or else the first that its tool allows."""
        keys = [("id", response.call_id), ("no id", response.tool)] if response.call_id else [("any", response.tool)]
        for key in keys:
            if (at := self._waiting.first([key])) is not None:
                self._waiting.remove(at)
                return self._calls[at]
        return None
