"""A `Visit` is one request for a web page: who asks, what they may see, and the frame in which the answer goes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import polars as pl
from aiohttp import web
from markupsafe import Markup

from tracepolicy.model.errors import Error
from tracepolicy.policy import Policy
from tracepolicy.reports.html import Link, Site, content_policy
from tracepolicy.reports.html.rendering import fragment, render
from tracepolicy.sidecar.callers import ANONYMOUS_READER, Caller
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.sessions import Sessions
from tracepolicy.sidecar.web.visible_services import VisibleServices
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.support.links import PAGES

HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
NAVIGATION = {
    "./": "Findings",
    "episodes": "Episodes",
    "approvals": "Approvals",
    "silences": "Silences",
    "triggers": "Triggers",
    "review": "Review",
    "status": "Status",
    "log": "Log",
}
_LAST_PAGE = 10**9
_A_PAGE = re.compile(
    r"(?:\./)?((?:episodes?|approvals?|silences|triggers|review|review\.csv|status|log)?(?:[?#][!-~]*)?)"
)

Form = Mapping[str, list[str]]


class RefusedVisit(Error):
    """A request that is answered with a page which says why it was not carried out."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def html(text: str, status: int = 200) -> web.Response:
    policy = {"Content-Security-Policy": f"{content_policy()}; frame-ancestors 'none'"}
    return web.Response(text=text, status=status, content_type="text/html", headers=HEADERS | policy)


def redirect(to: str, **headers: str) -> web.Response:
    return web.Response(status=303, headers=HEADERS | {"Location": to} | headers)


def address(page: str, parameters: Iterable[tuple[str, object]] = (), /, **more: object) -> str:
    """Return a link that is relative to any page. Parameters that are empty or None are left out."""
    query = urlencode([pair for pair in (*parameters, *more.items()) if pair[1]], quote_via=quote)
    return f"{page}?{query}" if query else page


def field_of(form: Form, name: str) -> str:
    return next(iter(form.get(name, ())), "")


def next_page(wanted: str) -> str:
    """Return the address that a form asks to go on to if it is one of our pages, or else the front page's."""
    found = _A_PAGE.fullmatch(wanted)
    return f"./{found[1] if found else ''}"


def here(request: web.Request) -> str:
    """Return the address that was asked for, relative to the pages' folder."""
    return request.raw_path.removeprefix(PAGES)


@dataclass(frozen=True)
class Visit:
    """One request for a web page, with its caller and the snapshot from which it is answered."""

    server: Server
    sessions: Sessions
    request: web.Request
    caller: Caller
    snapshot: Snapshot

    @cached_property
    def now(self) -> int:
        return self.server.store.clock.wall()

    @cached_property
    def scope(self) -> VisibleServices:
        return VisibleServices(self.caller, self.snapshot.database)

    @cached_property
    def policies(self) -> list[Policy]:
        return list(filter(self.scope.sees, self.server.policies))

    def covers(self, origins: Iterable[tuple[str, str, int]]) -> bool:
        """Tell whether a policy judges each service and environment of these that made any calls."""
        return all(any(each.covers(*origin) for each in self.policies) for *origin, calls in origins if calls)

    def number(self, name: str, default: int) -> int:
        """Return a parameter that counts from 1. Raises `RefusedVisit`."""
        if not (text := self.request.query.get(name)):
            return default
        if not (text.isascii() and text.isdigit() and len(text) <= len(str(_LAST_PAGE)) and int(text)):
            raise RefusedVisit(400, f"`{name}` must be a whole number from 1 to {_LAST_PAGE:,}")
        return int(text)

    def as_stored(self, name: str) -> str:
        """Return an id, or the token that the store has in its place. Links carry this, since pages hide secrets."""
        return str(self.server.redactor.texts(pl.Series([name], dtype=pl.String))[0])

    def spellings(self, names: Iterable[str]) -> set[str]:
        return {spelling for name in names for spelling in (name, self.as_stored(name))}

    def site(self, current: str | None, **parts: Any) -> Site:
        pages = [Link(text, href, href == current) for href, text in NAVIGATION.items()]
        is_named = self.caller != ANONYMOUS_READER
        site = Site(pages, can_sign_out=self.sessions.is_signed_in(self.request), who=self.caller.name * is_named)
        return replace(site, **parts)

    def page(self, template: str, title: str, current: str | None, status: int = 200, **values: Any) -> web.Response:
        return html(render(f"console/{template}", title, self.site(current), **self._shared() | values), status)

    def fragment(self, template: str, **values: Any) -> Markup:
        return fragment(f"console/{template}", **self._shared() | values)

    def _shared(self) -> dict[str, Any]:
        return {
            "now": self.now,
            "address": address,
            "here": here(self.request),
            "has_operator": self.server.access.anyone_may("operate"),
            "may_operate": self.caller.may("operate"),
            "form_token": self.sessions.form_token(self.caller),
            "has_many_policies": len(self.policies) > 1,
        }
