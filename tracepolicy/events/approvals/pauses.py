"""This module follows one episode's pauses to the answers that they got and the calls that then ran."""

from dataclasses import dataclass, replace
from typing import Any

from tracepolicy.events.approvals.markers import Action, ApprovalDecision, Marker, Pause, Replies
from tracepolicy.events.approvals.refusals import new_responses, reads_as_refusal
from tracepolicy.events.contents import args_columns
from tracepolicy.events.edits import Edit
from tracepolicy.model.content import canonical, decode_json

Row = dict[str, Any]


@dataclass(eq=False)
class _OpenPause:
    """A pause whose call has not run or been refused yet."""

    action: Action
    row: Row
    in_tool: bool  # raised from the tool's body, which therefore runs again to hear the answer
    answered: bool = False
    denial: tuple[Row, ApprovalDecision] | None = None  # held back until the second run shows what the tool made of it


def _same_args(left: Action, right: Action) -> bool | None:
    if "known" == left.args.state == right.args.state:
        return canonical(left.args.value) == canonical(right.args.value)
    return None


def _may_be_same(left: Action, right: Action) -> bool:
    if left.tool and right.tool and left.tool != right.tool:
        return False
    if left.call_id and right.call_id:
        return left.call_id == right.call_id or _same_args(left, right) is True
    return left.tool == right.tool and _same_args(left, right) is not False


class PauseTracker:
    """Reads one episode in order.

    It leaves its `decisions`, the `changes` to its records, and a count of the `unanswered`.

    `rows` are the episode's calls, model calls and recorded approvals, each with its `action`.
    """

    def __init__(self, markers: list[tuple[Row, Marker]], rows: list[Row]) -> None:
        self.decisions: list[tuple[Row, ApprovalDecision]] = []
        self.changes: list[Edit] = []
        self._open: list[_OpenPause] = []
        self._seen: set[tuple[object, ...]] = set()
        self._recorded = [row for row in rows if row["kind"] == "approval"]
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
        for pause in self._open:
            if pause.denial:
                self._decide(*pause.denial)
        self.unanswered = sum(not pause.denial for pause in self._open)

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
        fitting = [pause for pause in self._open if _may_be_same(pause.action, action)]
        by_id = (pause for pause in fitting if action.call_id and pause.action.call_id == action.call_id)
        return next(by_id, None) or next(iter(fitting), None)

    def _pause(self, row: Row, pause: Pause) -> None:
        if pause.key and self._is_repeat("pause", row["trace_id"], pause.key):
            return
        call_id = pause.action.call_id
        earlier = next((each for each in self._open if call_id and each.action.call_id == call_id), None)
        if earlier and earlier.row["trace_id"] == row["trace_id"] and not earlier.answered:
            return
        if earlier:
            self._open.remove(earlier)
        self._open.append(_OpenPause(pause.action, row, in_tool=row.get("outcome") == "paused"))

    def _answer(self, row: Row, replies: Replies) -> None:
        waiting = [pause for pause in self._open if not pause.answered]
        waiting = [pause for pause in waiting if pause.row["trace_id"] == waiting[-1].row["trace_id"]]
        if len(waiting) != len(replies.replies):
            return
        for pause, answer in zip(waiting, replies.replies, strict=True):
            pause.answered = True
            if answer.approved is None:
                continue
            edited = answer.edited and replace(answer.edited, call_id=pause.action.call_id)
            pause.action = edited or pause.action
            decision = ApprovalDecision(pause.action, answer.approved)
            if pause.in_tool and not answer.approved:
                pause.denial = row, decision
            else:
                self.decisions.append((row, decision))
                self._open.remove(pause)

    def _decide(self, row: Row, decision: ApprovalDecision) -> None:
        action = decision.action
        if decision.key and self._is_repeat("decision", decision.key, decision.approved):
            return
        if pause := self._find(action):
            action = action if action.tool else pause.action
            if not pause.denial:
                self._open.remove(pause)
        # A refusal often shows twice: where it was given, and in what the model is told.
        denials = [(each, made.action) for each, made in self.decisions if not made.approved]
        denials += [(each, each["action"]) for each in self._recorded if each["decision"] == "denied"]
        for earlier, other in denials if not decision.approved and not decision.key else ():
            same_id = action.call_id and other.call_id == action.call_id and _same_args(action, other) is not False
            # One that the SDK recorded is made between two runs, so it is in neither's trace.
            is_near = earlier["trace_id"] == row["trace_id"] or earlier.get("kind") == "approval"
            unnamed = not other.call_id and is_near and _may_be_same(action, other)
            if same_id or unnamed:
                return
        self.decisions.append((row, replace(decision, action=action)))

    def _recorded_decision(self, row: Row) -> None:
        pause = self._find(row["action"])
        if pause and row["decision"] == "denied":
            self._open.remove(pause)
            if row["args"] is None and pause.action.args.state == "known":  # so that a rule's `where` can select it
                self.changes.append(Edit(row["row"], args_columns(pause.action.args)))

    def _call(self, row: Row) -> None:
        pause = self._find(row["action"])
        if pause is None:
            return
        self._open.remove(pause)
        change: dict[str, Any] = {"paused_ns": pause.row["start_ns"]}
        result = decode_json(row["result"] or "null")
        is_approved = any(
            each["decision"] == "approved" and _may_be_same(each["action"], row["action"]) for each in self._recorded
        )
        if pause.in_tool and not is_approved and row["outcome"] != "blocked" and reads_as_refusal(result):
            change |= {"outcome": "blocked", "blocked_by": "human"}
            self._decide(*(pause.denial or (row, ApprovalDecision(row["action"], approved=False))))
        elif pause.denial and isinstance(result, dict | list):
            self._decide(*pause.denial)  # refused, and it returned data all the same
        self.changes.append(Edit(row["row"], change))

    def _refusals_in_own_words(self, row: Row) -> None:
        """Note a denial for each paused call whose result, in the application's own words, says it was refused."""
        if any(pause.action.call_id and pause.action.call_id in row["input"] for pause in self._open):
            for action, response in new_responses(row["input"]):
                if action.call_id and self._find(action) and reads_as_refusal(response):
                    self._decide(row, ApprovalDecision(action, approved=False))
