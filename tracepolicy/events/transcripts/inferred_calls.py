"""This pass recovers the calls that have no span from the messages of model calls."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import polars as pl

from tracepolicy.events.approvals.markers import Action
from tracepolicy.events.approvals.refusals import is_refusal, reads_as_block, says_it_cannot_run
from tracepolicy.events.build import Build
from tracepolicy.events.contents import args_columns, result_columns
from tracepolicy.events.dialects import CODING_AGENTS
from tracepolicy.events.edits import Edit
from tracepolicy.events.transcripts import hosted_tools
from tracepolicy.events.transcripts.conversation import MODEL_COLUMNS, Row, TrackedProposal
from tracepolicy.events.transcripts.following import follow_episodes
from tracepolicy.events.transcripts.matching import RECORD_COLUMNS, is_its_retrieval, may_be_its_call, unmatched
from tracepolicy.events.transcripts.not_tool_use import is_no_tool_use, plain_name
from tracepolicy.events.transcripts.old_turns import OldTurns
from tracepolicy.events.transcripts.order import is_one_episode_in_order
from tracepolicy.events.transcripts.prefilter import episodes_to_read, holds_any
from tracepolicy.events.transcripts.turns import ToolResponse, says_error
from tracepolicy.model.content import OMITTED, Content, parse, strings_in
from tracepolicy.sql.frames import side_by_side

_NEAREST_RECORDS = 64  # so many are tried for a proposal whose name fits none


def infer_calls(build: Build) -> None:
    """Add the tools that a provider ran, and the proposals that have a result but no span.

    The proposals that have neither are left in `build.open_proposals`.
    """
    facts = build.facts
    is_model = facts["kind"] == "model"
    if not is_model.any():
        return
    models = side_by_side(facts[name].filter(is_model) for name in (*MODEL_COLUMNS, "dialect"))
    if models["input"].null_count() == models["output"].null_count() == len(models):
        return
    models = models if is_one_episode_in_order(models) else models.sort("start_ns", "end_ns", "span_id")
    build.extra_events += _hosted(build, models)
    is_call = facts["kind"] == "call"
    calls = side_by_side(facts[name].filter(is_call) for name in RECORD_COLUMNS)
    old_turns = OldTurns(build.records)
    episodes = episodes_to_read(models, calls, old_turns, unanswered_too=build.needs.account)
    if not episodes:
        return
    is_read = pl.col("episode").is_in(pl.Series(list(episodes), dtype=pl.String).implode())
    records, pauses = _records(build, is_read), _rows_of(build, build.pauses)
    agents = facts.select("episode", "agent").filter(is_read).drop_nulls().unique().rows_by_key("episode")
    for own, proposals in follow_episodes(models.filter(is_read), old_turns):
        episode = own[0]["episode"]
        names = {plain_name(name) for (name,) in agents.get(episode, ())}
        ran, left = _without_span(own, proposals, records[episode], pauses[episode], names)
        build.extra_events += _as_calls(ran)
        build.open_proposals += left


def _records(build: Build, is_read: pl.Expr) -> dict[str, list[Row]]:
    """Return for each episode what a proposal may have led to: calls, retrievals, spans that paused, and denials."""
    kind = pl.col("kind")
    is_outcome = kind.is_in(["call", "retrieval"]) | (pl.col("outcome") == "paused") | (pl.col("decision") == "denied")
    # A span that is ignored as a duplicate may have the id that the call's own span lacks.
    is_outcome |= (kind == "ignored") & pl.col("call_id").is_not_null() & ~pl.col("dialect").is_in(CODING_AGENTS)
    extra = (
        edit for edit in build.extra_events if edit.values["kind"] == "call" or edit.values.get("decision") == "denied"
    )
    records = _rows_of(build, list(extra))
    found = build.facts.select(*RECORD_COLUMNS, wanted=is_read & is_outcome).filter("wanted")
    for row in found.sort("start_ns", "end_ns", "call_id", "tool", "args").iter_rows(named=True):
        records[row["episode"]].append(row)
    return records


def _rows_of(build: Build, edits: list[Edit]) -> dict[str, list[Row]]:
    """Return edits as records, by episode."""
    rows: dict[str, list[Row]] = defaultdict(list)
    if edits:
        places = build.facts["episode", "start_ns", "end_ns"][[edit.row for edit in edits]].iter_rows(named=True)
        for place, edit in zip(places, edits, strict=True):
            rows[place["episode"]].append(dict.fromkeys(RECORD_COLUMNS) | place | edit.values)
    return rows


def _without_span(
    models: list[Row], proposals: list[TrackedProposal], records: list[Row], pauses: list[Row], agents: set[str]
) -> tuple[list[TrackedProposal], list[TrackedProposal]]:
    """Return the proposals of one episode that ran with no span, and those of which nothing more is known."""
    spans = [each for each in records if each["kind"] != "approval"]
    left, strays = unmatched(proposals, spans)
    left, _ = unmatched(left, [each for each in records if each["kind"] == "approval"], exact=True)
    unpaused = _not_paused(left, pauses, models)
    with_spans = {each["tool"] for each in spans if each["kind"] in ("call", None) and not each.get("inferred")}
    ran, unknown = [], []
    for proposal in left:
        response, tool = proposal.response, proposal.action.tool or ""
        near = _near(proposal, strays)
        if is_no_tool_use(proposal, agents) or any(is_its_retrieval(proposal, each) for each in near):
            continue
        if any(may_be_its_call(proposal, each) and plain_name(tool) in plain_name(each["tool"] or "") for each in near):
            continue
        if response is None:
            unknown += [proposal] if proposal in unpaused else []
        elif is_refusal(response.content) or says_it_cannot_run(response.content, tool):
            continue
        elif with_spans and (proposal not in unpaused or (proposal.is_quoted and proposal.model is models[0])):
            continue  # it was never let through, or it ran before this episode began, and its span is there
        elif tool in with_spans and reads_as_block(" ".join(strings_in(response.content))):
            continue
        elif proposal.model["dialect"] in CODING_AGENTS or any(may_be_its_call(proposal, each) for each in near):
            unknown.append(proposal)  # to infer it might count one call twice
        else:
            ran.append(proposal)
    return ran, unknown


def _near(proposal: TrackedProposal, records: list[Row]) -> list[Row]:
    """Return the records, of some that are in order, that began about when the proposal was made or quoted."""
    at = bisect_left(records, proposal.model["start_ns"], key=lambda each: each["start_ns"])
    return records[max(at - _NEAREST_RECORDS, 0) : at + _NEAREST_RECORDS]


def _not_paused(proposals: list[TrackedProposal], pauses: list[Row], models: list[Row]) -> set[TrackedProposal]:
    """Return the proposals that no pause is about. One that names no call is about all that the last model asked."""
    left, _ = unmatched(proposals, [each for each in pauses if each["tool"] or each["call_id"]])
    held = set()
    for pause in (each for each in pauses if not each["tool"] and not each["call_id"]):
        if at := bisect_left(models, pause["end_ns"], key=lambda each: each["start_ns"]):
            held.add(models[at - 1]["row"])
    return {each for each in left if each.model["row"] not in held or each.response}


def _as_calls(proposals: list[TrackedProposal]) -> Iterator[Edit]:
    """Time each call just before the model call that got its result, which is all that is known of when it ran."""

    def answered(proposal: TrackedProposal) -> int:
        return int((proposal.answered_in or proposal.model)["start_ns"])

    for end, together in groupby(sorted(proposals, key=answered), answered):
        calls = list(together)
        for position, proposal in enumerate(calls):
            yield _call(proposal.model, proposal.action, proposal.response, end - len(calls) + position, end)


def _hosted(build: Build, models: pl.DataFrame) -> list[Edit]:
    """Return the calls that providers ran, unless a span or a denial has their id."""
    if not (may_have_one := holds_any(models["output"], hosted_tools.PREFILTER)).any():
        return []
    hosted = models.filter(may_have_one)
    records = _records(build, pl.col("episode").is_in(hosted["episode"].implode()))
    known = {(episode, each["call_id"]) for episode, own in records.items() for each in own if each["call_id"]}
    return [edit for model in hosted.iter_rows(named=True) for edit in _hosted_calls(model, known)]


def _hosted_calls(model: Row, known: set[tuple[str, str | None]]) -> Iterator[Edit]:
    calls = hosted_tools.hosted_calls(parse(model["output"]).value)
    for position, (action, response) in enumerate(calls):
        if (model["episode"], action.call_id) not in known:
            time = max(model["end_ns"] - len(calls) + position, model["start_ns"])
            yield _call(model, action, response, time, time)
        if action.call_id:
            known.add((model["episode"], action.call_id))


def _call(model: Row, action: Action, response: ToolResponse | None, start: int, end: int) -> Edit:
    result = _content(response.content) if response else OMITTED
    failed = response is not None and (response.failed or says_error(result.value))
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
