"""This pass lists the proposals that left no call, result or refusal, which `suspects.py` then reports."""

import re
from bisect import bisect_left
from itertools import islice

import polars as pl

from tracepolicy.events.build import UNACCOUNTED_PROPOSALS, Build
from tracepolicy.events.transcripts.conversation import TrackedProposal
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
_CHOICE = r"(?i)(?:tool_?choice|structured_output_format)"
_CHOICE_OF = rf"{_CHOICE}\W{{1,8}}(?:(?:type|function|tool|name|toolName)\W{{1,8}}){{0,5}}"
_CONTENT_KEY = re.compile(r"messages|prompt\.\d|(in|out)put(\.value)?$")
_MOST_CHOICES, _LONGEST_CHOICE = 16, 500  # that are read of one request; characters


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
    outputs = _StructuredOutputs(build)
    call_starts = events.select("episode", "start_ns").filter(events["kind"] == "call").rows_by_key("episode")
    rows = [
        (each.model["row"], each.action.tool, each.action.call_id)
        for episode, proposals in by_episode.items()
        for each in unmatched(proposals, denials.get(episode, []), exact=True)[0]
        if each.response or not (_is_discarded(each, call_starts.get(episode, [])) or outputs.has(each))
    ]
    build.unaccounted_proposals = pl.DataFrame(rows, schema=UNACCOUNTED_PROPOSALS, orient="row")


def _is_discarded(proposal: TrackedProposal, call_starts: list[tuple[int]]) -> bool:
    """Tell whether the application asked the model the same thing again, and ran nothing of its first reply."""
    if proposal.asked_again_at is None:
        return False
    first = bisect_left(call_starts, (proposal.model["start_ns"],))
    return first == bisect_left(call_starts, (proposal.asked_again_at,))


class _StructuredOutputs:
    """The proposals whose arguments the application took as the model's answer. Each span is read once."""

    def __init__(self, build: Build) -> None:
        self._build, self._parents = build, build.records.tree.parents
        parsers = build.facts["name"].str.contains(_OUTPUT_PARSER).arg_true().to_numpy()
        self._beside_a_parser = set(self._parents[parsers]) - {NONE}
        self._choices: dict[int, list[str]] = {}
        self._returned: dict[int, tuple[bool, str | None]] = {}

    def has(self, proposal: TrackedProposal) -> bool:
        row, tool, args = proposal.model["row"], proposal.action.tool or "", proposal.action.canonical_args
        if self._parents[row] in self._beside_a_parser or self._is_forced(tool, row):
            return True
        if _LANGCHAIN.search(self._build.records.rows["instrumentation"][row] or "") and _SCHEMA_NAME.fullmatch(tool):
            return True
        for _ in range(_ANCESTORS_TO_READ):
            if (row := int(self._parents[row])) == NONE:
                break
            if row not in self._returned:
                self._returned[row] = _returned(self._build.facts["name"][row], self._build.facts["output"][row])
            says_so, returned = self._returned[row]
            if says_so or (args not in (None, "{}") and returned == args):
                return True
        return False

    def _is_forced(self, tool: str, row: int) -> bool:
        """Tell whether the request left the model no choice but this function, which is how a schema is imposed."""
        if row not in self._choices:
            attributes = self._build.records.rows["attributes"][row]
            texts = (f"{each['key']}={each['value']}" for each in attributes if not _CONTENT_KEY.search(each["key"]))
            starts = islice((found for text in texts for found in re.finditer(_CHOICE, text)), _MOST_CHOICES)
            self._choices[row] = [each.string[each.start() : each.start() + _LONGEST_CHOICE] for each in starts]
        choices = (each for each in self._choices[row] if tool.lower() in each.lower())
        return any(re.match(rf"{_CHOICE_OF}{re.escape(tool)}(?![\w.-])", each) for each in choices)


def _returned(name: str | None, output: str | None) -> tuple[bool, str | None]:
    """Return whether a span says that it is around a request for structured output, and its output as JSON."""
    says_so = bool(_AROUND_STRUCTURED_OUTPUT.search(name or "")) or "Returning structured response" in (output or "")
    content = parse(output)
    return says_so, canonical(content.value) if content.state == "known" else None
