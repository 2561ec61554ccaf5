"""Turn coding agents' records into events: one for each call, whether it came as logs, as spans or as both."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from tracepolicy.events.contents import args_columns, result_columns
from tracepolicy.events.dialects import BY_NAME
from tracepolicy.events.edits import Edit, applied
from tracepolicy.events.records import Records
from tracepolicy.events.sessions.records import ModelCall, Prompt, SessionRecord, ToolUse
from tracepolicy.model.masks import MASKS
from tracepolicy.spans.table import STATUS_ERROR
from tracepolicy.support.durations import SECOND

_SAME_MODEL_CALL_WITHIN = 60 * SECOND
_SAFE_DEPTH = 200


def join_reports(facts: pl.DataFrame, records: Records) -> tuple[pl.DataFrame, list[Edit]]:
    """The facts with one record standing for each call and model call, and the events that have no record to spare."""
    rows = (facts["kind"] == "report").arg_true()
    if rows.is_empty():
        return facts, []
    own, further = {row: {"kind": "ignored"} for row in rows}, []
    for (episode, dialect), reports in _reports(facts, records, rows).items():
        try:
            edits = list(_events(dialect, reports, episode, facts["user"]))
        except RecursionError:  # the calls still count, with that content unknown
            edits = list(_events(dialect, list(map(_without_deep_values, reports)), episode, facts["user"]))
        for edit in edits:
            if edit.values["kind"] in ("call", "model") and own[edit.row]["kind"] == "ignored":
                own[edit.row] = edit.values
            else:
                further.append(edit)
    return applied(facts, [Edit(*item) for item in own.items()]), further


def _reports(facts: pl.DataFrame, records: Records, rows: pl.Series) -> dict[tuple[str, str], list[SessionRecord]]:
    """By episode and dialect, in order."""
    own = records.rows.select("record", "name", "trace_id", "span_id", "parent_id", "start", "end", "status")
    columns = (facts.select("row", "episode", "dialect"), own, records.rows.select("attributes"))
    grouped = defaultdict(list)
    for row in pl.concat([each[rows] for each in columns], how="horizontal").iter_rows(named=True):
        attributes = {entry["key"]: entry["value"] for entry in row["attributes"] if entry["value"]}
        name = row["name"] if row["record"] == "span" else attributes.get("event.name") or row["name"]
        place = {
            column: row[column] for column in ("row", "record", "trace_id", "span_id", "parent_id", "start", "end")
        }
        report = SessionRecord(**place, name=name or "", failed=row["status"] == STATUS_ERROR, attributes=attributes)
        grouped[row["episode"], row["dialect"]].append(report)
    return {key: sorted(reports, key=_order) for key, reports in grouped.items()}


def _order(report: SessionRecord) -> tuple[Any, ...]:
    return report.end, report.count("event.sequence") or 0, report.span_id or "", sorted(report.attributes.items())


def _without_deep_values(report: SessionRecord) -> SessionRecord:
    shallow = {key: text for key, text in report.attributes.items() if text.count("[") + text.count("{") < _SAFE_DEPTH}
    return replace(report, attributes=shallow)


def _events(dialect: str, reports: list[SessionRecord], episode: str, users: pl.Series) -> Iterator[Edit]:
    read = BY_NAME[dialect].read_session
    assert read
    session = read(reports)
    for call in session.calls:
        yield from _call_and_choice(call, f"{episode}\n{call.key}", users[call.report.row])
    yield from map(_model, _each_once(session.models))
    logged = [prompt for prompt in session.prompts if prompt.report.record == "log"]
    yield from map(_message, logged or session.prompts)


def _call_and_choice(call: ToolUse, identity: str, user: str | None) -> Iterator[Edit]:
    args, choice = args_columns(call.args), call.choice
    action = {"tool": call.tool, "call_id": call.call_id, "identity": identity, **args}
    # A call's span opens before anyone is asked, but the call runs only from the answer on.
    start = max(call.start, choice.report.end) if choice and (choice.approved or call.blocked_by) else call.start
    yield Edit(
        call.report.row,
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
        times = dict.fromkeys(("start_ns", "end_ns"), choice.report.end)
        yield Edit(choice.report.row, {"kind": "approval", **action, **decision, **times})


def _each_once(models: list[ModelCall]) -> Iterator[ModelCall]:
    """No id is on both a model call's log record and its span. The token counts and the time tie them."""
    spans: dict[tuple[int | None, int | None], list[ModelCall]] = defaultdict(list)
    for model in models:
        if model.report.record == "span":
            spans[model.input_tokens, model.output_tokens].append(model)
    for log in (model for model in models if model.report.record != "span"):
        alike, time = spans[log.input_tokens, log.output_tokens], log.report.end
        after = bisect_left(alike, time, key=lambda span: span.report.end)
        near = [(abs(alike[at].report.end - time), at) for at in (after - 1, after) if 0 <= at < len(alike)]
        if near and min(near)[0] <= _SAME_MODEL_CALL_WITHIN:
            span = alike.pop(min(near)[1])
            yield replace(log, input=span.input or log.input, output=span.output or log.output)
        else:
            yield log
    yield from (span for alike in spans.values() for span in alike)


def _model(call: ModelCall) -> Edit:
    said = ("model", "input_tokens", "output_tokens", "cost", "error", "input", "output")
    values = {"kind": "model", "start_ns": call.report.began, "outcome": "failed" if call.error else "ok"}
    return Edit(call.report.row, values | {name: getattr(call, name) for name in said})


def _message(prompt: Prompt) -> Edit:
    text = None if prompt.text in MASKS else prompt.text
    return Edit(prompt.report.row, {"kind": "message", "text": text, "end_ns": prompt.report.start})
