"""This module makes the spans that the inbox records. They hold nothing of a sender's but the action itself."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from tracepolicy.model import attributes as names
from tracepolicy.model.decisions import rfc3339
from tracepolicy.model.inbox import INBOX_RESOURCE, ApproverAnswer, AskingCall, Request, RequestedAction
from tracepolicy.model.outcomes import RECORDED_SCOPE
from tracepolicy.model.span_records import LOCAL_PARENT, REMOTE_PARENT, SpanKey, SpanRecord
from tracepolicy.sidecar.inbox.actions import new_key
from tracepolicy.spans.from_records import span_rows

_METHOD = "inbox"
_REQUEST, _ANSWERED = "tracepolicy.approval.request", "tracepolicy.approval.time"


def key_beside(call: AskingCall) -> SpanKey:
    """Return the ids for a span with no parent in a call's episode. In the call's trace it would pass for the root."""
    trace_id, span_id = new_key()
    return trace_id if call.has_conversation else call.key[0], span_id


def _span(
    action: RequestedAction, call: AskingCall, key: SpanKey, name: str, time: int, more: dict[str, str | None]
) -> SpanRecord:
    whose = {names.USER: action.user, names.TENANT: action.tenant, names.AGENT: action.agent}
    attributes = whose | {names.CONVERSATION: action.episode if call.has_conversation else None} | more
    resource = {
        names.SERVICE: action.service,
        names.SERVICE_VERSION: call.service_version,
        names.ENVIRONMENT: action.environment,
    }
    return SpanRecord(*key, None, name, time, time, _given(attributes), _given(resource), names.SCOPE)


def _given(values: dict[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in values.items() if value}


def _what(action: RequestedAction, arguments: str | None) -> dict[str, str | None]:
    return {
        names.TOOL: action.tool,
        names.ARGUMENTS: arguments,
        names.DIGEST: action.digest,
        names.CALL_ID: action.call,
    }


def decision_rows(request: Request, answers: Iterable[ApproverAnswer]) -> pl.DataFrame:
    """Return the spans of these answers, with the resource by which `trust` knows them."""
    rows = span_rows(_decision(request, each) for each in answers)
    rest = pl.when(pl.col("resource") == "{}").then(pl.lit("}")).otherwise("," + pl.col("resource").str.slice(1))
    return rows.with_columns(resource=INBOX_RESOURCE + rest)


def _decision(request: Request, answer: ApproverAnswer) -> SpanRecord:
    action, is_approval = request.action, answer.decision == "approved"
    attributes = _what(action, answer.arguments) | {
        names.EVENT: "approval",
        names.DECISION: answer.decision,
        names.APPROVER: answer.approver,
        names.ROLE: answer.role,
        names.METHOD: _METHOD,
        names.REASON: answer.reason,
        _REQUEST: request.id,
        _ANSWERED: rfc3339(answer.time_ns),
    }
    name = f"{'approve' if is_approval else 'deny'} {action.tool}"
    span = _span(action, request.call, answer.span, name, answer.span_ns, attributes)
    # The span of a call that was denied may never come, and the episode lacks nothing for that.
    flags = LOCAL_PARENT if is_approval else REMOTE_PARENT
    return replace(span, parent_id=answer.under and answer.under[1], flags=flags)


def superseding_rows(request: Request, answers: Iterable[ApproverAnswer]) -> pl.DataFrame:
    """Return copies of these answers' spans that are no decisions. Of two copies, the one that ends later counts."""
    spans = (_decision(request, each) for each in answers)
    kept = (names.CONVERSATION, names.USER, names.TENANT, _REQUEST)
    return span_rows(
        replace(
            each,
            name="approval moved to its call",
            end=each.end + 1,
            flags=REMOTE_PARENT,
            attributes={key: value for key, value in each.attributes.items() if key in kept},
        )
        for each in spans
    )


def trial_call(request: Request, time: int) -> SpanRecord:
    """Return a call of the request's action that starts at this time, for asking the engine what it would say."""
    action = request.action
    attributes = _what(action, request.arguments) | {names.OPERATION: "execute_tool"}
    return _span(action, request.call, key_beside(request.call), f"execute_tool {action.tool}", time, attributes)


def blocked_call(action: RequestedAction, call: AskingCall, reason: str) -> pl.DataFrame:
    """Return the span of a call whose client is not there to be refused. One that the client sends takes its place."""
    attributes = _what(action, action.arguments) | {names.OPERATION: "execute_tool", names.CALL_ID: call.call_id}
    attributes |= {names.BLOCKED_BY: "policy", names.REASON: reason}
    span = _span(action, call, call.key, f"execute_tool {action.tool}", call.start, attributes)
    return span_rows([replace(span, parent_id=call.parent_id, flags=REMOTE_PARENT, scope=RECORDED_SCOPE)])
