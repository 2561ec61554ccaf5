"""This module pairs a coding agent's own record of a call with the span that its hook, or a sidecar, wrote of it.

The hook's span says what was asked and judged. The agent's records say how it ended.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.contents import args_columns
from tracepolicy.events.served_calls import serves_a_call
from tracepolicy.events.sessions.records import ToolUse
from tracepolicy.model.attributes import SCOPE
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.masks import MASKS
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.support.durations import SECOND

_CLOCKS_DIFFER_BY = 5 * SECOND
_MOST_TO_COMPARE = 100  # of the hook's spans, with each of the agent's calls
_FOLDERS = {"cwd", "workdir"}  # a hook may give one in full where the agent does not
# With these, a logged call would never be a repeat of one that a hook asks about.
_INCIDENTAL = {*_FOLDERS, "yield_time_ms", "max_output_tokens"}
_ADDED_BY_HOOKS = {"cwd", "absolute_paths"}


class HookedCall(NamedTuple):
    """A call's span that the agent did not write."""

    row: int
    tool: str
    call_id: str | None
    args: str | None
    start_ns: int
    end_ns: int
    outcome: str
    blocked_by: str | None
    user: str | None
    agent: str | None
    is_approved: bool  # a decision names these very arguments
    is_ours: bool
    is_being_decided: bool


def hooked_calls(build: Build, episodes: pl.Series) -> dict[str, list[HookedCall]]:
    """Return the calls that a hook or a sidecar recorded in each of these episodes, in order."""
    facts, by_episode = build.facts, defaultdict(list)
    if (is_call := (facts["kind"] == "call").fill_null(False)).any():
        is_ours = build.records.rows["instrumentation"].str.starts_with(SCOPE).fill_null(False)
        action = pl.concat_str("episode", "tool", "args", separator="\n")
        decided = facts["kind", "episode", "tool", "args"].filter(kind="approval").select(action).to_series()
        calls = facts.with_columns(
            is_ours=is_ours | (pl.col("outcome") == UNKNOWN),
            is_being_decided=pl.col("row").is_in(build.deciding_rows),
        ).filter(is_call, ~serves_a_call(build.records), pl.col("episode").is_in(episodes.implode()))
        calls = calls.with_columns(is_approved=action.is_in(decided.implode()))
        for episode, *values in calls.sort("start_ns", "span_id")["episode", *HookedCall._fields].iter_rows():
            by_episode[episode].append(HookedCall._make(values))
    return by_episode


def pairs(calls: list[ToolUse], hooked: list[HookedCall]) -> Iterator[tuple[ToolUse, HookedCall]]:
    """Pair the two one to one: by call id, or where the hook was given none, by tool, arguments and time."""
    free: dict[tuple[str | None, ...], list[HookedCall]] = defaultdict(list)
    for each in hooked:
        if each.call_id or each.is_ours:
            free[_key(each)].append(each)
    left = sorted(calls, key=lambda call: call.end) if free else []
    for find in (_asked_before, _asked_by_another_clock, _asked_with_other_arguments):
        unpaired = []
        for call in left:
            found = list(find(call, free))
            if found:
                best = min(found, key=lambda each: _distance(call, each))
                free[_key(best)].remove(best)
                yield call, best
            else:
                unpaired.append(call)
        left = unpaired


_Free = Mapping[tuple[str | None, ...], list[HookedCall]]


def _key(hooked: HookedCall) -> tuple[str | None, ...]:
    return (hooked.call_id,) if hooked.call_id else (hooked.tool, _as_the_model_gave(hooked.args))


def _as_the_model_gave(args: str | None) -> str | None:
    if args is None or not any(f'"{name}"' in args for name in _ADDED_BY_HOOKS):
        return args
    given = decode_json(args)
    if not isinstance(given, dict):
        return args
    return canonical({name: given[name] for name in given if name not in _ADDED_BY_HOOKS})


def _candidates(call: ToolUse, free: _Free, until: float) -> Iterator[HookedCall]:
    for key in ((call.call_id,), (call.tool, _as_the_model_gave(args_columns(call.args)["args"]))):
        for each in _latest(free.get(key, []), until):
            # With no id, nothing says that a call which ran is the one that was denied.
            if (each.is_ours or each.tool == call.tool) and (each.call_id or call.blocked_by or not each.blocked_by):
                yield each


def _latest(hooked: list[HookedCall], until: float) -> list[HookedCall]:
    end = bisect_right(hooked, until, key=lambda each: each.start_ns)
    return hooked[max(end - _MOST_TO_COMPARE, 0) : end]


def _asked_before(call: ToolUse, free: _Free) -> Iterator[HookedCall]:
    return (each for each in _candidates(call, free, call.end) if not (each.is_being_decided and call.has_ended))


def _asked_by_another_clock(call: ToolUse, free: _Free) -> Iterator[HookedCall]:
    for each in _candidates(call, free, float("inf")):
        is_near = each.call_id or each.start_ns <= call.end + _CLOCKS_DIFFER_BY
        if is_near and not each.is_being_decided and each.tool == call.tool and not _was_changed(call, each):
            yield each


def _asked_with_other_arguments(call: ToolUse, free: _Free) -> Iterator[HookedCall]:
    """Yield what a call with no id may be, if its own arguments were not captured or a person edited them."""
    if call.args.state != "known" or (call.choice and call.choice.method == "modify"):
        for each in (each for key, own in free.items() if key[:-1] == (call.tool,) for each in _latest(own, call.end)):
            if not each.is_being_decided and (call.blocked_by or not each.blocked_by):
                yield each


def _distance(call: ToolUse, hooked: HookedCall) -> tuple[bool, bool, bool, int]:
    is_blocked_alone = bool(hooked.blocked_by) and not call.blocked_by
    return hooked.tool != call.tool, _was_changed(call, hooked), is_blocked_alone, abs(call.start - hooked.start_ns)


def _was_changed(call: ToolUse, hooked: HookedCall) -> bool:
    """Tell whether the agent has another value for an argument. Either may have arguments that the other lacks."""
    if call.args.state != "known" or not isinstance(call.args.value, dict) or hooked.args is None:
        return False
    asked, ran = decode_json(hooked.args), decode_json(args_columns(call.args)["args"] or "{}")
    return any(_differs(asked[name], ran[name]) for name in asked.keys() & ran.keys() - _FOLDERS)


def _differs(asked: Any, ran: Any) -> bool:
    if any(isinstance(each, str) and each in MASKS for each in (asked, ran)):
        return False
    if isinstance(asked, dict) and isinstance(ran, dict):
        return any(_differs(asked[name], ran[name]) for name in asked.keys() & ran.keys())
    if isinstance(asked, list) and isinstance(ran, list):
        return any(map(_differs, asked, ran))
    return bool(asked != ran)


def _whole_args(call: ToolUse, hooked: HookedCall) -> str | None:
    """Return the hook's arguments, with those that only the agent logs, such as a request to leave the sandbox.

    An approval would no longer fit if any were added.
    """
    ran = call.args.value if call.args.state == "known" and call.tool == hooked.tool else None
    if hooked.is_approved or hooked.args is None or not isinstance(ran, dict):
        return hooked.args
    unseen = {name: value for name, value in ran.items() if name not in _INCIDENTAL}
    asked = decode_json(hooked.args)
    folders = {name: ran[name] for name in _FOLDERS & asked.keys() & ran.keys() if str(ran[name]).startswith("/")}
    return canonical(unseen | asked | folders)


def wraps_any(call: ToolUse, hooked: list[HookedCall]) -> bool:
    """Tell whether a call is only the script around one that the hook saw. The agent logs none that was denied."""
    during = (each for each in _latest(hooked, call.end) if each.start_ns >= call.start) if call.wraps else ()
    return any((each.call_id or "").startswith(call.wraps or "") for each in during)


def completed(values: dict[str, Any], call: ToolUse, hooked: HookedCall) -> dict[str, Any]:
    """Return the columns of the one call that a pair makes. `values` are those of the agent's own record.

    The hook's tool name and arguments stand, unless the agent logged another value for an argument.
    """
    joined = {name: value for name, value in values.items() if name != "identity"}
    joined["start_ns"] = start = max(values["start_ns"], hooked.start_ns)
    joined["end_ns"] = max(values["end_ns"], hooked.end_ns, start)
    joined |= {"agent": hooked.agent} if hooked.agent else {}
    joined["call_id"] = hooked.call_id or call.call_id
    if hooked.args is not None and not _was_changed(call, hooked):
        joined |= {"tool": hooked.tool, "args": _whole_args(call, hooked), "args_state": "known", "args_text": None}
    if hooked.blocked_by and (call.blocked_by or not call.has_ended):
        joined |= {"outcome": "blocked", "blocked_by": hooked.blocked_by, "start_ns": hooked.start_ns}
    elif not call.blocked_by and (not call.has_ended or hooked.outcome == "failed"):
        joined["outcome"] = hooked.outcome
    if values["result_state"] == "omitted":
        joined = {name: value for name, value in joined.items() if not name.startswith("result")}
    return joined
