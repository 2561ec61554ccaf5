"""This module matches an episode's proposals with the records of what became of them, one to one."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from tracepolicy.events.transcripts.conversation import Row, TrackedProposal
from tracepolicy.model.content import decode_json, strings_in
from tracepolicy.support.durations import SECOND

RECORD_COLUMNS = ("episode", "kind", "tool", "call_id", "args", "start_ns", "end_ns")

_CLOCK_SKEW = 5 * SECOND
_WORD = re.compile(r"[^\W_]+")
_MOST_WORDS = 16  # of a tool's name, counted from its end


class _Call(NamedTuple):
    """What is compared of a proposal or a record. Two spellings of one tool have the same `name`."""

    name: str | None
    call_id: str | None
    args: str | None


def unmatched(
    proposals: list[TrackedProposal], records: list[Row], *, exact: bool = False
) -> tuple[list[TrackedProposal], list[Row]]:
    """Return the proposals that have no record, and the records that no model asked for under any spelling.

    Records have `RECORD_COLUMNS`. With `exact`, one whose arguments are known never matches by its tool alone.
    """
    proposed = _names((each.action.tool for each in proposals), (each["tool"] for each in records))
    recorded = _names((each["tool"] for each in records), (each.action.tool for each in proposals))
    asked = {
        each: _Call(proposed[each.action.tool], each.action.call_id, each.action.canonical_args) for each in proposals
    }
    ids, names = {each.call_id for each in asked.values()}, set(proposed.values())
    left = {
        at: (record, _Call(recorded[record["tool"]], record["call_id"], record["args"]))
        for at, record in enumerate(sorted(records, key=lambda each: (each["start_ns"], each["end_ns"])))
    }

    def match_by(key: Callable[[_Call], tuple[Any, ...]], skew: float = 0) -> None:
        """Match in this key. `skew` is how far a record may lie outside the time between a proposal and its result."""
        for allowed in dict.fromkeys((0, skew)):
            _match(asked, left, key, allowed)

    def keep_only(is_wanted: Callable[[_Call], bool]) -> None:
        for at in [at for at, (_, call) in left.items() if not is_wanted(call)]:
            del left[at]

    # The surest keys come first.
    match_by(lambda call: call, math.inf)
    match_by(lambda call: (call.name, call.call_id), math.inf)
    match_by(lambda call: (call.call_id,))
    # A second span with a proposal's id is a retry, and not another proposal's call.
    keep_only(lambda call: not call.call_id or call.call_id not in ids)
    match_by(lambda call: (call.name, call.args), math.inf)
    if exact:
        keep_only(lambda call: call.args is None)
    match_by(lambda call: (call.name,), _CLOCK_SKEW)
    # A span may be named after the tool's class.
    keep_only(lambda call: call.name not in names)
    match_by(lambda call: (None if call.args == "{}" else call.args,))
    return list(asked), [record for record, _ in left.values()]


def _match(
    asked: dict[TrackedProposal, _Call],
    left: dict[int, tuple[Row, _Call]],
    key: Callable[[_Call], tuple[Any, ...]],
    skew: float,
) -> None:
    """Remove the pairs that agree in this key. A record goes to the latest model call that could have asked for it."""
    if not asked or not left:
        return
    waiting = sorted(enumerate(asked), key=lambda each: _asked_at(each[1]), reverse=True)
    ready: dict[Hashable, list[tuple[float, int, TrackedProposal]]] = defaultdict(list)
    for at, (record, call) in list(left.items()):
        while waiting and _asked_at(waiting[-1][1]) <= record["start_ns"] + skew:
            position, proposal = waiting.pop()
            heapq.heappush(ready[key(asked[proposal])], (-_asked_at(proposal), position, proposal))
        fitting = [] if None in key(call) else ready[key(call)]
        while fitting:
            proposal = heapq.heappop(fitting)[2]
            if not proposal.answered_in or record["start_ns"] <= proposal.answered_in["start_ns"] + skew:
                del asked[proposal], left[at]
                break


def _asked_at(proposal: TrackedProposal) -> int:
    return 0 if proposal.is_quoted else int(proposal.model["start_ns"])


def _spellings(name: str | None) -> list[str]:
    """Return a tool's name without case and punctuation, and then without each further word at its front."""
    words = _WORD.findall((name or "").lower().removesuffix(".__call__"))[-_MOST_WORDS:]
    joined = ("".join(words[at:]) for at in range(len(words)))
    return [each.removesuffix("tool") or each for each in joined] or [name or ""]


def _names(own: Iterable[str | None], others: Iterable[str | None]) -> dict[str | None, str | None]:
    """Return the name under which each tool is compared: without its server's or plugin's prefix, if others lack it."""
    whole = {_spellings(name)[0] for name in set(others)}
    spellings = {name: _spellings(name) for name in set(own)}
    return {
        name: name and next((each for each in found if each in whole), found[0]) for name, found in spellings.items()
    }


def _in_its_time(proposal: TrackedProposal, record: Row) -> bool:
    """Tell whether a record began between a proposal and its response."""
    answered = proposal.answered_in["start_ns"] if proposal.answered_in else math.inf
    return bool(max(_asked_at(proposal), proposal.quoted_after) <= record["start_ns"] <= answered)


def may_be_its_call(proposal: TrackedProposal, record: Row) -> bool:
    """Tell whether nothing but its name speaks against a call being this proposal's."""
    has_other_id = proposal.action.call_id and record["call_id"]
    return record["kind"] == "call" and not record["args"] and not has_other_id and _in_its_time(proposal, record)


def is_its_retrieval(proposal: TrackedProposal, record: Row) -> bool:
    """Tell whether a retrieval looked for a text that the proposal gave."""
    if record["kind"] != "retrieval" or not record["args"] or not _in_its_time(proposal, record):
        return False
    return decode_json(record["args"]).get("query") in strings_in(proposal.action.args.value)
