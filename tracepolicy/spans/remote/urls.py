"""This module works out what is at a web address: a trace store or a file."""

import importlib
import re
from collections.abc import Sequence
from urllib.parse import SplitResult, parse_qs, urlsplit

from tracepolicy.model.errors import InputError, suggest
from tracepolicy.spans.period import MARGIN, Period
from tracepolicy.spans.remote import TRACE_STORES
from tracepolicy.spans.remote.address import StoreAddress
from tracepolicy.spans.remote.http import Download, RequestFailed, TraceServer, configured_headers, without_secrets
from tracepolicy.spans.units import Unit
from tracepolicy.support.durations import parse_duration

_PROBES = {"/api/services": "jaeger", "/api/v3/services": "jaeger", "/api/echo": "tempo"}
# Fetched as a file, these would give only the first few results.
_SEARCHES = {"/api/traces": "jaeger", "/api/v3/traces": "jaeger", "/api/search": "tempo"}
_ADVICE = {  # on the options that other clients have
    **dict.fromkeys(("start", "end", "lookback"), "use --since and --until"),
    **dict.fromkeys(("user", "username", "password"), "put `user:password@` before the host"),
    **dict.fromkeys(("secure", "ssl"), "add `+https` to the scheme"),
    "database": "put it in the URL's path",
}
_TRACE_PAGE = re.compile(r"/trace/([0-9a-f]{16,32})$")


def find_at(url: str, period: Period, margin: int = MARGIN) -> list[Unit]:
    """Return the units at a trace store's URL, with or without `+https`, or at a plain `http(s)://` address."""
    parts = _split(url)
    try:
        return _find(url, parts, period, margin)
    except RequestFailed as error:
        raise InputError(f"{without_secrets(url)}: {error}") from None


def query_start(url: str, units: Sequence[Unit], since: int) -> int:
    """Return the time before which `find_at` left a server's traces unread, which is 0 if it left none."""
    if all(isinstance(unit, Download) for unit in units):
        return 0
    margin = parse_qs(urlsplit(url).query).get("margin")
    start = Period(since).widened(parse_duration(margin[-1]) if margin else MARGIN).since or 0
    return min(getattr(unit, "fetched_from", start) for unit in units)


def _split(url: str) -> SplitResult:
    """Split a URL. One that is not valid is never quoted, since any part of it may be a piece of a password."""
    try:
        parts = urlsplit(url)
        names = "".join(option.partition("=")[0] for option in parts.query.split("&"))
        is_cut = not parts.scheme.startswith("http") and "@" in parts.path + names + parts.fragment
        if parts.hostname and parts.port != 0 and not is_cut:
            return parts
    except ValueError:
        pass
    advice = "check its host and port, and write a password's / ? # [ ] as %2F %3F %23 %5B %5D"
    raise InputError(f"not a valid URL: the one that begins with {url.partition(':')[0]}://; {advice}")


def _find(url: str, parts: SplitResult, period: Period, margin: int) -> list[Unit]:
    kind, _, transport = parts.scheme.partition("+")
    if kind not in TRACE_STORES:
        kind, transport = "", parts.scheme
    origin, path = f"{transport or 'http'}://{parts.netloc}", parts.path.rstrip("/")
    if _TRACE_PAGE.search(path):
        return [Download(TraceServer(origin + _TRACE_PAGE.sub(r"/api/traces/\1", path), configured_headers()))]
    if search := next((route for route in _SEARCHES if path.endswith(route)), None):
        kind, path = _SEARCHES[search], path.removesuffix(search)
    if not kind and path:
        return [Download(TraceServer(url, configured_headers() if "/api/" in path else ()))]
    options = parse_qs(parts.query, keep_blank_values=True)
    address = StoreAddress(parts._replace(scheme=transport or "http", path=path), options)
    return _units_in(kind or _kind_at(origin), address, period, margin)


def _kind_at(origin: str) -> str:
    with TraceServer(origin, configured_headers()).connect() as client:
        for route, kind in _PROBES.items():
            try:
                if client.get(route).lstrip().startswith((b"{", b"echo")):
                    return kind
            except RequestFailed as error:
                if error.status != 404:
                    raise
    raise RequestFailed(
        "neither Jaeger's query API (usually port 16686) nor Tempo's (3200) answers there; "
        "for another store, begin the URL with clickhouse://, langfuse:// or phoenix://"
    )


def _units_in(kind: str, address: StoreAddress, period: Period, margin: int) -> list[Unit]:
    store = importlib.import_module(f"{__package__}.{kind}")
    known = (*store.OPTIONS, "margin")
    for name in filter(address.values, address.options.keys() - set(known)):
        hint = _ADVICE.get(name) or suggest(name, known)
        raise RequestFailed(f"a {store.TITLE} source has no option `{name}`; {hint}")
    try:
        margin = parse_duration(address.option("margin")) if address.option("margin") else margin
    except ValueError as error:
        raise RequestFailed(f"margin: {error}; write it like 2h") from None
    return list(store.find_units(address, period.widened(margin)))
