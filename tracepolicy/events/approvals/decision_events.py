"""This pass reads the `gen_ai.tool.call.decision` event that is proposed for OpenTelemetry's conventions.

Such an event says `allow`, `deny` or `require_approval`, and nothing about who decided.
"""

from bisect import bisect_left
from itertools import accumulate
from typing import Any

import polars as pl

from tracepolicy.events.approvals.refusals import reads_as_block
from tracepolicy.events.build import Build
from tracepolicy.events.edits import Edit, applied

Row = dict[str, Any]

_COLUMNS = ("row", "episode", "kind", "call", "tool", "call_id", "decision", "outcome", "blocked_by")
_PLACE = ("start_ns", "end_ns", "span_id")
_CONTENT = ("args", "args_state", "args_text", "result")
_NAMES = ("tool", "call_id")


def apply_decision_events(build: Build) -> None:
    """Turn each decision event into an approval or a pause of its call.

    A denied call with no span becomes an extra event.
    """
    facts = build.facts
    is_decision = facts["kind"] == "decision_event"
    if not is_decision.any():
        return
    is_relevant = (is_decision | (facts["kind"] == "call")) & facts["episode"].is_in(
        facts["episode"].filter(is_decision).implode()
    )
    rows = facts.select(*_COLUMNS, *_CONTENT, *_PLACE).filter(is_relevant)
    changes: list[Edit] = []
    in_order = rows.sort("start_ns", pl.col("decision") != "require_approval", "span_id", "call_id", "decision")
    for episode in in_order.partition_by("episode"):
        _follow(episode.rows(named=True), changes, build.extra_events)
    build.facts = applied(facts, changes)


def _follow(rows: list[Row], changes: list[Edit], refused: list[Edit]) -> None:
    """Read one episode's decision events in order, adding to the `changes` of records and the `refused` calls."""
    calls = _Calls([row for row in rows if row["kind"] == "call"])
    asked: dict[tuple[str | None, str | None], Row] = {}
    said: dict[tuple[str | None, str | None], tuple[str, Any]] = {}
    for event in (row for row in rows if row["kind"] == "decision_event"):
        call = calls.decided_by(event)
        action: Row = {name: event[name] or (call or event)[name] for name in _NAMES}
        key, word = (action["tool"], action["call_id"]), event["decision"]
        changes.append(Edit(event["row"], {"kind": None, "decision": None}))
        if action["call_id"] and said.get(key) == (word, call and call["row"]):
            continue  # sent both as a span event and as a log record
        said[key] = word, call and call["row"]
        if word == "require_approval":
            asked[key] = event | action
            changes += _held(event, call, calls)
            continue
        # Only the answer to a request for approval is known to be a person's.
        is_answer = asked.pop(key, None) is not None
        decision = "denied" if word == "deny" else "approved" if is_answer else None
        time = min(event["end_ns"], call["start_ns"]) if call and call["row"] != event["call"] else event["end_ns"]
        times = dict.fromkeys(("start_ns", "end_ns"), time)
        changes.append(Edit(event["row"], {"kind": "approval", "decision": decision, **action, **times}))
        blocked = {"outcome": "blocked", "blocked_by": "human" if is_answer else "policy"}
        if word == "deny" and call and not _has_worked(call):
            changes.append(Edit(call["row"], blocked))
        elif word == "allow" and call:  # it may have been denied at first
            changes.append(Edit(call["row"], {name: call[name] for name in blocked}))
        elif word == "deny" and not call and action["tool"]:
            args = {name: event[name] for name in _CONTENT[:-1]}
            refused.append(Edit(event["row"], {"kind": "call", "result_state": "omitted", **action, **args, **blocked}))
    for event in asked.values():
        if not calls.decided_by(event):
            changes.append(Edit(event["row"], {"kind": "call", "outcome": "paused"}))


def _held(event: Row, call: Row | None, calls: "_Calls") -> list[Edit]:
    """Return the edits for a request for approval.

    A span that asks and has no result is only the pause, if the call has a later span.
    """
    if call is None:
        return []
    if call["result"] is None and calls.has_later_span(call):
        return [Edit(call["row"], {"outcome": "paused"})]
    return [Edit(call["row"], {"paused_ns": event["start_ns"]})]


def _has_worked(call: Row) -> bool:
    """Tell whether a denied call returned a real result, as it does under a guard that only watches."""
    return bool(call["outcome"] == "ok" and call["result"] and not reads_as_block(call["result"]))


class _Calls:
    """One episode's calls, by row and by call id."""

    def __init__(self, rows: list[Row]) -> None:
        self._by_row = {row["row"]: row for row in rows}
        self._by_id: dict[str | None, list[Row]] = {}
        for row in rows:
            self._by_id.setdefault(row["call_id"], []).append(row)
        self._latest_ends = {
            call_id: list(accumulate((row["end_ns"] for row in own), max)) for call_id, own in self._by_id.items()
        }

    def decided_by(self, event: Row) -> Row | None:
        """Return the call that the event was recorded under, else the first with its id that had not ended."""
        around = self._by_row.get(event["call"])
        if around and all(None in (event[name], around[name]) or event[name] == around[name] for name in _NAMES):
            return around
        ends = self._latest_ends.get(event["call_id"], []) if event["call_id"] else []
        at = bisect_left(ends, event["start_ns"])
        return self._by_id[event["call_id"]][at] if at < len(ends) else None

    def has_later_span(self, call: Row) -> bool:
        return call["call_id"] is not None and self._by_id[call["call_id"]][-1] is not call
