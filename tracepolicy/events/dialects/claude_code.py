"""Claude Code. Its tool span looks the same whether the call worked, failed or was refused."""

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
    first_of,
    last,
)
from tracepolicy.model.content import Content, parse
from tracepolicy.model.masks import MASK

_TOOL, _WAIT, _RUN = "claude_code.tool", "claude_code.tool.blocked_on_user", "claude_code.tool.execution"
_DECISION, _RESULT, _OUTPUT = "tool_decision", "tool_result", "tool.output"
_MODELS = ("claude_code.llm_request", "api_request", "api_error")
_PROMPTS = ("claude_code.interaction", "user_prompt")
_NAMES = (_TOOL, _WAIT, _RUN, _DECISION, _RESULT, _OUTPUT, *_MODELS, *_PROMPTS)
# How `tool_input` shortens long strings, long lists and deep values.
_SHORTENED = re.compile(r"…\[[^\]]{1,24}\]$|^<nested>$")
_SHELL_OPTIONS = ("timeout", "description", "dangerouslyDisableSandbox")
# What a tool was also given, where only its file is on record.
_BESIDE_THE_PATH = {"Write": ("content",), "Edit": ("old_string", "new_string"), "Read": ()}


def _read_session(reports: list[SessionRecord]) -> AgentSession:
    return AgentSession(
        calls=[call for key, own in _by_call(reports).items() if (call := _call(key, own))],
        models=[_model(each) for each in reports if each.name in _MODELS],
        prompts=[Prompt(each, each.get("prompt", "user_prompt")) for each in reports if each.name in _PROMPTS],
    )


def _by_call(reports: list[SessionRecord]) -> dict[str, list[SessionRecord]]:
    calls: dict[str, list[SessionRecord]] = defaultdict(list)
    ids = {_tool_span(each): found for each in reports if _tool_span(each) and (found := each.get("tool_use_id"))}
    unnamed = [each for each in reports if each.name in (_DECISION, _RESULT) and not each.get("tool_use_id")]
    for report in reports:
        span = _tool_span(report)
        if span and not unnamed:  # else nothing ties spans to logs, and the logs say more
            calls[ids.get(span, span)].append(report)
        elif report.name in (_DECISION, _RESULT) and (call_id := report.get("tool_use_id")):
            calls[call_id].append(report)
    return calls | _in_turn(unnamed)


def _tool_span(report: SessionRecord) -> str | None:
    return (
        report.parent_id
        if report.name in (_WAIT, _RUN)
        else report.span_id
        if report.name in (_TOOL, _OUTPUT)
        else None
    )


def _in_turn(reports: list[SessionRecord]) -> dict[str, list[SessionRecord]]:
    """Older versions log no call id, so a result follows the earliest open decision on its tool."""
    calls: dict[str, list[SessionRecord]] = {}
    waiting: dict[tuple[str | None, bool], list[str]] = defaultdict(list)
    for report in reports:
        queue = waiting[report.get("tool_name"), _is_refusal(report)]
        key = queue.pop(0) if report.name == _RESULT and queue else f"{report.end} {report.get('event.sequence')}"
        key += "'" * (report.name == _DECISION and key in calls)
        calls.setdefault(key, []).append(report)
        if report.name == _DECISION:
            queue.append(key)
    return calls


def _is_refusal(report: SessionRecord) -> bool:
    return report.get("decision", "decision_type") == "reject"


def _call(key: str, reports: list[SessionRecord]) -> ToolUse | None:
    span, result, output = last(reports, _TOOL), last(reports, _RESULT), last(reports, _OUTPUT)
    decision = last(reports, _DECISION) or last(reports, _WAIT) or result
    parameters = _object(first_of(reports, "tool_parameters"))
    own = span or result or reports[0]
    # A call that names no tool still ran. Only the inner spans of a call whose own has not come are no call yet.
    if not (tool := _tool(reports, parameters) or (own.name if span or result else None)):
        return None
    call = ToolUse(own, key, tool, first_of(reports, "tool_use_id"), own.began, max(each.end for each in reports))
    call.args = _args(tool, reports, parameters)
    call.failed = any(each.failed or each.says("success", "false") for each in reports)
    call.error = first_of(reports, "error", "error_type")
    if output and (text := output.get("output", "content", "diff")):
        call.result = Content("cut" if "[TRUNCATED" in text[-100:] else "known", text)
    if decision and decision.get("decision", "decision_type") in ("accept", "reject"):
        source = decision.get("source", "decision_source") or ""
        if source.startswith("user"):
            call.choice = Choice(decision, not _is_refusal(decision), source)
        if _is_refusal(decision):
            call.blocked_by = "human" if call.choice else "policy"
    return call


def _tool(reports: list[SessionRecord], parameters: dict[str, Any]) -> str | None:
    """Logs call a user's MCP tools all `mcp_tool`."""
    names = [name for each in reports if (name := each.get("tool_name", "gen_ai.tool.name"))]
    if "mcp_server_name" in parameters and "mcp_tool_name" in parameters:
        names.append(f"mcp__{parameters['mcp_server_name']}__{parameters['mcp_tool_name']}")
    return min(names, key="mcp_tool".__eq__, default=None)


def _args(tool: str, reports: list[SessionRecord], parameters: dict[str, Any]) -> Content:
    """Only the result's log has them all. The other records name a command or a file."""
    command = parameters.get("full_command") or first_of(reports, "full_command")
    whole = parse(first_of(reports, "tool_input"))
    if whole.state == "known" and isinstance(whole.value, dict):
        args = _unshortened(whole.value)
        if isinstance(args, dict):
            return Content("known", args | ({"command": command} if command and "command" in args else {}))
        whole = Content("masked")
    if command:
        options = {name: parameters[name] for name in _SHELL_OPTIONS if name in parameters}
        return Content("known", {"command": command, **options})
    if tool in _BESIDE_THE_PATH and (path := first_of(reports, "file_path")):
        return Content("known", {"file_path": path, **dict.fromkeys(_BESIDE_THE_PATH[tool], MASK)})
    return whole


def _unshortened(value: Any) -> Any:
    """What was shortened is masked, since a rule must not judge a part as if it were the whole."""
    if isinstance(value, dict):
        return MASK if "…" in value else {key: _unshortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_unshortened, value))
    return MASK if isinstance(value, str) and _SHORTENED.search(value) else value


def _object(text: str | None) -> dict[str, Any]:
    value = parse(text).value
    return value if isinstance(value, dict) else {}


def _model(report: SessionRecord) -> ModelCall:
    # Its own count leaves out what was read from the cache or written to it. The conventions' includes both.
    fresh = report.count("input_tokens")
    cached = sum(report.count(f"cache_{kind}_tokens") or 0 for kind in ("read", "creation"))
    failed = report.failed or report.name == "api_error" or report.says("success", "false")
    return ModelCall(
        report,
        report.get("model", "gen_ai.request.model"),
        None if fresh is None else fresh + cached,
        report.count("output_tokens"),
        report.amount("cost_usd"),
        error=(report.get("error") or "the request failed") if failed else None,
    )


CLAUDE_CODE = Dialect(
    name="Claude Code",
    marker=SCOPE.str.starts_with("com.anthropic.claude_code")
    | attribute("span.type").is_in(["tool", "tool.blocked_on_user", "tool.execution", "llm_request", "interaction"])
    & NAME.str.starts_with("claude_code."),
    base=GENAI,
    capture="export logs, and set OTEL_LOG_TOOL_DETAILS=1 and OTEL_LOG_USER_PROMPTS=1; "
    "results need traces too, with OTEL_LOG_TOOL_CONTENT=1; "
    "a model's input and output are not read, so disable rules that need those",
    read_session=_read_session,
    fields={
        "kind": (given(NAME.is_in(_NAMES), "report"), given(attribute("event.name").is_in(_NAMES), "report")),
        "user": attributes("user.id", "user.email"),
    },
)
