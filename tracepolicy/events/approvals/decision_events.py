"""The proposed `gen_ai.tool.call.decision` event: allow, deny or require_approval, and no word on who decided."""

import re
from typing import Any

import polars as pl

from tracepolicy.events.edits import Edit, applied

Row = dict[str, Any]

_COLUMNS = ("row", "episode", "kind", "call", "tool", "call_id", "decision", "outcome", "blocked_by")
_PLACE = ("start_ns", "end_ns", "span_id")
_CONTENT = ("args", "args_state", "args_text", "result")
_NAMES = ("tool", "call_id")
_REFUSAL = re.compile(r"(?i)\b(denied|blocked|rejected|refused|not (allowed|permitted|approved))\b")
_LONGEST_REFUSAL = 300


def read_rulings(facts: pl.DataFrame) -> tuple[pl.DataFrame, list[Edit]]:
    """The facts with each ruling applied to its call, and the refused calls that have no span."""
    is_ruling = facts["kind"] == "ruling"
    if not is_ruling.any():
        return facts, []
    is_relevant = (is_ruling | (facts["kind"] == "call")) & facts["episode"].is_in(
        facts["episode"].filter(is_ruling).implode()
    )
    rows = facts.select(*_COLUMNS, *_CONTENT, *_PLACE).filter(is_relevant)
    changes: list[Edit] = []
    refused: list[Edit] = []
    in_order = rows.sort("start_ns", pl.col("decision") != "require_approval", "span_id", "call_id", "decision")
    for episode in in_order.partition_by("episode"):
        _follow(episode.rows(named=True), changes, refused)
    return applied(facts, changes), refused


def _follow(rows: list[Row], changes: list[Edit], refused: list[Edit]) -> None:
    calls = _Calls([row for row in rows if row["kind"] == "call"])
    asked: dict[tuple[str | None, str | None], Row] = {}
    said: dict[tuple[str | None, str | None], tuple[str, Any]] = {}
    for ruling in (row for row in rows if row["kind"] == "ruling"):
        call = calls.ruled_on(ruling)
        action: Row = {name: ruling[name] or (call or ruling)[name] for name in _NAMES}
        key, word = (action["tool"], action["call_id"]), ruling["decision"]
        changes.append(Edit(ruling["row"], {"kind": None, "decision": None}))
        if action["call_id"] and said.get(key) == (word, call and call["row"]):
            continue  # sent both as a span event and as a log record
        said[key] = word, call and call["row"]
        if word == "require_approval":
            asked[key] = ruling | action
            changes += _held(ruling, call, calls)
            continue
        # Only the answer to a request for approval is known to be a person's.
        is_answer = asked.pop(key, None) is not None
        decision = "denied" if word == "deny" else "approved" if is_answer else None
        time = min(ruling["end_ns"], call["start_ns"]) if call and call["row"] != ruling["call"] else ruling["end_ns"]
        times = dict.fromkeys(("start_ns", "end_ns"), time)
        changes.append(Edit(ruling["row"], {"kind": "approval", "decision": decision, **action, **times}))
        blocked = {"outcome": "blocked", "blocked_by": "human" if is_answer else "policy"}
        if word == "deny" and call and not _has_worked(call):
            changes.append(Edit(call["row"], blocked))
        elif word == "allow" and call:  # it may have been denied at first
            changes.append(Edit(call["row"], {name: call[name] for name in blocked}))
        elif word == "deny" and not call and action["tool"]:
            args = {name: ruling[name] for name in _CONTENT[:-1]}
            refused.append(
                Edit(ruling["row"], {"kind": "call", "result_state": "omitted", **action, **args, **blocked})
            )
    for ruling in asked.values():
        if not calls.ruled_on(ruling):
            changes.append(Edit(ruling["row"], {"kind": "call", "outcome": "paused"}))


def _held(ruling: Row, call: Row | None, calls: "_Calls") -> list[Edit]:
    """A span that asks and has no result is only the pause, if the call has a later span."""
    if call is None:
        return []
    if call["result"] is None and calls.has_later_span(call):
        return [Edit(call["row"], {"outcome": "paused"})]
    return [Edit(call["row"], {"paused_ns": ruling["start_ns"]})]


def _has_worked(call: Row) -> bool:
    """A guard that only watches records a denial and lets the call run."""
    result = call["result"]
    return bool(call["outcome"] == "ok" and result and (len(result) > _LONGEST_REFUSAL or not _REFUSAL.search(result)))


class _Calls:
    def __init__(self, rows: list[Row]) -> None:
        self._by_row = {row["row"]: row for row in rows}
        self._by_id: dict[str | None, list[Row]] = {}
        for row in rows:
            self._by_id.setdefault(row["call_id"], []).append(row)

    def ruled_on(self, ruling: Row) -> Row | None:
        """The call that it was recorded under, else the first with its id that had not ended."""
        around = self._by_row.get(ruling["call"])
        if around and all(None in (ruling[name], around[name]) or ruling[name] == around[name] for name in _NAMES):
            return around
        named = self._by_id.get(ruling["call_id"], []) if ruling["call_id"] else []
        return next((call for call in named if call["end_ns"] >= ruling["start_ns"]), None)

    def has_later_span(self, call: Row) -> bool:
        return call["call_id"] is not None and self._by_id[call["call_id"]][-1] is not call
