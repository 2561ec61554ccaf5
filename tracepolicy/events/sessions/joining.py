"""This pass turns a coding agent's records into one event for each call, whether it came as logs, spans or both."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.contents import args_columns, comparable_args, result_columns
from tracepolicy.events.dialects import BY_NAME
from tracepolicy.events.edits import Edit, applied
from tracepolicy.events.records import Records
from tracepolicy.events.sessions.hooked_calls import HookedCall, completed, hooked_calls, pairs, wraps_any
from tracepolicy.events.sessions.records import ModelCall, Prompt, SessionRecord, ToolUse
from tracepolicy.model.attributes import WORKSPACE
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.masks import MASKS
from tracepolicy.scan.place_arguments import without_ignored_places
from tracepolicy.scan.workspaces import recorded_workspace
from tracepolicy.spans.table import STATUS_ERROR
from tracepolicy.support.durations import SECOND

_SAME_MODEL_CALL_WITHIN = 60 * SECOND
_SAFE_DEPTH = 200
_ACTION = ("tool", "call_id", "args", "args_state", "args_text")


def join_sessions(build: Build) -> None:
    """Let one record stand for each call and model call.

    Approvals, prompts and calls that share a record become extra events.
    """
    facts = build.facts
    rows = facts["row"].filter(facts["kind"] == "session_record")
    if rows.is_empty():
        return
    own: dict[int, dict[str, Any]] = {row: {"kind": "ignored"} for row in rows}
    hooked = hooked_calls(build, facts["episode"].gather(rows).unique())
    for (episode, dialect), records in _session_records(facts, build.records, rows).items():
        read = partial(_events, dialect, episode=episode, users=facts["user"], hooked=hooked.get(episode, []))
        try:
            edits = list(read(records))
        except RecursionError:  # the calls still count, with that content unknown
            edits = list(read(list(map(_without_deep_values, records))))
        recorded = (recorded_workspace(facts["resource"][each.row]) for each in hooked.get(episode, []))
        workspace = next(filter(None, recorded), None)
        for edit, hook_row in edits:
            if workspace and hook_row is None and edit.values["kind"] == "call":  # the agent asked no hook about it
                resource = decode_json(facts["resource"][edit.row] or "{}")
                edit.values["resource"] = canonical({WORKSPACE: workspace} | resource)
            is_free = edit.values["kind"] in ("call", "model") and own[edit.row]["kind"] == "ignored"
            if is_free:
                own[edit.row] = edit.values
            if hook_row is not None:  # that stands for the call, so that its findings keep their ids
                own[hook_row] = edit.values
                build.hooked |= {edit.row: hook_row} if is_free else {}
            elif not is_free:
                build.extra_events.append(edit)
    facts = applied(facts, [Edit(*item) for item in own.items()])
    build.facts = facts.with_columns(args_key=comparable_args())


def _session_records(
    facts: pl.DataFrame, table: Records, rows: pl.Series
) -> dict[tuple[str, str], list[SessionRecord]]:
    """Return these rows as records, grouped by episode and dialect, and in order."""
    own = table.rows.select("record", "name", "trace_id", "span_id", "parent_id", "start", "end", "status")
    columns = (facts.select("row", "episode", "dialect"), own, table.rows.select("attributes"))
    grouped = defaultdict(list)
    for row in pl.concat([each[rows] for each in columns], how="horizontal").iter_rows(named=True):
        attributes = {entry["key"]: entry["value"] for entry in row["attributes"] if entry["value"]}
        name = row["name"] if row["record"] == "span" else attributes.get("event.name") or row["name"]
        place = {column: row[column] for column in ("row", "trace_id", "span_id", "parent_id", "start", "end")}
        record = SessionRecord(
            **place, type=row["record"], name=name or "", failed=row["status"] == STATUS_ERROR, attributes=attributes
        )
        grouped[row["episode"], row["dialect"]].append(record)
    return {key: sorted(records, key=_order) for key, records in grouped.items()}


def _order(record: SessionRecord) -> tuple[Any, ...]:
    return record.end, record.count("event.sequence") or 0, record.span_id or "", sorted(record.attributes.items())


def _without_deep_values(record: SessionRecord) -> SessionRecord:
    shallow = {key: text for key, text in record.attributes.items() if text.count("[") + text.count("{") < _SAFE_DEPTH}
    return replace(record, attributes=shallow)


def _events(
    dialect: str, records: list[SessionRecord], episode: str, users: pl.Series, hooked: list[HookedCall]
) -> Iterator[tuple[Edit, int | None]]:
    """Yield each event, with the row of its hook's span if it is a call that has one."""
    read = BY_NAME[dialect].read_session
    assert read
    session = read(records)
    for call in session.calls:
        call.args = call.args._replace(value=without_ignored_places(call.tool, call.args.value))
    asked = {id(call): each for call, each in pairs(session.calls, hooked)}
    for call in (each for each in session.calls if id(each) in asked or not wraps_any(each, hooked)):
        hook = asked.get(id(call))
        made, *choices = _call_and_choice(
            call, f"{episode}\n{call.key}", (hook and hook.user) or users[call.record.row]
        )
        if hook:
            made = Edit(made.row, completed(made.values, call, hook))
            action = {name: made.values[name] for name in _ACTION}
            choices = [Edit(each.row, each.values | action) for each in choices]
        yield made, hook.row if hook else None
        yield from ((each, None) for each in choices)
    logged = [prompt for prompt in session.prompts if prompt.record.type == "log"]
    others = chain(map(_model, _each_once(session.models)), map(_message, logged or session.prompts))
    yield from ((each, None) for each in others)


def _call_and_choice(call: ToolUse, identity: str, user: str | None) -> Iterator[Edit]:
    args, choice = args_columns(call.args), call.choice
    action = {"tool": call.tool, "call_id": call.call_id, "identity": identity, **args}
    # A call's span opens before anyone is asked, but the call runs only from the answer on.
    start = max(call.start, choice.record.end) if choice and (choice.approved or call.blocked_by) else call.start
    yield Edit(
        call.record.row,
        {
            **action,
            **result_columns(call.result),
            **({"agent": call.agent} if call.agent else {}),
            "kind": "call",
            "start_ns": start,
            "end_ns": max(start, call.end),
            "outcome": "blocked" if call.blocked_by else "failed" if call.failed else "ok",
            "blocked_by": call.blocked_by,
            "error": call.error,
            "paused_ns": start if call.may_have_asked else None,
        },
    )
    if choice:
        decision = {"decision": "approved" if choice.approved else "denied", "approver": user, "method": choice.method}
        times = dict.fromkeys(("start_ns", "end_ns"), choice.record.end)
        yield Edit(choice.record.row, {"kind": "approval", **action, **decision, **times})


def _each_once(models: list[ModelCall]) -> Iterator[ModelCall]:
    """Yield each model call once, though it may have both a log record and a span.

    No id is on both, so the token counts and the time tie them.
    """
    spans: dict[tuple[int | None, int | None], list[ModelCall]] = defaultdict(list)
    for model in models:
        if model.record.type == "span":
            spans[model.input_tokens, model.output_tokens].append(model)
    for log in (model for model in models if model.record.type != "span"):
        alike, time = spans[log.input_tokens, log.output_tokens], log.record.end
        after = bisect_left(alike, time, key=lambda span: span.record.end)
        near = [(abs(alike[at].record.end - time), at) for at in (after - 1, after) if 0 <= at < len(alike)]
        if near and min(near)[0] <= _SAME_MODEL_CALL_WITHIN:
            span = alike.pop(min(near)[1])
            yield replace(log, input=span.input or log.input, output=span.output or log.output)
        else:
            yield log
    yield from (span for alike in spans.values() for span in alike)


def _model(call: ModelCall) -> Edit:
    said = ("model", "input_tokens", "output_tokens", "cost", "error", "input", "output")
    values = {"kind": "model", "start_ns": call.record.began, "outcome": "failed" if call.error else "ok"}
    return Edit(call.record.row, values | {name: getattr(call, name) for name in said})


def _message(prompt: Prompt) -> Edit:
    text = None if prompt.text in MASKS else prompt.text
    return Edit(prompt.record.row, {"kind": "message", "text": text, "end_ns": prompt.record.start})
