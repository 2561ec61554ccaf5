"""These facts describe the spans that the SDK writes, which other languages copy and stores keep."""

from contextlib import suppress
from unittest.mock import Mock

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from opentelemetry import baggage
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tracepolicy
from tracepolicy.sdk.langgraph import PolicyMiddleware

# Readers act on the values of these, so the values are pinned too.
_ENUMERATED = (
    "gen_ai.operation.name",
    "tracepolicy.approval.decision",
    "tracepolicy.blocked_by",
    "tracepolicy.event",
    "tracepolicy.guard.decision",
)


def facts():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracepolicy.instrument(tracer_provider=provider, digest_key="0123456789abcdef", threads=False)
    with tracepolicy.episode("e", user="u", tenant="t", agent="a", scenario="s"):
        yield from (f"span baggage {key}" for key in baggage.get_all())
        _record_everything(provider.get_tracer("framework"))
    yield from span_facts(exporter.get_finished_spans())


def span_facts(spans):
    for span in spans:
        for key, value in span.attributes.items():
            yield f'span "{span.name}" has {key}'
            if key in _ENUMERATED:
                yield f'span "{span.name}" has {key} = {value}'


def _record_everything(tracer):
    key = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    large, person = {"amount": 250}, {"approver": "kim", "role": "lead", "method": "chat", "call_id": "c1"}
    for ask in (None, lambda question: False, lambda question: tracepolicy.Answer(True, "kim")):
        guard = tracepolicy.Guard("policy.yaml", ask=ask, timeout=300)
        with suppress(tracepolicy.Blocked), guard.call("refund", large, call_id="c1") as call:
            call.result = "done"
            call.fail("declined")
    signature = tracepolicy.sign_approval(key, "e", "refund", large, **person)
    tracepolicy.record_approval("refund", large, signature=signature, **person)
    tracepolicy.record_denial("refund", large, reason="no", **person)
    tracepolicy.record_blocked("refund", large)
    tracepolicy.record_stop("enough")
    tracepolicy.record_resume("go on")
    request = Mock(tool_call={"name": "refund", "args": large, "id": "c2"})
    PolicyMiddleware().wrap_tool_call(request, lambda request: tracer.start_span("refund.tool").end())
