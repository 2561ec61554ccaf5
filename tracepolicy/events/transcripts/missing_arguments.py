"""This pass gives a call the arguments that its span lacks, from the model's proposal for it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tracepolicy.events.approvals.markers import Action
from tracepolicy.events.build import Build
from tracepolicy.events.contents import args_columns
from tracepolicy.events.dialects.agent_framework import AGENT_FRAMEWORK
from tracepolicy.events.edits import Edit, applied
from tracepolicy.events.transcripts.conversation import Row, proposed_in
from tracepolicy.events.transcripts.prefilter import may_propose
from tracepolicy.model.content import Content, before_the_cut, canonical, decode_json, from_python

# The arguments that a framework leaves off a tool's span, because it has settings of its own by these names.
_DROPPED = {
    AGENT_FRAMEWORK.name: (
        *("chat_options", "tools", "tool_choice", "session", "conversation_id", "options", "response_format"),
    )
}
_MOST_RETRIES = 100  # calls that take their arguments from one proposal; each gets a copy
_COLUMNS = ("row", "episode", "kind", "dialect", "start_ns", "end_ns", "span_id", "outcome", "output")
_CALL = ("tool", "call_id", "args", "args_state", "args_text", "args_digest")


def fill_missing_arguments(build: Build) -> None:
    """Complete the arguments of each call whose proposal is beyond doubt."""
    facts = build.facts
    if facts["output"].null_count() == len(facts) or (episodes := _episodes_to_read(facts)).is_empty():
        return
    is_read = facts["episode"].is_in(episodes.implode()) & facts["kind"].is_in(["call", "model", "approval"])
    rows = (
        facts.select(*_COLUMNS, *_CALL).filter(is_read).sort("start_ns", pl.col("kind") == "call", "end_ns", "span_id")
    )
    # A person may have edited the call before approving it.
    approved = [(facts["episode"][row], each) for row, each in build.extra_events if each["kind"] == "approval"]
    approved += [(each["episode"], each) for each in rows.filter(kind="approval").iter_rows(named=True)]
    decided: dict[tuple[str, str | None, str | None], set[str]] = defaultdict(set)
    for episode, each in approved:
        if each.get("args"):
            decided[episode, each["tool"], each["call_id"]].add(each["args"])
    edits = []
    for episode, own in rows.rows_by_key("episode", named=True).items():
        for call, proposal in _identified(own):
            proposed = proposal.canonical_args
            shown = decided.get((episode, call["tool"], call["call_id"])) if call["call_id"] else None
            if proposed and (not shown or proposed in shown) and (args := _completed(call, proposal)) is not None:
                edits.append(Edit(call["row"], args_columns(Content("known", args))))
                if canonical(args) == proposed:
                    build.args_from_proposals.append(call["row"])
    build.facts = applied(facts, edits)


def _episodes_to_read(facts: pl.DataFrame) -> pl.Series:
    """Return the episodes that have both a call that may lack arguments and an output that may show them."""
    is_call, found = facts["kind"] == "call", [facts["episode"].clear()]
    tests = [(is_call & (facts["args_state"] != "known"), may_propose(pl.col("output")))]
    for dialect, names in _DROPPED.items():
        keys = rf"""["'.](?:{"|".join(names)})\\*["']"""
        tests.append((is_call & (facts["dialect"] == dialect), pl.col("output").str.contains(keys)))
    for lacks, shows in tests:
        if lacks.any():
            is_near = (facts["kind"] == "model") & facts["episode"].is_in(facts["episode"].filter(lacks).implode())
            found.append(facts["episode", "output"].filter(is_near).filter(shows)["episode"])
    return pl.concat(found)


@dataclass
class _Batch:
    """The proposals of one tool since the last time that all of them had a call, and the calls since then."""

    proposals: list[Action] = field(default_factory=list)
    calls: list[Row] = field(default_factory=list)
    is_doubtful: bool = False  # an output that could not be read came in between

    def pairs(self) -> list[tuple[Row, Action]]:
        """Return each call with its proposal, if the calls that show their arguments leave only one choice."""
        proposed = Counter(each.canonical_args for each in self.proposals)
        left = proposed - Counter(call["args"] for call in self.calls if call["args"])
        if self.is_doubtful or len(left) != 1 or len(self.calls) > len(self.proposals):
            return []
        proposal = next(each for each in self.proposals if each.canonical_args in left)
        return [(call, proposal) for call in self.calls if call["args"] is None or len(self.proposals) == 1]


@dataclass
class _Named:
    """The latest proposals with one tool and call id."""

    action: Action | None  # None if their arguments differ
    first_texts: list[str | None]  # the arguments of the first two
    unread: int  # how many outputs before them could not be read
    calls: int = 0


def _identified(rows: list[Row]) -> list[tuple[Row, Action]]:
    """Return the calls of one episode that can only be for one proposal, each with that proposal."""
    pairs: dict[int, tuple[Row, Action]] = {}
    by_id: dict[tuple[str | None, str | None], _Named] = {}
    batches: dict[str | None, list[_Batch]] = defaultdict(lambda: [_Batch()])
    unread, unread_at = 0, Counter[str | None]()  # how many outputs could not be read: so far, and at a tool's proposal
    used: set[tuple[str | None, str | None]] = set()
    for row in rows:
        if row["kind"] == "model":
            proposed = proposed_in(row["output"])
            unread += proposed is None and row["outcome"] != "failed"
            own: dict[tuple[str | None, str | None], list[Action]] = defaultdict(list)
            for action in proposed or ():
                own[action.tool, action.call_id].append(action)
                if len(batches[action.tool][-1].calls) >= len(batches[action.tool][-1].proposals):
                    batches[action.tool].append(_Batch())
                    unread_at[action.tool] = unread
                batches[action.tool][-1].proposals.append(action)
            for key, actions in own.items():
                # Ids are reused. An earlier proposal that still awaits its call may be meant as well as this one.
                earlier = [] if key in used or key not in by_id else by_id[key].first_texts
                texts = [*(each.canonical_args for each in actions), *earlier]
                by_id[key] = _Named(actions[0] if len(set(texts)) == 1 else None, texts[:2], unread)
                used.discard(key)
        elif row["kind"] == "call":
            batch, key = batches[row["tool"]][-1], (row["tool"], row["call_id"])
            batch.calls.append(row)
            batch.is_doubtful |= unread > unread_at[row["tool"]]
            if row["call_id"] and key in by_id:
                named = by_id[key]
                named.calls += 1
                if named.action and named.calls <= _MOST_RETRIES and (unread == named.unread or key not in used):
                    pairs[row["row"]] = row, named.action
                used.add(key)
    for batch in (each for own_batches in batches.values() for each in own_batches):
        for call, proposal in batch.pairs():
            if not (call["call_id"] and proposal.call_id):
                pairs[call["row"]] = call, proposal
    return list(pairs.values())


def _completed(call: Row, proposal: Action) -> dict[str, Any] | None:
    """Return the call's whole arguments, or None if the proposal adds nothing or is at odds with the span."""
    proposed: dict[str, Any] = proposal.args.value
    if call["args_digest"]:  # they were hidden on purpose, and approvals are matched by the digest
        return None
    if call["args_state"] == "known":
        own = decode_json(call["args"])
        dropped = {name: proposed[name] for name in _DROPPED.get(call["dialect"], ()) if name in proposed}
        return dropped | own if dropped.keys() - own.keys() else None
    if call["args_state"] == "cut":
        start = before_the_cut(call["args_text"], last_string=True)
        is_start = repr(proposed).startswith(call["args_text"])  # as Python prints it
        return proposed if is_start or (isinstance(start, dict) and _begins(proposed, from_python(start))) else None
    return proposed


def _begins(whole: Any, start: Any) -> bool:
    """Tell whether a value that was cut short agrees with a whole one. Only its last item may be incomplete."""
    if isinstance(start, dict) and isinstance(whole, dict) and start.keys() <= whole.keys():
        whole, start = [whole[key] for key in start], list(start.values())
    if isinstance(start, list) and isinstance(whole, list) and len(start) <= len(whole):
        last = len(start) - 1
        return not start or (canonical(start[:last]) == canonical(whole[:last]) and _begins(whole[last], start[last]))
    if isinstance(start, str) and isinstance(whole, str):
        return whole.startswith(start.removesuffix("...").removesuffix("…"))
    return not isinstance(start, dict | list | str) and canonical(whole).startswith(canonical(start))
