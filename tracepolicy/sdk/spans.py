"""This module makes the SDK's own spans, which are exported as the settings allow and kept whole for the guard.

A fault in telemetry is logged here, and never reaches the agent.
"""

import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opentelemetry import context, trace

from tracepolicy.model import attributes as names
from tracepolicy.model.masks import MASK
from tracepolicy.model.span_records import LOCAL_PARENT, REMOTE_PARENT, STILL_OPEN, SpanRecord
from tracepolicy.sdk.current import episode_attributes
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.provider import SETTINGS, logger
from tracepolicy.sdk.values import LONGEST_TEXT, digest, within_limit

# A signature and a public key would let anyone test guesses at the arguments.
_CONTENT = (names.ARGUMENTS, names.RESULT, names.REASON, names.SIGNATURE)
_IDS = random.SystemRandom()


def exportable(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the attributes as they may leave the process: content is cut, masked or digested as the settings say."""
    arguments = attributes.get(names.ARGUMENTS)
    size = len(arguments or "") + len(attributes.get(names.RESULT, "")) + len(attributes.get(names.REASON, ""))
    if SETTINGS.capture_content and not SETTINGS.digest_key and size <= LONGEST_TEXT:
        return attributes
    shown = dict(attributes)
    if arguments is not None and SETTINGS.digest_key and (keyed := digest(SETTINGS.digest_key, arguments)):
        shown[names.DIGEST] = keyed
    for key in _CONTENT:
        if key in shown:
            shown[key] = within_limit(shown[key]) if SETTINGS.capture_content else MASK
    return shown


def new_record(
    name: str, attributes: Mapping[str, Any], start: int, own: trace.SpanContext = trace.INVALID_SPAN_CONTEXT
) -> SpanRecord:
    """Return an open span record under the current span. With tracing off it gets random ids, for the guard."""
    parent = trace.get_current_span().get_span_context()
    trace_id, span_id = own.trace_id, own.span_id
    if not own.is_valid or own.span_id == parent.span_id:
        trace_id, span_id = parent.trace_id or _IDS.getrandbits(128), _IDS.getrandbits(64)
    ids = f"{trace_id:032x}", f"{span_id:016x}", f"{parent.span_id:016x}" if parent.is_valid else None
    flags = REMOTE_PARENT if parent.is_remote else LOCAL_PARENT
    return SpanRecord(*ids, name, start, STILL_OPEN, attributes, SETTINGS.resource, names.SCOPE, flags=flags)


class OwnSpan:
    """A span that the SDK writes. While a guard exists, it also has a record with unmasked content for the guard."""

    __slots__ = ("_context", "_record", "_span")

    def __init__(self, name: str, attributes: Mapping[str, Any], start: int | None = None) -> None:
        """Start a span under the current one. It is not in the guard's history until `keep` or `end`."""
        above = context.get_current()
        attributes = {**episode_attributes(above), **attributes}
        start = start or (HISTORY.now() if HISTORY.is_kept else None)
        try:
            self._span = SETTINGS.tracer.start_span(name, above, attributes=exportable(attributes), start_time=start)
        except Exception:
            logger.exception("the span %s could not be started", name)
            self._span = trace.INVALID_SPAN
        self._record = None
        if start and HISTORY.is_kept:
            self._record = new_record(name, attributes, start, own := self._span.get_span_context())
            if (span_id := int(self._record.span_id, 16)) != own.span_id:
                self._span = trace.NonRecordingSpan(trace.SpanContext(int(self._record.trace_id, 16), span_id, False))
        self._context = trace.set_span_in_context(self._span, above)

    def record_with(self, attributes: Mapping[str, Any]) -> SpanRecord:
        """Return the span's record as it would be with these attributes too."""
        assert self._record, "there is a record only while a guard exists"
        return replace(self._record, attributes={**self._record.attributes, **attributes})

    @property
    def is_kept(self) -> bool:
        return self._record is not None

    def attach(self) -> Any:
        """Make this the current span, until `context.detach` is given the result."""
        return context.attach(self._context)

    def keep(self) -> None:
        """Add the span to the guard's history while it is still open."""
        if self._record:
            HISTORY.add(*self._record.key, self._record)

    def set(self, attributes: Mapping[str, Any], name: str | None = None) -> None:
        if self._record:
            self._record.attributes = {**self._record.attributes, **attributes}
            self._record.name = name or self._record.name
        try:
            self._span.set_attributes(exportable(attributes))
            if name:
                self._span.update_name(name)
        except Exception:
            logger.exception("attributes could not be recorded")

    def end(self, *, error: str | None = None, time: int | None = None) -> None:
        try:
            if self._record:
                self._record.error = error
                time = HISTORY.finish(self._record, time)
            if error is not None:
                self._span.set_status(trace.StatusCode.ERROR, within_limit(error) if SETTINGS.capture_content else None)
            self._span.end(time)
        except Exception:
            logger.exception("a span could not be ended")


def action_attributes(tool: str, arguments: str | None, call_id: str | None) -> dict[str, Any]:
    """Return the attributes that identify a call, on its own span or an approval's. `arguments` is JSON text."""
    attributes = {names.TOOL: tool}
    if arguments is not None:
        attributes[names.ARGUMENTS] = arguments
    if call_id:
        attributes[names.CALL_ID] = str(call_id)
    return attributes
