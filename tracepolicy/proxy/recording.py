"""This module sends the proxy's spans to the places that the user named, and to no other."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from http.client import HTTPException
from itertools import islice
from pathlib import Path

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from tracepolicy.model.span_records import SpanRecord
from tracepolicy.sdk.otlp import FileExporter, encode, export_request
from tracepolicy.sdk.provider import configured_exporters, instrument, logger
from tracepolicy.sdk.remote import base_url, sender_headers
from tracepolicy.sdk.trace_groups import record_of
from tracepolicy.support.http import send

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_MOST_UNSENT, _MOST_A_REQUEST = 1000, 16  # spans
_SEND_SECONDS, _RETRY_SECONDS, _EXIT_SECONDS = 5, 2, 3


def has_otlp_endpoint() -> bool:
    return any(map(os.environ.get, _ENDPOINTS))


class _SidecarSender(SpanProcessor):
    """A span processor that posts each ended span to the sidecar's one known address, and retries while it is down."""

    def __init__(self, url: str) -> None:
        self._url, self._headers = f"{base_url(url)}/v1/traces", sender_headers()
        self._unsent: deque[SpanRecord] = deque()
        self._sending, self._has_work = threading.Lock(), threading.Event()
        self._lost = 0
        self.is_down = False
        threading.Thread(target=self._keep_sending, name="tracepolicy-spans", daemon=True).start()

    def on_end(self, span: ReadableSpan) -> None:
        if len(self._unsent) < _MOST_UNSENT:
            self._unsent.append(record_of(span))
        else:
            self._lost += 1
        self._has_work.set()

    def send(self) -> None:
        """Return once the sidecar has stored the spans that have ended so far, or has failed to."""
        with self._sending:
            while batch := list(islice(self._unsent.copy(), _MOST_A_REQUEST)):
                if not self._post(batch):
                    return
                for _ in batch:
                    self._unsent.popleft()

    def shutdown(self) -> None:
        self.send()
        if lost := self._lost + len(self._unsent):
            logger.warning("spans that never reached the sidecar: %d", lost)

    def _keep_sending(self) -> None:
        while self._has_work.wait():
            self._has_work.clear()
            self.send()
            if self.is_down:
                self._has_work.set()
                time.sleep(_RETRY_SECONDS)

    def _post(self, batch: list[SpanRecord]) -> bool:
        """Send some spans, and return False if they are to be sent again later."""
        try:
            status = send("POST", self._url, encode(export_request(batch)), self._headers, timeout=_SEND_SECONDS).status
            cause = f"it answered {status}"
        except (OSError, HTTPException) as error:
            status, cause = 503, str(error)
        was_down, self.is_down = self.is_down, status >= 500 or status == 429
        if self.is_down and not was_down:
            logger.warning("spans cannot be sent to the sidecar, and are kept for later: %s", cause)
        elif not self.is_down and status >= 300:
            logger.warning("the sidecar refused some spans, which are lost: %s", cause)
        return not self.is_down


class Recording:
    """The process's tracer provider. No sampler, limit or switch that is meant for the server hides a call from it."""

    def __init__(
        self, resource: Mapping[str, str], sidecar: str | None, file: Path | None, challenges: SpanProcessor | None
    ) -> None:
        """With `challenges`, spans go there in place of the file and the OTLP endpoint, which may be production's."""
        os.environ.pop("OTEL_SDK_DISABLED", None)
        unset = SpanLimits.UNSET
        limits = SpanLimits(max_span_attributes=unset, max_attribute_length=unset, max_span_attribute_length=unset)
        self._provider = TracerProvider(
            ALWAYS_ON, Resource.create(dict(resource)), shutdown_on_exit=False, span_limits=limits
        )
        self._sender = _SidecarSender(sidecar) if sidecar else None
        if challenges:
            self._provider.add_span_processor(challenges)
        elif file:  # at once, so that a proxy that is killed loses no call that has ended
            self._provider.add_span_processor(SimpleSpanProcessor(FileExporter(file)))
        if self._sender:
            self._provider.add_span_processor(self._sender)
        for exporter in configured_exporters() if has_otlp_endpoint() and not challenges else ():
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        instrument(tracer_provider=self._provider, threads=False)

    async def flush(self) -> None:
        """Wait until the sidecar has the calls that have ended, since another proxy's next decision may need them."""
        if self._sender and not self._sender.is_down:
            await asyncio.to_thread(self._sender.send)

    def close(self) -> None:
        """Let decisions end and requests for approval be withdrawn, and export the last spans, in a few seconds."""
        deadline, own = time.monotonic() + _EXIT_SECONDS, threading.current_thread()
        while busy := next((each for each in threading.enumerate() if not each.daemon and each is not own), None):
            busy.join(max(deadline - time.monotonic(), 0))
            if busy.is_alive():
                break
        last = threading.Thread(target=self._provider.shutdown, daemon=True)
        last.start()
        last.join(_EXIT_SECONDS)
        if last.is_alive():
            logger.warning("the last spans were not exported within %d s, and are lost", _EXIT_SECONDS)
