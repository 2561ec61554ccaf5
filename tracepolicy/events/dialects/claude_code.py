"""This dialect reads Claude Code, whose tool span looks the same whether the call worked, failed or was refused."""

import re
from collections import defaultdict
from typing import Any

from tracepolicy.events.dialects.base import NAME, SCOPE, Dialect, attribute, attributes, given
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.sessions.records import (
    AgentSession,
    Choice,
    ModelCall,
    Prompt,
    SessionRecord,
    ToolUse,
    by_use_of_an_id,
    first_of,
    last,
)
from tracepolicy.events.sessions.responses import text_only_output, with_responses
from tracepolicy.model.content import Content, parse
from tracepolicy.model.masks import MASK

_TOOL, _WAIT, _RUN = "claude_code.tool", "claude_code.tool.blocked_on_user", "claude_code.tool.execution"
_DECISION, _RESULT, _OUTPUT = "tool_decision", "tool_result", "tool.output"
_MODELS = ("claude_code.llm_request", "api_request", "api_error")
_PROMPTS = ("claude_code.interaction", "user_prompt")
_RESPONSE = "assistant_response"
_NAMES = (_TOOL, _WAIT, _RUN, _DECISION, _RESULT, _OUTPUT, _RESPONSE, *_MODELS, *_PROMPTS)
# How `tool_input` shortens long strings, long lists and deep values.
_SHORTENED = re.compile(r"…\[[^\]]{1,24}\]$|^<nested>$")
_SHELL_OPTIONS = ("timeout", "description", "dangerouslyDisableSandbox")
# What a tool was also given, where only its file is on record.
_BESIDE_THE_PATH = {"Write": ("content",), "Edit": ("old_string", "new_string"), "Read": ()}


def _read_session(records: list[SessionRecord]) -> AgentSession:
    return AgentSession(
        calls=[call for key, own in _by_call(records).items() if (call := _call(key, own))],
        models=_models(records),
        prompts=[Prompt(each, each.get("prompt", "user_prompt")) for each in records if each.name in _PROMPTS],
    )


def _by_call(records: list[SessionRecord]) -> dict[str, list[SessionRecord]]:
    calls: dict[str, list[SessionRecord]] = defaultdict(list)
    ids = {_tool_span(each): found for each in records if _tool_span(each) and (found := each.get("tool_use_id"))}
    unnamed = [each for each in records if each.name in (_DECISION, _RESULT) and not each.get("tool_use_id")]
    for record in records:
        span = _tool_span(record)
        if span and not unnamed:  # else nothing ties spans to logs, and the logs say more
            calls[ids.get(span, span)].append(record)
        elif record.name in (_DECISION, _RESULT) and (call_id := record.get("tool_use_id")):
            calls[call_id].append(record)
    return by_use_of_an_id(calls, _ends_a_call) | _in_turn(unnamed)


def _ends_a_call(record: SessionRecord) -> bool:
    return (record.name == _RESULT and not _is_refusal(record)) or (record.name == _DECISION and _is_refusal(record))


def _tool_span(record: SessionRecord) -> str | None:
    """Return the id of the tool's span that a record is or belongs to, if it has one."""
    if record.name in (_WAIT, _RUN):
        return record.parent_id
    return record.span_id if record.name in (_TOOL, _OUTPUT) else None


def _in_turn(records: list[SessionRecord]) -> dict[str, list[SessionRecord]]:
    """Group older versions' logs, which have no call id. A result follows the earliest open decision on its tool."""
    calls: dict[str, list[SessionRecord]] = {}
    waiting: dict[tuple[str | None, bool], list[str]] = defaultdict(list)
    for record in records:
        queue = waiting[record.get("tool_name"), _is_refusal(record)]
        key = queue.pop(0) if record.name == _RESULT and queue else f"{record.end} {record.get('event.sequence')}"
        key += "'" * (record.name == _DECISION and key in calls)
        calls.setdefault(key, []).append(record)
        if record.name == _DECISION:
            queue.append(key)
    return calls


def _is_refusal(record: SessionRecord) -> bool:
    return record.get("decision", "decision_type") == "reject"


def _call(key: str, records: list[SessionRecord]) -> ToolUse | None:
    span, result, output = last(records, _TOOL), last(records, _RESULT), last(records, _OUTPUT)
    decision = last(records, _DECISION) or last(records, _WAIT) or result
    parameters = _object(first_of(records, "tool_parameters"))
    own = span or result or records[0]
    # A call that names no tool still ran. Only the inner spans of a call whose own has not come are no call yet.
    if not (tool := _tool(records, parameters) or (own.name if span or result else None)):
        return None
    call = ToolUse(own, key, tool, first_of(records, "tool_use_id"), own.began, max(each.end for each in records))
    call.args = _args(tool, records, parameters)
    call.failed = any(each.failed or each.says("success", "false") for each in records)
    call.error = first_of(records, "error", "error_type")
    call.has_ended = bool(result or last(records, _RUN))
    if output and (text := output.get("output", "content", "diff")):
        call.result = Content("cut" if "[TRUNCATED" in text[-100:] else "known", text)
    if decision and decision.get("decision", "decision_type") in ("accept", "reject"):
        source = decision.get("source", "decision_source") or ""
        if source.startswith("user"):
            call.choice = Choice(decision, not _is_refusal(decision), source)
        if _is_refusal(decision):
            call.blocked_by = "human" if call.choice else "policy"
    return call


def _tool(records: list[SessionRecord], parameters: dict[str, Any]) -> str | None:
    """Return the tool's real name, which logs hide behind `mcp_tool` for a user's MCP tools."""
    names = [name for each in records if (name := each.get("tool_name", "gen_ai.tool.name"))]
    if "mcp_server_name" in parameters and "mcp_tool_name" in parameters:
        names.append(f"mcp__{parameters['mcp_server_name']}__{parameters['mcp_tool_name']}")
    return min(names, key="mcp_tool".__eq__, default=None)


def _args(tool: str, records: list[SessionRecord], parameters: dict[str, Any]) -> Content:
    """Return a call's arguments. Only the result's log has them all, and the other records name a command or a file."""
    command = parameters.get("full_command") or first_of(records, "full_command")
    whole = parse(first_of(records, "tool_input"))
    if whole.state == "known" and isinstance(whole.value, dict):
        args = _with_cuts_masked(whole.value)
        if isinstance(args, dict):
            return Content("known", args | ({"command": command} if command and "command" in args else {}))
        whole = Content("masked")
    if command:
        options = {name: parameters[name] for name in _SHELL_OPTIONS if name in parameters}
        return Content("known", {"command": command, **options})
    if tool in _BESIDE_THE_PATH and (path := first_of(records, "file_path")):
        return Content("known", {"file_path": path, **dict.fromkeys(_BESIDE_THE_PATH[tool], MASK)})
    return whole


def _with_cuts_masked(value: Any) -> Any:
    """Mask what was shortened, since a rule must not judge a part as if it were the whole."""
    if isinstance(value, dict):
        return MASK if "…" in value else {key: _with_cuts_masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_cuts_masked, value))
    return MASK if isinstance(value, str) and _SHORTENED.search(value) else value


def _object(text: str | None) -> dict[str, Any]:
    value = parse(text).value
    return value if isinstance(value, dict) else {}


def _models(records: list[SessionRecord]) -> list[ModelCall]:
    responses = [each for each in records if each.name == _RESPONSE]
    models = [_model(each) for each in records if each.name in _MODELS]
    models = with_responses(models, responses, ("request_id", "query_source", "model"))
    # It logs a response only where there is text. A later response shows that none is still on its way.
    for model in models if responses else ():
        if model.record.type == "log" and not model.error and model.record.end < responses[-1].end:
            model.output = model.output or text_only_output([])
    return models


def _model(record: SessionRecord) -> ModelCall:
    # Its own count leaves out what was read from the cache or written to it. The conventions' includes both.
    fresh = record.count("input_tokens")
    cached = sum(record.count(f"cache_{kind}_tokens") or 0 for kind in ("read", "creation"))
    failed = record.failed or record.name == "api_error" or record.says("success", "false")
    return ModelCall(
        record,
        record.get("model", "gen_ai.request.model"),
        None if fresh is None else fresh + cached,
        record.count("output_tokens"),
        record.amount("cost_usd"),
        error=(record.get("error") or "the request failed") if failed else None,
    )


CLAUDE_CODE = Dialect(
    name="Claude Code",
    marker=SCOPE.str.starts_with("com.anthropic.claude_code")
    | attribute("span.type").is_in(["tool", "tool.blocked_on_user", "tool.execution", "llm_request", "interaction"])
    & NAME.str.starts_with("claude_code."),
    base=GENAI,
    capture="export logs, and set OTEL_LOG_TOOL_DETAILS=1 and OTEL_LOG_USER_PROMPTS=1; "
    "results need traces too, with OTEL_LOG_TOOL_CONTENT=1",
    transcripts="Claude Code logs a model's text under OTEL_LOG_ASSISTANT_RESPONSES, which follows "
    "OTEL_LOG_USER_PROMPTS; a model's input and proposed calls are not read, so disable rules that need those",
    read_session=_read_session,
    fields={
        "kind": (
            given(NAME.is_in(_NAMES), "session_record"),
            given(attribute("event.name").is_in(_NAMES), "session_record"),
        ),
        "user": attributes("user.id", "user.email"),
    },
)
