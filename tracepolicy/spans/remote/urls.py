"""This module works out what is at a web address: Jaeger, Tempo or a file."""

import json
import re
from urllib.parse import parse_qs, urlsplit

from tracepolicy.model.errors import InputError, suggest
from tracepolicy.spans.period import MARGIN, Period
from tracepolicy.spans.remote import jaeger, tempo
from tracepolicy.spans.remote.http import Download, RequestFailed, TraceServer, configured_headers, without_secrets
from tracepolicy.spans.units import Unit
from tracepolicy.support.durations import parse_duration

Options = dict[str, list[str]]

_OPTIONS = {"jaeger": ("service", "tenant", "margin"), "tempo": ("q", "service", "tenant", "margin")}
_TENANT_HEADERS = {"jaeger": "x-tenant", "tempo": "X-Scope-OrgID"}
_PROBES = {"/api/services": "jaeger", "/api/v3/services": "jaeger", "/api/echo": "tempo"}
# Fetched as a file, these would give only the first few results.
_SEARCHES = {"/api/traces": "jaeger", "/api/v3/traces": "jaeger", "/api/search": "tempo"}
_TRACE_PAGE = re.compile(r"/trace/([0-9a-f]{16,32})$")


def find_at(url: str, period: Period) -> list[Unit]:
    """Return the units at `jaeger://`, `tempo://`, either with `+https`, or a plain `http://` or `https://` address."""
    try:
        name = without_secrets(url)
    except ValueError as error:
        raise InputError(f"not a valid URL: {error}") from None
    try:
        return _find(url, period)
    except RequestFailed as error:
        raise InputError(f"{name}: {error}") from None


def _find(url: str, period: Period) -> list[Unit]:
    parts = urlsplit(url)
    kind, _, transport = parts.scheme.partition("+")
    if kind not in _OPTIONS:
        kind, transport = "", parts.scheme
    origin, path = f"{transport or 'http'}://{parts.netloc}", parts.path.rstrip("/")
    if _TRACE_PAGE.search(path):
        return [Download(TraceServer(origin + _TRACE_PAGE.sub(r"/api/traces/\1", path), configured_headers()))]
    if search := next((route for route in _SEARCHES if path.endswith(route)), None):
        kind, path = _SEARCHES[search], path.removesuffix(search)
    if not kind and path:
        return [Download(TraceServer(url, configured_headers() if "/api/" in path else ()))]
    return _windows(kind or _kind_at(origin), origin + path, parse_qs(parts.query), period)


def _kind_at(origin: str) -> str:
    with TraceServer(origin, configured_headers()).connect() as client:
        for route, kind in _PROBES.items():
            try:
                if client.get(route).lstrip().startswith((b"{", b"echo")):
                    return kind
            except RequestFailed as error:
                if error.status != 404:
                    raise
    raise RequestFailed("neither Jaeger's query API (usually port 16686) nor Tempo's (3200) answers there")


def _windows(kind: str, base: str, options: Options, period: Period) -> list[Unit]:
    for name in options.keys() - set(_OPTIONS[kind]):
        is_time = name in ("start", "end", "lookback")
        hint = "use --since and --until" if is_time else suggest(name, _OPTIONS[kind])
        raise RequestFailed(f"a {kind.title()} source has no option `{name}`; {hint}")
    try:
        period = period.widened(parse_duration(options["margin"][-1]) if "margin" in options else MARGIN)
    except ValueError as error:
        raise RequestFailed(f"margin: {error}; write it like 2h") from None
    tenants = ((_TENANT_HEADERS[kind], tenant) for tenant in options.get("tenant", ()))
    server, services = TraceServer(base, (*configured_headers(), *tenants)), options.get("service", [])
    if kind == "jaeger":
        return jaeger.find_windows(server, services, period)
    if services and "q" in options:
        raise RequestFailed("give `service` or `q`, not both")
    of_services = " || ".join(f"resource.service.name = {json.dumps(name, ensure_ascii=False)}" for name in services)
    return tempo.find_windows(server, options["q"][-1] if "q" in options else f"{{{of_services}}}", period)
