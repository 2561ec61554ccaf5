"""This module has a sidecar decide on the guard's calls.

The sidecar sees every process of a conversation, and holds the reservations. The request uses no proxy and follows no
redirect, either of which would give the token, and the decision, to somebody else.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPException

from tracepolicy.model import attributes as names
from tracepolicy.model.rulings import Ruling
from tracepolicy.model.span_records import STILL_OPEN, SpanRecord
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.otlp import encode, export_request
from tracepolicy.sdk.provider import SETTINGS
from tracepolicy.sdk.spans import exportable
from tracepolicy.support.http import send

ROUTE = "/api/v1/decide"


class RemoteDecider:
    """A decider that posts each call to a sidecar, with the related spans that it may not have yet."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url = url.rstrip("/").removesuffix(ROUTE) + ROUTE
        token = (token or os.environ.get("TRACEPOLICY_SEND_TOKEN", "")).strip()
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def judges(self, tool: str) -> bool:
        return True  # only the sidecar knows its policy, which may change at any time

    @contextmanager
    def turn(self, tool: str, deadline: float) -> Iterator[None]:
        yield  # the sidecar takes calls in turn

    def decide(self, call: SpanRecord, deadline: float, *, fail_open: bool, reserve: bool) -> Ruling:
        """Return the sidecar's ruling. Raises `TimeoutError`, or `RuntimeError` if there is no usable answer."""
        related = HISTORY.related(call.trace_id, call.attributes)
        contents = HISTORY.contents(related)
        # A span that has lost its large values here gets to the sidecar whole, by export.
        unsent = [record for record in contents.records if "".join(record.key) not in contents.masked]
        unsent = [record for record in unsent if "".join(record.key) not in related.sent.get(self._url, ())]
        attributes = exportable(call.attributes)
        request = {
            "tool": attributes[names.TOOL],
            "trace_id": call.trace_id,
            "span_id": call.span_id,
            "parent_span_id": call.parent_id,
            "start_time_unix_nano": str(call.start),
            "attributes": attributes,
            "resource": dict(call.resource),
            "traces": export_request(map(_as_exported, unsent)),
            "fail_open": fail_open,
            "reserve": reserve,
        }
        ruling = self._post(encode(request), max(deadline - time.monotonic(), 0.001))
        related.note_sent(self._url, ["".join(record.key) for record in unsent if record.end != STILL_OPEN])
        return ruling

    def _post(self, body: bytes, timeout: float) -> Ruling:
        try:
            status, _, text = send("POST", self._url, body, self._headers, timeout=timeout)
        except TimeoutError:
            raise
        except (OSError, HTTPException) as error:
            raise RuntimeError(f"the sidecar cannot be reached: {error}") from error
        if not 200 <= status < 300:
            detail = " ".join(text[:300].decode(errors="replace").split())
            raise RuntimeError(f"the sidecar answered {status}: {detail}")
        try:
            answer = json.loads(text)
            if answer["decision"] not in ("allow", "deny", "needs_approval"):
                raise ValueError(answer["decision"])
            return Ruling(answer["decision"], str(answer["reason"]), tuple(answer["rules"]), answer["verified"] is True)
        except (ValueError, KeyError, TypeError) as error:
            raise RuntimeError("the answer is not a sidecar's decision") from error


def _as_exported(record: SpanRecord) -> SpanRecord:
    """Return one of our own spans as it would be exported, so without its content if content is not captured."""
    if record.scope != names.SCOPE:
        return record
    error = record.error if SETTINGS.capture_content else record.error and ""
    return replace(record, attributes=exportable(record.attributes), error=error)
