"""This module follows one episode's pauses to the answers that they got and the calls that then ran."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from tracepolicy.events.approvals import same_action
from tracepolicy.events.approvals.markers import Action, ApprovalDecision, Marker, Pause, Replies
from tracepolicy.events.approvals.refusals import new_responses, reads_as_refusal
from tracepolicy.events.contents import args_columns
from tracepolicy.events.edits import Edit
from tracepolicy.model.content import decode_json
from tracepolicy.support.queues import KeyedQueue

Row = dict[str, Any]

_MOST_IDS_TO_SEARCH = 64  # with more open pauses, to parse a model's input is cheaper than to search it for each id
_EVERY_TRACE = object()


@dataclass(eq=False)
class _OpenPause:
    """A pause whose call has not run or been refused yet."""

    action: Action
    row: Row
    in_tool: bool  # raised from the tool's body, which therefore runs again to hear the answer
    denial: tuple[Row, ApprovalDecision] | None = None  # held back until the second run shows what the tool made of it


class PauseTracker:
    """The pauses of one episode, which it follows in order as it is made.

    `rows` are the episode's calls, model calls and recorded approvals, each with its `action`. The results are its
    `decisions`, the `changes` to its records, and a count of the `unanswered`.
    """

    def __init__(self, markers: list[tuple[Row, Marker]], rows: list[Row]) -> None:
        self.decisions: list[tuple[Row, ApprovalDecision]] = []
        self.changes: list[Edit] = []
        self._open = KeyedQueue[_OpenPause]()
        self._unanswered: OrderedDict[_OpenPause, None] = OrderedDict()
        self._unanswered_in: dict[str | None, dict[_OpenPause, None]] = defaultdict(dict)  # by trace
        self._seen: set[tuple[object, ...]] = set()
        # The keys of the approvals that are on record, and of all denials so far.
        self._approved: set[Hashable] = set()
        self._denied: set[tuple[object, Hashable]] = set()
        for row in (row for row in rows if row["kind"] == "approval"):
            if row["decision"] == "approved":
                self._approved.update(same_action.keys_of(row["action"]))
            elif row["decision"] == "denied":
                self._note_denial(row, row["action"])
        # At one instant: a pause, then its answer, then the call.
        steps: list[tuple[int, int, Row, Marker | None]] = [
            (row["end_ns"], 0, row, marker) if isinstance(marker, Pause) else (row["start_ns"], 1, row, marker)
            for row, marker in markers
        ]
        steps += [(row["start_ns"], 2, row, None) for row in rows]
        for _, _, row, marker in sorted(
            steps, key=lambda step: (*step[:2], -step[2]["end_ns"], step[2]["span_id"] or "")
        ):
            self._step(row, marker)
        for pause in self._open.items():
            if pause.denial:
                self._decide(*pause.denial)
        self.unanswered = sum(not pause.denial for pause in self._open.items())

    def _step(self, row: Row, marker: Marker | None) -> None:
        if isinstance(marker, Pause):
            self._pause(row, marker)
        elif isinstance(marker, Replies):
            self._answer(row, marker)
        elif isinstance(marker, ApprovalDecision):
            self._decide(row, marker)
        elif row["kind"] == "call":
            self._call(row)
        elif row["kind"] == "approval":
            self._recorded_decision(row)
        elif row["input"]:
            self._refusals_in_own_words(row)

    def _is_repeat(self, *key: object) -> bool:
        repeated = key in self._seen
        self._seen.add(key)
        return repeated

    def _find(self, action: Action) -> _OpenPause | None:
        if not self._open:
            return None
        return self._open.first(same_action.keys_with_its_id(action)) or self._open.first(same_action.keys_like(action))

    def _close(self, pause: _OpenPause) -> None:
        self._open.remove(pause)
        self._mark_answered(pause)

    def _mark_answered(self, pause: _OpenPause) -> None:
        self._unanswered.pop(pause, None)
        self._unanswered_in[pause.row["trace_id"]].pop(pause, None)

    def _pause(self, row: Row, pause: Pause) -> None:
        if pause.key and self._is_repeat("pause", row["trace_id"], pause.key):
            return
        earlier = self._open.first(same_action.keys_with_its_id(Action(call_id=pause.action.call_id)))
        if earlier in self._unanswered_in[row["trace_id"]]:
            return
        if earlier:
            self._close(earlier)
        opened = _OpenPause(pause.action, row, in_tool=row.get("outcome") == "paused")
        self._open.put(opened, same_action.keys_of(pause.action))
        self._unanswered[opened] = self._unanswered_in[row["trace_id"]][opened] = None

    def _answer(self, row: Row, replies: Replies) -> None:
        latest = next(reversed(self._unanswered), None)
        waiting = self._unanswered_in[latest.row["trace_id"]] if latest else {}
        if len(waiting) != len(replies.replies):
            return
        for pause, answer in zip(list(waiting), replies.replies, strict=True):
            self._mark_answered(pause)
            if answer.approved is None:
                continue
            edited = answer.edited and replace(answer.edited, call_id=pause.action.call_id)
            pause.action = edited or pause.action
            decision = ApprovalDecision(pause.action, answer.approved)
            if pause.in_tool and not answer.approved:
                pause.denial = row, decision
                self._open.put(pause, same_action.keys_of(pause.action))
            else:
                self._add_decision(row, decision)
                self._close(pause)

    def _decide(self, row: Row, decision: ApprovalDecision) -> None:
        action = decision.action
        if decision.key and self._is_repeat("decision", decision.key, decision.approved):
            return
        if pause := self._find(action):
            action = action if action.tool else pause.action
            if not pause.denial:
                self._close(pause)
        if decision.approved or decision.key or not self._was_denied(row, action):
            self._add_decision(row, replace(decision, action=action))

    def _add_decision(self, row: Row, decision: ApprovalDecision) -> None:
        self.decisions.append((row, decision))
        if not decision.approved:
            self._note_denial(row, decision.action)

    def _note_denial(self, row: Row, action: Action) -> None:
        # One that the SDK recorded is made between two runs, so it is in neither's trace.
        place = _EVERY_TRACE if action.call_id or row.get("kind") == "approval" else row["trace_id"]
        self._denied.update((place, key) for key in same_action.keys_of(action))

    def _was_denied(self, row: Row, action: Action) -> bool:
        """Tell whether a refusal is known. It often shows twice: where it was given, and in what the model is told."""
        keys = [*same_action.keys_with_its_id_and_arguments(action), *same_action.keys_like_without_id(action)]
        return any((place, key) in self._denied for place in (_EVERY_TRACE, row["trace_id"]) for key in keys)

    def _recorded_decision(self, row: Row) -> None:
        pause = self._find(row["action"])
        if pause and row["decision"] == "denied":
            self._close(pause)
            if row["args"] is None and pause.action.args.state == "known":  # so that a rule's `where` can select it
                self.changes.append(Edit(row["row"], args_columns(pause.action.args)))

    def _call(self, row: Row) -> None:
        pause = self._find(row["action"])
        if pause is None:
            return
        self._close(pause)
        change: dict[str, Any] = {"paused_ns": pause.row["start_ns"]}
        result = decode_json(row["result"] or "null")
        is_approved = not self._approved.isdisjoint(same_action.keys_like(row["action"]))
        if pause.in_tool and not is_approved and row["outcome"] != "blocked" and reads_as_refusal(result):
            change |= {"outcome": "blocked", "blocked_by": "human"}
            self._decide(*(pause.denial or (row, ApprovalDecision(row["action"], approved=False))))
        elif pause.denial and isinstance(result, dict | list):
            self._decide(*pause.denial)  # refused, and it returned data all the same
        self.changes.append(Edit(row["row"], change))

    def _refusals_in_own_words(self, row: Row) -> None:
        """Note a denial for each paused call whose result, in the application's own words, says it was refused."""
        if len(self._open) > _MOST_IDS_TO_SEARCH or any(
            pause.action.call_id and pause.action.call_id in row["input"] for pause in self._open.items()
        ):
            for action, response in new_responses(row["input"]):
                if action.call_id and self._find(action) and reads_as_refusal(response):
                    self._decide(row, ApprovalDecision(action, approved=False))
