"""`instrument` joins the process's tracer provider, or makes one that exports by the usual `OTEL_*` settings."""

import atexit
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from tracepolicy.model import attributes as names
from tracepolicy.sdk.current import episode_attributes, follow_threads
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.otlp import FileExporter
from tracepolicy.sdk.trace_groups import record_of
from tracepolicy.support.distributions import needs_install

logger = logging.getLogger("tracepolicy")

_LONGEST_EXIT = 3.0  # seconds; an exporter whose collector is down would otherwise retry for ten
_SHORTEST_KEY = 16


def _content_is_wanted() -> bool:
    return os.environ.get("TRACEPOLICY_CAPTURE_CONTENT", "").strip().lower() not in ("false", "0", "no", "off")


def _key_in_environment() -> bytes | None:
    return os.environ.get("TRACEPOLICY_DIGEST_KEY", "").encode() or None


@dataclass
class SdkSettings:
    """The state of recording in this process, which `instrument` changes."""

    tracer: trace.Tracer = field(default_factory=lambda: trace.get_tracer(names.SCOPE))
    provider: Any = None  # the one that was joined last
    resource: Mapping[str, Any] = field(default_factory=lambda: Resource.create().attributes)
    capture_content: bool = field(default_factory=_content_is_wanted)
    digest_key: bytes | None = field(default_factory=_key_in_environment)
    share_user: bool = True
    listeners: list[Callable[[ReadableSpan], None]] = field(default_factory=list)  # each is given every ended span


SETTINGS = SdkSettings()
_JOINED: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()  # with the exporters' targets
_DUPLICATE_NAMES: ContextVar[list[str] | None] = ContextVar("tracepolicy.duplicate", default=None)
_SETUP = threading.RLock()


class _Processor(SpanProcessor):
    """A span processor that puts the episode on other libraries' spans, and keeps those spans for the guard."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if _is_ours(span):
            return
        try:
            for key, value in episode_attributes(parent_context).items():
                # A framework makes up a conversation id if it is given none, but it knows its own agents.
                if key == names.CONVERSATION or key not in (span.attributes or ()):
                    span.set_attribute(key, value)
            if (awaited := _DUPLICATE_NAMES.get()) and span.name in awaited:
                awaited.clear()
                span.set_attribute(names.DUPLICATE, True)
            if HISTORY.is_kept:
                HISTORY.add(f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}", span)
        except Exception:
            logger.exception("a span could not be put in its episode")

    def on_end(self, span: ReadableSpan) -> None:
        try:
            if HISTORY.is_kept and not _is_ours(span):
                record = record_of(span)
                HISTORY.add(*record.key, record)
            for listener in SETTINGS.listeners:
                listener(span)
        except Exception:
            logger.exception("a span could not be kept")

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


@contextmanager
def marking_duplicate(tool: str) -> Iterator[None]:
    """Mark the span that an instrumentation is about to make for a call that the SDK records already.

    LangChain's instrumentations take a span's parent from LangChain's own tree of runs. Theirs would thus be a sibling
    of ours, and count as a second call.
    """
    token = _DUPLICATE_NAMES.set([tool, f"execute_tool {tool}", f"{tool}.tool"])
    try:
        yield
    finally:
        _DUPLICATE_NAMES.reset(token)


def _is_ours(span: ReadableSpan) -> bool:
    scope = span.instrumentation_scope
    return scope is not None and scope.name == names.SCOPE


def instrument(
    *,
    service_name: str | None = None,
    endpoint: str | None = None,
    file: str | os.PathLike[str] | None = None,
    tracer_provider: TracerProvider | None = None,
    capture_content: bool | None = None,
    digest_key: str | bytes | None = None,
    threads: bool = True,
    share_user: bool | None = None,
) -> TracerProvider:
    """Start recording, and return the tracer provider. Calling it again is harmless.

    It joins `tracer_provider`, or the global one. If there is none it sets one, which exports over OTLP as the `OTEL_*`
    variables say. Spans go to an OTLP `endpoint` or a `file` in place of that, or beside a joined provider's exporters.

    With `capture_content=False`, no argument, result or error message is exported. A `digest_key` then still lets
    rules tell whether two sets of arguments are the same. With `threads`, an episode follows its code into threads.
    With `share_user=False`, not even an MCP server that guards its calls is told the user, tenant or approver.
    """
    key = digest_key.encode() if isinstance(digest_key, str) else digest_key or SETTINGS.digest_key
    if key is not None and len(key) < _SHORTEST_KEY:
        raise ValueError(f"the digest key needs at least {_SHORTEST_KEY} bytes; make one with `openssl rand -hex 32`")
    with _SETUP:
        SETTINGS.digest_key = key
        SETTINGS.capture_content = SETTINGS.capture_content if capture_content is None else capture_content
        SETTINGS.share_user = SETTINGS.share_user if share_user is None else share_user
        provider = tracer_provider or existing_provider()
        if provider is None:
            exporters = [] if endpoint or file else configured_exporters()
            provider = new_global_provider(service_name)
            for exporter in exporters:
                provider.add_span_processor(BatchSpanProcessor(exporter))
        join(provider)
        for target, exporter_to in ((endpoint, _otlp_exporter), (file and os.fspath(file), FileExporter)):
            if target and target not in _JOINED[provider]:
                provider.add_span_processor(BatchSpanProcessor(exporter_to(target)))
                _JOINED[provider].add(target)
        if threads:
            follow_threads()
    return provider


def existing_provider() -> TracerProvider | None:
    """Return the provider that was joined last, else the global one if it is a real one, else None."""
    provider: Any = trace.get_tracer_provider()
    return SETTINGS.provider or (provider if hasattr(provider, "add_span_processor") else None)


def new_global_provider(service_name: str | None = None) -> TracerProvider:
    """Make and set a global provider, which gets a few seconds at exit to export its last spans."""
    resource = Resource.create({"service.name": service_name} if service_name else {})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    trace.set_tracer_provider(provider)
    atexit.register(_shut_down_in_time, provider)
    return provider


def join(provider: TracerProvider) -> None:
    """Record the SDK's spans through this provider from now on, and watch the other spans that it makes."""
    with _SETUP:
        if provider not in _JOINED:
            provider.add_span_processor(_Processor())
            _JOINED[provider] = set()
        SETTINGS.provider, SETTINGS.tracer = provider, provider.get_tracer(names.SCOPE)
        if hasattr(provider, "resource"):
            SETTINGS.resource = provider.resource.attributes


def configured_exporters() -> list[SpanExporter]:
    makers = {"otlp": _otlp_exporter, "console": ConsoleSpanExporter}
    wanted = [name.strip() for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().split(",")]
    for name in set(wanted) - {"none", *makers}:
        logger.warning("OTEL_TRACES_EXPORTER=%s is not supported; set up a tracer provider before instrument()", name)
    return [makers[name]() for name in wanted if name in makers]  # type: ignore[operator]


def _otlp_exporter(endpoint: str | None = None) -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if (protocol or "").strip() == "grpc":
        with needs_install("export over gRPC", "opentelemetry-exporter-otlp-proto-grpc"):
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter(endpoint)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter(endpoint and endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces")


def _shut_down_in_time(provider: TracerProvider) -> None:
    flush = threading.Thread(target=provider.shutdown, name="tracepolicy-exit", daemon=True)
    try:
        flush.start()
    except RuntimeError:  # some versions of Python start no thread this late
        provider.shutdown()
        return
    flush.join(_LONGEST_EXIT)
    if flush.is_alive():
        logger.warning("the last spans were not exported within %g s, and are lost", _LONGEST_EXIT)
