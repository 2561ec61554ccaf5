"""This dialect reads Gemini CLI.

It logs a failed command as a success, makes no span for a refused call, and says `accept` for a rule's decision too.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tracepolicy.events.dialects.base import IS_SPAN, SCOPE, Dialect, attribute, attributes, given
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.sessions.records import AgentSession, Choice, ModelCall, Prompt, SessionRecord, ToolUse
from tracepolicy.events.transcripts.turns import as_arguments, pick, text_or_none
from tracepolicy.model.content import Content, parse
from tracepolicy.support.durations import SECOND

_CALL, _PROMPT, _REQUEST, _RESPONSE, _ERROR = (
    f"gemini_cli.{name}" for name in ("tool_call", "user_prompt", "api_request", "api_response", "api_error")
)
_CALL_SPAN, _BATCH_SPAN, _MODEL_SPAN = "tool_call", "schedule_tool_calls", "llm_call"
_OPERATION, _INPUT, _OUTPUT = "gen_ai.operation.name", "gen_ai.input.messages", "gen_ai.output.messages"
_MOST_TO_COMPARE = 100  # calls of one tool in one batch, with each log record
_NEARBY = 5 * SECOND


def _read_session(records: list[SessionRecord]) -> AgentSession:
    calls = _with_logs(_from_spans(records), [each for each in records if each.name == _CALL])
    # Its log has no call id, so a call is known by its batch and its turn there.
    turns: Counter[str] = Counter()
    for call in sorted(calls, key=lambda call: call.end):
        turns[name := f"{call.key} {call.tool}"] += 1
        call.key = f"{name} {turns[name]}"
    prompts = [Prompt(each, each.get("prompt")) for each in records if each.name == _PROMPT]
    return AgentSession(calls, list(_models(records)), prompts)


def _from_spans(records: list[SessionRecord]) -> list[ToolUse]:
    """Return the calls that spans tell of. The key of each is the id of its batch's span."""
    calls = [
        _from_entry(each, each.parent_id, parse(each.get(_OUTPUT)).value, parse(each.get(_INPUT)).value)
        for each in records
        if each.get(_OPERATION) == _CALL_SPAN
    ]
    with_span = {call.call_id for call in calls}
    for batch in (each for each in records if each.get(_OPERATION) == _BATCH_SPAN):
        entries = parse(batch.get(_OUTPUT)).value
        for entry in entries if isinstance(entries, list) else ():
            if (request := pick(entry, "request")) and text_or_none(pick(request, "callId")) not in with_span:
                calls.append(_from_entry(batch, batch.span_id, entry, request))
    return calls


def _from_entry(span: SessionRecord, batch: str | None, entry: Any, request: Any) -> ToolUse:
    tool = span.get("gen_ai.tool.name") or text_or_none(pick(request, "name")) or span.name
    call_id = span.get("gen_ai.tool.call_id") or text_or_none(pick(request, "callId"))
    call = ToolUse(span, batch or span.span_id or "", tool, call_id, span.start, span.end)
    response, outcome = pick(entry, "response"), str(pick(entry, "outcome"))
    call.args = as_arguments(pick(request, "args"))
    match pick(response, "responseParts"):
        case [{"functionResponse": {"response": answer}}, *_]:
            call.result, call.error = Content("known", answer), text_or_none(pick(answer, "error"))
    call.failed = pick(entry, "status") in ("error", "cancelled") or (span.failed and span.name == _CALL_SPAN)
    _read_exit(call, pick(response, "data"))
    call.may_have_asked = outcome.startswith("proceed") and pick(entry, "approvalMode") != "yolo"
    if pick(response, "errorType") == "policy_violation":
        call.blocked_by = "policy"
    elif outcome == "cancel":
        call.blocked_by, call.choice = "human", Choice(span, approved=False)
    return call


def _read_exit(call: ToolUse, data: Any) -> None:
    if (code := pick(data, "exitCode")) or pick(data, "isError") is True:
        call.failed, call.error = True, call.error or (f"exit code {code}" if code else None)


def _with_logs(spanned: list[ToolUse], logs: list[SessionRecord]) -> list[ToolUse]:
    """Join each log record to its call.

    It is written under the call's batch; without a span id, only its time places it.
    """
    unmatched: dict[tuple[str, str | int | None], OrderedDict[int, ToolUse]] = defaultdict(OrderedDict)
    for call in spanned:
        for place in _places(call):
            unmatched[call.tool, place][id(call)] = call
    calls = list(spanned)
    for log in logs:
        tool, args = log.get("function_name") or log.name, as_arguments(log.get("function_args"))
        places = [log.span_id] if log.span_id else [log.end // _NEARBY + step for step in (0, -1, 1)]
        near = (call for place in places for call in islice(unmatched[tool, place].values(), _MOST_TO_COMPARE))
        fitting = [call for call in near if _may_be_same(call, log, args)]
        if fitting:
            call = min(fitting, key=lambda call: (call.args != args, _is_refusal(log) != bool(call.blocked_by)))
            for place in _places(call):
                del unmatched[call.tool, place][id(call)]
        else:
            calls.append(call := ToolUse(log, log.span_id or str(log.end), tool, None, log.began, log.end))
        call.args = call.args if call.args.state == "known" or args.state == "omitted" else args
        _read_log(call, log)
    return calls


def _places(call: ToolUse) -> set[str | int | None]:
    return {call.key, call.record.span_id, call.end // _NEARBY}


def _may_be_same(call: ToolUse, log: SessionRecord, args: Content) -> bool:
    if "known" == call.args.state == args.state and call.args != args and not log.says("decision", "modify"):
        return False
    # Only a call that ran has a span of its own.
    return not (_is_refusal(log) and call.record.get(_OPERATION) == _CALL_SPAN)


def _is_refusal(log: SessionRecord) -> bool:
    return log.says("decision", "reject") or log.says("error_type", "policy_violation")


def _read_log(call: ToolUse, log: SessionRecord) -> None:
    call.failed |= log.says("success", "false")
    call.error = log.get("error", "error_type") or call.error
    _read_exit(call, parse(log.get("metadata")).value)
    has_person = not log.says("interactive", "false")
    is_allowed = log.says("decision", "accept", "auto_accept")
    call.may_have_asked = is_allowed and has_person and not log.says("active_approval_mode", "yolo")
    call.choice = Choice(log, approved=False) if log.says("decision", "reject") and has_person else None
    if _is_refusal(log):
        call.blocked_by = "human" if call.choice else "policy"
    elif log.says("decision", "modify"):  # only a person edits a call, and it then runs as edited
        call.choice = Choice(log, approved=True, method="modify")


def _models(records: list[SessionRecord]) -> Iterator[ModelCall]:
    requests: dict[str | None, str | None] = {}
    for record in records:
        model = record.get("model", "gen_ai.request.model")
        if record.name == _REQUEST:
            requests[model] = record.get("request_text")
        elif record.name in (_RESPONSE, _ERROR) or record.get(_OPERATION) == _MODEL_SPAN:
            tokens = [
                record.count(f"{side}_token_count", f"gen_ai.usage.{side}_tokens") for side in ("input", "output")
            ]
            failed = record.failed or record.name == _ERROR
            yield ModelCall(
                record,
                model,
                tokens[0],
                tokens[1],
                error=(record.get("error", "error.message") or "the request failed") if failed else None,
                input=record.get(_INPUT) if record.type == "span" else requests.pop(model, None),
                output=record.get(_OUTPUT, "response_text"),
            )


_event = attribute("event.name")

GEMINI_CLI = Dialect(
    name="Gemini CLI",
    marker=(SCOPE == "gemini-cli")
    | _event.str.starts_with("gemini_cli.")
    | (attribute("gen_ai.agent.name") == "gemini-cli"),
    base=GENAI,
    capture="set `telemetry.logPrompts` to true; results need `telemetry.traces` too",
    read_session=_read_session,
    fields={
        "kind": (
            given(_event.is_in([_CALL, _PROMPT, _REQUEST, _RESPONSE, _ERROR]), "session_record"),
            given(IS_SPAN & attribute(_OPERATION).is_in([_CALL_SPAN, _BATCH_SPAN, _MODEL_SPAN]), "session_record"),
        ),
        "user": attributes("user.id", "user.email"),
    },
)
