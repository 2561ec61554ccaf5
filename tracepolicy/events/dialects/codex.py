"""This dialect reads Codex.

Its `success` says only that the tool returned, and it logs no decision for a call that a rule forbids.
"""

import re
import shlex
from bisect import bisect_left
from collections import defaultdict

from tracepolicy.events.dialects.base import NAME, Dialect, attribute, attributes, conversation_id, given, has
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
from tracepolicy.events.sessions.responses import with_responses
from tracepolicy.events.transcripts.turns import pick, says_error
from tracepolicy.model.content import Content, parse
from tracepolicy.model.masks import MASKS
from tracepolicy.scan.patches import patched_files

_DECISION, _RESULT, _PROMPT, _STREAM, _RESPONSE = (
    f"codex.{name}" for name in ("tool_decision", "tool_result", "user_prompt", "sse_event", "agent_response")
)
_USAGE = "codex.usage.total_tokens"
_SCRIPT, _NESTED_ID, _TOP_AGENT = "exec", "exec-", "/root"
# Both match only Codex's own opening words, never what a command printed.
_EXIT_CODE = re.compile(r"(?:(?!Output:).*\n){0,3}?(?:Process exited with code|Exit code:) (-?\d{1,10})")
_REJECTED = re.compile(
    r'(?:\w+ failed(?: for `[^`]*`)?: )?(?:CreateProcess \{ message: ")?Rejected\(|(?:exec command|patch) rejected'
)


def _read_session(records: list[SessionRecord]) -> AgentSession:
    by_call: dict[str, list[SessionRecord]] = defaultdict(list)
    for record in records:
        if call_id := record.get("call_id"):
            by_call[call_id].append(record)
        elif record.name == _RESULT and record.type == "log":  # one path of failure logs no id
            by_call[str(record.end)].append(record)
    by_call = by_use_of_an_id(by_call, lambda record: record.name == _RESULT)
    models = [_model(each) for each in records if each.name == _STREAM or each.get(_USAGE)]
    return AgentSession(
        calls=_without_scripts([call for key, own in by_call.items() if (call := _call(key, own))]),
        models=with_responses(models, [each for each in records if each.name == _RESPONSE], ("model",)),
        prompts=[Prompt(each, each.get("prompt")) for each in records if each.name == _PROMPT],
    )


def _call(key: str, records: list[SessionRecord]) -> ToolUse | None:
    result = last(records, _RESULT, "log") or last(records, _RESULT)
    if not (tool := first_of(records, "tool_name") or (_RESULT if result else None)):  # with a result, something ran
        return None
    if (namespace := first_of(records, "tool_namespace") or "").startswith("mcp__") and not tool.startswith("mcp__"):
        tool = f"{namespace.rstrip('_')}__{tool}"
    own = next((each for each in records if each.type == "span"), result or records[0])
    call = ToolUse(own, key, tool, first_of(records, "call_id"), own.began, max(each.end for each in records))
    call.wraps = _NESTED_ID if tool == _SCRIPT else None
    call.has_ended = result is not None and result.type == "log"
    if result:
        _read_result(call, result)
    _read_decisions(call, [each for each in records if each.name == _DECISION])
    return call


def _read_result(call: ToolUse, record: SessionRecord) -> None:
    output = record.get("output") or ""
    is_builtin = not record.get("mcp_server") and not call.tool.startswith("mcp__")
    call.args = _args(call.tool, record.get("arguments"))
    call.agent = None if record.get("agent_name") == _TOP_AGENT else record.get("agent_name")
    if record.type == "log":
        content = parse(output)
        is_cut = record.says("output_truncated", "true")
        call.result = Content("cut", output) if is_cut else content
        call.failed = says_error(content.value)
        found = _EXIT_CODE.match(output)
        if is_builtin and (code := int(found[1]) if found else pick(pick(content.value, "metadata"), "exit_code")):
            call.failed, call.error = True, f"exit code {code}"
    if record.says("success", "false"):
        call.failed, call.error = True, call.error or output.partition("\n")[0] or None
        if is_builtin and _REJECTED.match(output):
            call.blocked_by = "policy"


def _read_decisions(call: ToolUse, decisions: list[SessionRecord]) -> None:
    """Apply a call's last decision. A command that fails in the sandbox is decided on again, to run outside it."""
    if not decisions:
        return
    final = decisions[-1]
    word = (final.get("decision") or "").lower()
    if final.says("source", "user"):
        if re.search("^approved|^abort|den(y|ied)", word):
            call.choice = Choice(final, _allows(final), word)
        else:  # a word that is missing or new to us is no approval
            call.may_have_asked = _allows(final)
    if not _allows(final):
        has_run = any(map(_allows, decisions))
        call.failed, call.blocked_by = True, None if has_run else "human" if call.choice else "policy"


def _allows(decision: SessionRecord) -> bool:
    return not re.search("(?i)^abort|^timed|den(y|ied)", decision.get("decision") or "")


def _args(tool: str, text: str | None) -> Content:
    """Return a call's arguments.

    A patch or a script becomes the argument `input`, and a list of words a command line.
    """
    content = parse(text)
    args = content.value
    if text and text not in MASKS and not text.startswith("{"):
        args = {"input": text}
    if not isinstance(args, dict):
        return content
    if tool == "apply_patch" and isinstance(args.get("input"), str):
        args = args | {"paths": patched_files(args["input"])}
    if isinstance(args.get("command"), list) and not tool.startswith("mcp__"):
        args = args | {"command": shlex.join(map(str, args["command"]))}
    return Content("known", args)


def _without_scripts(calls: list[ToolUse]) -> list[ToolUse]:
    """Drop the script that wraps each action in code mode. A script that called no tool stays."""
    nested = sorted(call.start for call in calls if call.key.startswith(_NESTED_ID))

    def is_wrapper(call: ToolUse) -> bool:
        at = bisect_left(nested, call.start)
        return call.tool == _SCRIPT and at < len(nested) and nested[at] <= call.end

    return [call for call in calls if not is_wrapper(call)]


def _model(record: SessionRecord) -> ModelCall:
    tokens = (record.count(f"{side}_token_count", f"gen_ai.usage.{side}_tokens") for side in ("input", "output"))
    return ModelCall(record, record.get("model"), next(tokens), next(tokens))


_event = attribute("event.name")

CODEX = Dialect(
    name="Codex",
    marker=_event.str.starts_with("codex.")
    | has("codex.tool.phase", _USAGE)
    | (has("session.id") & NAME.str.starts_with("code_mode.")),
    base=GENAI,
    capture="export logs, and set `log_user_prompt = true` under `[otel]`",
    transcripts="Codex logs only each turn's final answer, under `log_agent_responses` in `[otel]`; "
    "disable rules that need a model's input, its proposed calls or all of its output",
    read_session=_read_session,
    fields={
        "kind": (
            given(_event.is_in([_DECISION, _RESULT, _PROMPT, _RESPONSE]), "session_record"),
            given((_event == _STREAM) & has("input_token_count"), "session_record"),
            given((attribute("codex.tool.phase") == "dispatch") | has(_USAGE), "session_record"),
        ),
        # The `session.id` of its script runner is not the conversation.
        "conversation": (*conversation_id("codex"), given(has("session.id"), "")),
        "user": attributes("user.account_id", "user.email"),
    },
)
