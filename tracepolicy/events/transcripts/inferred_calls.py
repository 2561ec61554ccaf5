"""This pass recovers the calls that have no span from the messages of model calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tracepolicy.events.approvals.markers import Action
from tracepolicy.events.approvals.refusals import is_refusal
from tracepolicy.events.build import Build
from tracepolicy.events.contents import args_columns, result_columns
from tracepolicy.events.dialects import DIALECTS
from tracepolicy.events.edits import Edit
from tracepolicy.events.transcripts import hosted_tools
from tracepolicy.events.transcripts.turns import ToolResponse, latest_turns, messages_in, pick, read_turn
from tracepolicy.model.content import OMITTED, Content, parse

Row = dict[str, Any]

_RESPONSE_PREFILTER = [
    *('"tool"', "'tool'", "tool_call_id", "tool_call_response", "gen_ai.tool.message", "tool-response"),
    *("tool_result", "tool-result", "toolResult", "function_call_output", "function_response", "functionResponse"),
]
_REPORTS_EVERY_CALL = [dialect.name for dialect in DIALECTS if dialect.read_session]
_MODEL = ("row", "episode", "span_id", "start_ns", "end_ns", "input", "output")


def infer_calls(build: Build) -> None:
    """Add the tools that a provider ran and, in an episode with no tool span, the proposals that got a result."""
    build.extra_events += _inferred(build.facts, build.extra_events)


def _inferred(facts: pl.DataFrame, extra_events: list[Edit]) -> list[Edit]:
    is_model = facts["kind"] == "model"
    if not is_model.any():
        return []
    models = facts.select(*_MODEL, "dialect").filter(is_model)
    # A paused call is no event, but it shows that the episode's tools have spans.
    has_span = (facts["kind"] == "call") | (facts["outcome"] == "paused")
    lacks_spans = ~pl.col("episode").is_in(facts["episode"].filter(has_span).implode())
    unspanned = models.filter(lacks_spans, ~pl.col("dialect").is_in(_REPORTS_EVERY_CALL))
    answered = unspanned.filter(pl.col("input").str.contains_any(_RESPONSE_PREFILTER).any().over("episode"))
    hosted = models.filter(pl.col("output").str.contains_any(list(hosted_tools.PREFILTER)))
    if hosted.is_empty() and answered.is_empty():
        return []
    named = facts.select("episode", "call_id").filter(has_span | (facts["decision"] == "denied")).drop_nulls()
    involved = pl.concat([hosted["episode"], answered["episode"]]).implode()
    accounted_for: set[tuple[str, str | None]] = set(named.filter(pl.col("episode").is_in(involved)).rows())
    denied = (edit for edit in extra_events if edit.values.get("decision") == "denied" and edit.values["call_id"])
    accounted_for |= {(facts["episode"][edit.row], edit.values["call_id"]) for edit in denied}
    edits = [edit for model in _in_order(hosted) for edit in _hosted_calls(model, accounted_for)]
    conversations: dict[str, _Conversation] = {}
    for model in _in_order(answered):
        calls = conversations.setdefault(model["episode"], _Conversation()).read(model)
        edits += [edit for edit in calls if (model["episode"], edit.values["call_id"]) not in accounted_for]
    return edits


def _in_order(models: pl.DataFrame) -> Iterator[Row]:
    return models.sort("start_ns", "end_ns", "span_id").iter_rows(named=True)


def _hosted_calls(model: Row, accounted_for: set[tuple[str, str | None]]) -> Iterator[Edit]:
    calls = hosted_tools.hosted_calls(parse(model["output"]).value)
    for position, (action, response) in enumerate(calls):
        if (model["episode"], action.call_id) not in accounted_for:
            time = max(model["end_ns"] - len(calls) + position, model["start_ns"])
            yield _call(model, action, response, time, time)
        if action.call_id:
            accounted_for.add((model["episode"], action.call_id))


@dataclass
class _Conversation:
    """One episode's model calls, read in order, with the proposals that await a result."""

    open: list[tuple[Action, Row]] = field(default_factory=list)  # proposals with no response yet
    counted: set[tuple[Any, ...]] = field(default_factory=set)

    def read(self, model: Row) -> list[Edit]:
        """Return the calls whose results are new in this model call's input, and note what its output proposes."""
        try:
            answered = list(self._answered(messages_in(model["input"] or "", "user") or [], model))
            turns = map(read_turn, messages_in(model["output"] or "", "assistant") or ())
            self.open += [(call, model) for turn in turns for call in turn.calls if call.tool]
        except RecursionError:
            return []
        # All that is known of their time is that they had run when the model was next called.
        end = model["start_ns"]
        return [
            _call(proposer, action, response, end - len(answered) + position, end)
            for position, (action, response, proposer) in enumerate(answered)
            if not is_refusal(response.content)
        ]

    def _answered(self, messages: list[Row], model: Row) -> Iterator[tuple[Action, ToolResponse, Row]]:
        """Yield each new result with its call and the model call that proposed it.

        Older history is left alone: it was counted when it was new, perhaps in another episode.
        """
        asked, following = latest_turns(messages)
        quoted = [call for turn in asked for call in turn.calls if call.tool]
        for position, response in enumerate(each for turn in following for each in turn.responses):
            named = next((call for call in quoted if _answers(response, call)), None)
            if named:
                quoted.remove(named)
            fitting = [each for each in self.open if _answers(response, each[0]) and _agree(named, each[0])]
            # Ids are reused, so the latest model call's proposal is meant.
            proposal = next((each for each in fitting if each[1] is fitting[-1][1]), None)
            if proposal:
                self.open.remove(proposal)
            action = proposal[0] if proposal and not (named and named.args.state == "known") else named
            # A retry sends the same history again.
            key = (len(messages), position, response.call_id, named and (named.tool, repr(named.args)))
            if action and (proposal or key not in self.counted):
                yield action, response, proposal[1] if proposal else model
            self.counted.add(key)


def _answers(response: ToolResponse, call: Action) -> bool:
    if response.call_id and call.call_id:
        return response.call_id == call.call_id
    return response.tool in (None, call.tool)


def _agree(quoted: Action | None, proposed: Action) -> bool:
    return quoted is None or quoted.tool == proposed.tool


def _call(model: Row, action: Action, response: ToolResponse | None, start: int, end: int) -> Edit:
    result = _content(response.content) if response else OMITTED
    failed = response is not None and (response.failed or pick(result.value, "isError", "is_error") is True)
    values: Row = {"kind": "call", "tool": action.tool, "call_id": action.call_id, "inferred": True}
    values |= {"start_ns": start, "end_ns": end, "outcome": "failed" if failed else "ok"}
    try:
        return Edit(model["row"], values | args_columns(action.args) | result_columns(result))
    except RecursionError:
        return Edit(model["row"], values | args_columns(OMITTED) | result_columns(OMITTED))


def _content(response: Any) -> Content:
    match response:
        case None:
            return OMITTED
        case str(text) | [{"type": "text", "text": str(text)}]:
            return parse(text)
    return Content("known", response)
