"""This pass lists the proposals that left no call, result or refusal, which `suspects.py` then reports."""

import re
from bisect import bisect_left

import polars as pl

from tracepolicy.events.build import UNACCOUNTED_PROPOSALS, Build
from tracepolicy.events.transcripts.conversation import TrackedProposal, args_text
from tracepolicy.events.transcripts.matching import RECORD_COLUMNS, unmatched
from tracepolicy.events.tree import NONE
from tracepolicy.model.content import canonical, parse

# The spans around a model call that is asked for structured output, in LangChain, LlamaIndex, Strands and Vercel's SDK.
_AROUND_STRUCTURED_OUTPUT = re.compile(r"(?i)structured_?(output|predict)|(generate|stream)Object")
_OUTPUT_PARSER = r"ToolsParser$"  # LangChain's, which runs beside the model call
_ANCESTORS_TO_READ = 4
# A LangChain agent offers its schema as one more tool, named after the class, and may record no other sign of that.
_LANGCHAIN = re.compile(r"(?i)langchain|langsmith")
_SCHEMA_NAME = re.compile(r"[A-Z][A-Za-z0-9]*|extract-\d+")


def list_unaccounted_proposals(build: Build) -> None:
    """Fill `build.unaccounted_proposals`. It runs after signals, since one of them may say that a call was denied."""
    if not build.needs.account or not build.open_proposals:
        return
    by_episode: dict[str, list[TrackedProposal]] = {}
    for proposal in build.open_proposals:
        by_episode.setdefault(proposal.model["episode"], []).append(proposal)
    events, facts = build.events, build.facts
    # The denials that were known before signals have had their turn, and each stands for one proposal only.
    earlier = [edit.row for edit in build.extra_events if edit.values["kind"] == "approval"]
    is_new = ~events["row"].is_in(earlier) & facts["kind"].gather(events["row"]).ne_missing("approval")
    denied = events.select(RECORD_COLUMNS).filter(is_new & (events["decision"] == "denied"))
    denials = denied.rows_by_key("episode", named=True)
    parsed = set(build.records.tree.parents[facts["name"].str.contains(_OUTPUT_PARSER).arg_true().to_numpy()]) - {NONE}
    call_starts = events.select("episode", "start_ns").filter(events["kind"] == "call").rows_by_key("episode")
    rows = [
        (each.model["row"], each.action.tool, each.action.call_id)
        for episode, proposals in by_episode.items()
        for each in unmatched(proposals, denials.get(episode, []), exact=True)[0]
        if each.response
        or not (_is_discarded(each, call_starts.get(episode, [])) or _is_structured_output(each, build, parsed))
    ]
    build.unaccounted_proposals = pl.DataFrame(rows, schema=UNACCOUNTED_PROPOSALS, orient="row")


def _is_discarded(proposal: TrackedProposal, call_starts: list[tuple[int]]) -> bool:
    """Tell whether the application asked the model the same thing again, and ran nothing of its first reply."""
    if proposal.asked_again_at is None:
        return False
    first = bisect_left(call_starts, (proposal.model["start_ns"],))
    return first == bisect_left(call_starts, (proposal.asked_again_at,))


def _is_structured_output(proposal: TrackedProposal, build: Build, parsed: set[int]) -> bool:
    """Tell whether the application took the arguments as the model's answer. `parsed` are the parents of parsers."""
    row, parents, args = proposal.model["row"], build.records.tree.parents, args_text(proposal.action)
    if parents[row] in parsed or _is_forced(proposal.action.tool or "", build.records.rows["attributes"][row]):
        return True
    scope = build.records.rows["instrumentation"][row] or ""
    if _LANGCHAIN.search(scope) and _SCHEMA_NAME.fullmatch(proposal.action.tool or ""):
        return True
    for _ in range(_ANCESTORS_TO_READ):
        if (row := int(parents[row])) == NONE:
            break
        returned = parse(build.facts["output"][row])
        if _AROUND_STRUCTURED_OUTPUT.search(build.facts["name"][row] or ""):
            return True
        if "Returning structured response" in (build.facts["output"][row] or ""):
            return True
        if returned.state == "known" and args != "{}" and canonical(returned.value) == args:
            return True
    return False


def _is_forced(tool: str, attributes: pl.Series) -> bool:
    """Tell whether the request left the model no choice but this function, which is how a schema is imposed on it."""
    choice = re.compile(
        rf"""(?:tool_?choice|structured_output_format)\W{{1,8}}(?:(?:type|function|tool|name|toolName)\W{{1,8}}){{0,5}}"""
        rf"""{re.escape(tool)}(?![\w.-])""",
        re.IGNORECASE,
    )
    settings = (
        each for each in attributes if not re.search(r"messages|prompt\.\d|(in|out)put(\.value)?$", each["key"])
    )
    return any(choice.search(f"{each['key']}={each['value']}") for each in settings)
