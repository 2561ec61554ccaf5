"""This module has a sidecar decide on the guard's calls.

The sidecar sees every process of a conversation, and holds the reservations. The request uses no proxy and follows no
redirect, either of which would give the token, and the decision, to somebody else.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from http.client import HTTPException
from typing import Any
from urllib.parse import quote

from tracepolicy.model import attributes as names
from tracepolicy.model.rulings import ApprovalRequest, Ruling
from tracepolicy.model.span_records import STILL_OPEN, SpanRecord
from tracepolicy.scan.guarded_tools import ROUTE as TOOLS_ROUTE
from tracepolicy.scan.guarded_tools import GuardedTools
from tracepolicy.sdk.deciders import current_group
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.otlp import encode, export_request
from tracepolicy.sdk.outages import OutageWatch
from tracepolicy.sdk.provider import SETTINGS, logger
from tracepolicy.sdk.spans import exportable
from tracepolicy.sdk.trace_groups import TraceGroup
from tracepolicy.support.http import send

ROUTE = "/api/v1/decide"
_APPROVALS = "/api/v1/approvals"
_TOKEN = "TRACEPOLICY_SEND_TOKEN"
_REMEDIES = {401: f"check {_TOKEN}", 404: "check that the URL is its --listen address"}
_UNGUARDED_SECONDS = 2.0  # so long a tool that no rule selects waits for a sidecar that may be hanging
_RECHECK_SECONDS = 60  # for so long, a sidecar that had no inbox is taken to have none


class Unreachable(RuntimeError):
    """A failure to get any answer from the sidecar."""


class ErrorStatus(RuntimeError):
    """An answer of the sidecar with a status that is not 2xx."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            cause = str(json.loads(body)["error"])
        except (ValueError, KeyError, TypeError, RecursionError):
            cause = body[:300].decode(errors="replace").removeprefix(f"{status}: ")
        remedy = f"; {_REMEDIES[status]}" if status in _REMEDIES else ""
        super().__init__(f"the sidecar answered {status}: {' '.join(cause[:300].split())}{remedy}")
        self.status = status


def base_url(url: str) -> str:
    """Return a sidecar's address, which may have been given as that of its route for decisions."""
    return url.rstrip("/").removesuffix(ROUTE)


def sender_headers(token: str | None = None) -> dict[str, str]:
    """Return the headers of a request to a sidecar, with this send token or else the environment's."""
    token = (token or os.environ.get(_TOKEN, "")).strip()
    return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})


class RemoteDecider:
    """A decider that posts each call to a sidecar, with the related spans that it may not have yet."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self._url, self._headers, self._timeout = base_url(url), sender_headers(token), timeout
        self._no_inbox_until = 0.0
        self._watch = OutageWatch(self._guarded_tools, self._report)

    def judges(self, tool: str) -> bool:
        return True  # its policy may change at any time, and a later decision may look back at this call

    def may_stop(self, tool: str) -> bool:
        return not self._watch.is_unguarded(tool)

    @contextmanager
    def turn(self, tool: str, deadline: float) -> Iterator[None]:
        """Ask about an episode's calls one at a time, so that each request shows the earlier ones as still running.

        The sidecar keeps approvals and budgets safe by itself, so a call that waits too long goes ahead without.
        """
        most = max(deadline - time.monotonic(), 0) / 2
        if self._watch.is_unguarded(tool):
            most = 0 if self._watch.is_down else min(most, _UNGUARDED_SECONDS)
        with ExitStack() as held:
            if (lock := current_group().deciding).acquire(timeout=most):
                held.callback(lock.release)
            yield

    def decide(self, call: SpanRecord, deadline: float, *, fail_open: bool, reserve: bool, ask: bool) -> Ruling:
        """Return the sidecar's ruling. Raises `TimeoutError`, or `RuntimeError` if there is no usable answer."""
        tool, fields = call.attributes[names.TOOL], {"fail_open": fail_open, "reserve": reserve}
        self._watch.note_question()
        is_unguarded = self._watch.is_unguarded(tool)
        if not (is_unguarded and self._watch.is_down):
            try:
                soon = min(deadline, time.monotonic() + _UNGUARDED_SECONDS) if is_unguarded else deadline
                ruling = self._ask(call, fields, soon, ask)
            except (Unreachable, TimeoutError, ErrorStatus) as error:
                if isinstance(error, ErrorStatus) and error.status < 500:
                    raise
                self._watch.note_failure(error)
                if not is_unguarded:
                    raise
            else:
                self._watch.note_answer()
                return ruling
        self._watch.note_missed(HISTORY.related(call.trace_id, call.attributes))
        return Ruling(
            "allow", f"the sidecar gives no answer, and had no rule for {tool} when it last did", verified=False
        )

    def _ask(self, call: SpanRecord, fields: dict[str, Any], deadline: float, ask: bool) -> Ruling:
        if ask or time.monotonic() < self._no_inbox_until:
            return self._post(call, fields, deadline)
        try:
            return self._post(call, fields | {"ask": False}, deadline)
        except ErrorStatus as refusal:
            if refusal.status != 400:
                raise
        ruling = self._post(call, fields, deadline)  # a sidecar with no inbox refuses a field that it does not know
        self._no_inbox_until = time.monotonic() + _RECHECK_SECONDS
        return ruling

    def hold(self, call: SpanRecord, seconds: float, *, fail_open: bool) -> Ruling:
        """Return the ruling on a call once its request in the inbox is answered, or after so many seconds."""
        fields = {"fail_open": fail_open, "reserve": False, "wait": seconds}
        return self._post(call, fields, time.monotonic() + seconds + self._timeout)

    def withdraw(self, request: str) -> None:
        """Take a request out of the inbox. If that fails, the request is left to expire."""
        try:
            self._send("DELETE", f"{_APPROVALS}/{quote(request, safe='')}", None, self._timeout)
        except (RuntimeError, TimeoutError) as error:
            logger.info("the request for approval %s was not withdrawn: %s", request, error)

    def _guarded_tools(self) -> GuardedTools | None:
        try:
            return GuardedTools.parse(self._send("GET", TOOLS_ROUTE, None, self._timeout), time.time())
        except ErrorStatus as refusal:
            if refusal.status >= 500:
                raise
            return None  # an older sidecar has no such list

    def _report(self, related: TraceGroup) -> bool:
        """Send an episode's ended spans, for other processes' decisions. Tell whether all its calls have ended."""
        unsent = self._unsent(related)
        ended = [record for record in unsent if record.end != STILL_OPEN]
        try:
            if ended:
                self._send("POST", "/v1/traces", encode(export_request(map(_as_exported, ended))), self._timeout)
        except ErrorStatus as refusal:
            if refusal.status >= 500:
                raise
        else:
            related.note_sent(self._url, ["".join(record.key) for record in ended])
        return not any(record.end == STILL_OPEN and record.scope == names.SCOPE for record in unsent)

    def _post(self, call: SpanRecord, fields: dict[str, Any], deadline: float) -> Ruling:
        related, attributes = HISTORY.related(call.trace_id, call.attributes), exportable(call.attributes)
        unsent = self._unsent(related)
        request = {
            "tool": attributes[names.TOOL],
            "trace_id": call.trace_id,
            "span_id": call.span_id,
            "parent_span_id": call.parent_id,
            "start_time_unix_nano": str(call.start),
            "attributes": attributes,
            "resource": dict(call.resource),
            "traces": export_request(map(_as_exported, unsent)),
        }
        ruling = _ruling_in(self._send("POST", ROUTE, encode(request | fields), deadline - time.monotonic()))
        related.note_sent(self._url, ["".join(record.key) for record in unsent if record.end != STILL_OPEN])
        if ruling.approval:
            self._no_inbox_until = 0
        return ruling

    def _unsent(self, related: TraceGroup) -> list[SpanRecord]:
        contents, sent = HISTORY.contents(related), related.sent.get(self._url, ())
        # A span that has lost its large values here gets to the sidecar whole, by export.
        return [
            each for each in contents.records if (key := "".join(each.key)) not in contents.masked and key not in sent
        ]

    def _send(self, method: str, route: str, body: bytes | None, timeout: float) -> bytes:
        try:
            status, _, text = send(method, self._url + route, body, self._headers, timeout=max(timeout, 0.001))
        except TimeoutError:
            raise
        except (OSError, HTTPException) as error:
            raise Unreachable(f"the sidecar cannot be reached: {error}") from error
        if not 200 <= status < 300:
            raise ErrorStatus(status, text)
        return text


def _ruling_in(text: bytes) -> Ruling:
    try:
        answer = json.loads(text)
        if answer["decision"] not in ("allow", "deny", "needs_approval"):
            raise ValueError(answer["decision"])
        why = str(answer["reason"]), tuple(answer["rules"])
        return Ruling(answer["decision"], *why, answer["verified"] is True, _approval_in(answer.get("approval")))
    except (ValueError, KeyError, TypeError) as error:
        raise RuntimeError("the answer is not a sidecar's decision") from error


def _approval_in(given: Any) -> ApprovalRequest | None:
    if given is None:
        return None
    return ApprovalRequest(
        str(given["id"]), given["status"], given["expires_at"], *map(given.get, ("url", "arguments"))
    )


def _as_exported(record: SpanRecord) -> SpanRecord:
    """Return one of our own spans as it would be exported, so without its content if content is not captured."""
    if record.scope != names.SCOPE:
        return record
    error = record.error if SETTINGS.capture_content else record.error and ""
    return replace(record, attributes=exportable(record.attributes), error=error)
