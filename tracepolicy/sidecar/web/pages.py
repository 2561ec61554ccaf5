"""This module serves the web pages: incidents, an episode, the record of triggers and the review queue.

None changes the store. Links between them are relative, so they work under any prefix that a proxy gives them.
"""

import asyncio
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.stored import stored_audit
from tracepolicy.reports import live, tables
from tracepolicy.reports.document import Document, Toned
from tracepolicy.reports.html import Link, Site, audit_page, content_policy, document_page, episode_page, sign_in_page
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.sessions import Sessions
from tracepolicy.store.findings import STATES, read_findings
from tracepolicy.store.periods import affordable_since, has_episodes
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.support.durations import SECOND
from tracepolicy.support.links import PAGES

_NAVIGATION = {"./": "Incidents", "triggers": "Triggers", "review": "Review"}
_HOUR = 3600 * SECOND
_PERIODS = {"1h": _HOUR, "24h": 24 * _HOUR, "7d": 7 * 24 * _HOUR, "all": None}
_USUAL_PERIOD = "24h"
# A page is made in the sidecar's own process, at several kilobytes a finding, and must not run it out of memory.
_MOST_FINDINGS, _MOST_EPISODES = 20_000, 200_000
_ONLY_A_PART = "This page shows only a part of the episode, which is too large for one page or has lost a file."
_LISTS_AT_ONCE, _EPISODES_AT_ONCE = 1, 2
_NEXT_PAGE = re.compile(r"(episode|triggers|review|review\.csv)?(\?[!-~]*)?")
_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}


class _PeriodView(NamedTuple):
    """The period that a page shows: its name, its findings as an audit, and the links around them."""

    name: str
    audit: Audit
    site: Site


def _html(text: str, status: int = 200) -> web.Response:
    policy = {"Content-Security-Policy": f"{content_policy()}; frame-ancestors 'none'"}
    return web.Response(text=text, status=status, content_type="text/html", headers=_HEADERS | policy)


def _earliest_to_show(snapshot: Snapshot, episode: str) -> int | None:
    """Return the time from which an episode's findings fit on a page, or None if they all do."""
    latest = read_findings(snapshot.database, episode=[episode], limit=_MOST_FINDINGS, newest_first=True)
    return int(latest["time"].dt.epoch("ns").sort()[0]) if len(latest) == _MOST_FINDINGS else None


def _redirect(to: str, **headers: str) -> web.Response:
    return web.Response(status=303, headers=_HEADERS | {"Location": to} | headers)


class _PageRoutes:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._sessions = Sessions(server.access, server.store.clock)

    def incidents(self, request: web.Request, snapshot: Snapshot) -> web.Response:
        period = self._period(request, snapshot, "./")
        return _html(audit_page(period.audit, site=period.site))

    def episode(self, request: web.Request, snapshot: Snapshot) -> web.Response:
        episode, finding = request.query.get("id", ""), request.query.get("finding")
        if finding:  # a root span that came late may have moved it to another episode
            episode = next(iter(read_findings(snapshot.database, states=STATES, id=[finding])["episode"]), episode)
        since = _earliest_to_show(snapshot, episode)
        audit = stored_audit(snapshot, since=since, episodes=[episode], policy=self._server.policies[0])
        events = audit.events_of([episode])
        site = replace(self._site(request, None), notice=_ONLY_A_PART if since or audit.partial_timelines else "")
        if events.is_empty() and audit.findings.is_empty():
            cause = "This sidecar has no such episode. It may have passed its retention, or been erased."
            return _html(document_page(Document(f"Episode {episode}", Toned("faint", "NOT FOUND"), cause), site), 404)
        waiting = read_findings(snapshot.database, states=["waiting"], episode=[episode])["id"].to_list()
        actions = live.actions_on(snapshot.database, episode)
        return _html(episode_page(audit, episode, events, site, finding=finding, waiting=waiting, actions=actions))

    def triggers(self, request: web.Request, snapshot: Snapshot) -> web.Response:
        document = live.triggers_document(snapshot.database, self._server.policies[0])
        return _html(document_page(document, self._site(request, "triggers")))

    def review(self, request: web.Request, snapshot: Snapshot) -> web.Response:
        period = self._period(request, snapshot, "review")
        sheet = Link("Download the queue as CSV", f"review.csv?period={period.name}")
        return _html(document_page(live.queue_document(period.audit), replace(period.site, download=sheet)))

    def review_sheet(self, request: web.Request, snapshot: Snapshot) -> web.Response:
        sheet = "".join(tables.csv(live.queue_sheet(self._period(request, snapshot, "review").audit)))
        saving = {"Content-Disposition": 'attachment; filename="queue.csv"'}
        return web.Response(text=sheet, content_type="text/csv", headers=_HEADERS | saving)

    def _site(self, request: web.Request, current: str | None) -> Site:
        pages = [Link(text, href, href == current) for href, text in _NAVIGATION.items()]
        return Site(pages, can_sign_out=self._sessions.is_signed_in(request))

    def _period(self, request: web.Request, snapshot: Snapshot, page: str) -> _PeriodView:
        starts = {name: length and self._server.store.clock.wall() - length for name, length in _PERIODS.items()}
        if (name := request.query.get("period", "")) not in starts:
            # Imported traces may all be older, and an empty page would hide them.
            name = _USUAL_PERIOD if has_episodes(snapshot.database, starts[_USUAL_PERIOD]) else "all"
        since = affordable_since(snapshot.database, starts[name], _MOST_FINDINGS, _MOST_EPISODES)
        audit = stored_audit(snapshot, since=since, policy=self._server.policies[0], source="this sidecar")
        choices = [Link(each, f"{page}?period={each}", each == name) for each in starts]
        notice = (
            ""
            if since == starts[name]
            else "Only the newest part of this period fits on a page. For the rest, run: tracepolicy findings"
        )
        return _PeriodView(name, audit, replace(self._site(request, page), choices=choices, notice=notice))

    def guarded(self, show: Callable[[web.Request, Snapshot], web.Response], turns: asyncio.Semaphore) -> Handler:
        """Return a handler that asks for the token if need be, waits for its turn, and runs `show` in a thread."""

        def from_the_store(request: web.Request) -> web.Response:
            with self._server.snapshot() as snapshot:
                return show(request, snapshot)

        async def handle(request: web.Request) -> web.Response:
            if not self._sessions.caller_of(request):
                return _ask_for_token(request.raw_path.removeprefix(PAGES))
            async with turns:
                return await asyncio.to_thread(from_the_store, request)

        return handle

    async def sign_in(self, request: web.Request) -> web.Response:
        try:
            form = await request.post()
        except (ValueError, LookupError) as error:
            raise web.HTTPBadRequest(text="this is not the sign-in form\n") from error
        token, wanted = str(form.get("token", "")).strip(), str(form.get("next", ""))
        next_page = wanted if _NEXT_PAGE.fullmatch(wanted) else ""
        if not (cookie := self._sessions.opening(request, token)):
            return _ask_for_token(next_page, was_refused=True)
        return _redirect(f"./{next_page}", **{"Set-Cookie": cookie})

    async def sign_out(self, request: web.Request) -> web.Response:
        return _redirect("./", **{"Set-Cookie": self._sessions.closing(request)})


def _ask_for_token(next_page: str, *, was_refused: bool = False) -> web.Response:
    response = _html(sign_in_page(next_page, was_refused=was_refused), 401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _leading_to(page: str) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return _redirect(page)

    return handle


def install(server: Server) -> None:
    """Add the pages under `/ui/`, which check the token or the session's cookie themselves."""
    pages = _PageRoutes(server)
    # These have separate limits, so that someone who was paged does not wait behind a long list.
    lists, episodes = asyncio.Semaphore(_LISTS_AT_ONCE), asyncio.Semaphore(_EPISODES_AT_ONCE)
    server.unguarded.append(PAGES.rstrip("/"))
    server.app.add_routes(
        [
            web.get(PAGES, pages.guarded(pages.incidents, lists)),
            web.get(PAGES + "episode", pages.guarded(pages.episode, episodes)),
            web.get(PAGES + "triggers", pages.guarded(pages.triggers, episodes)),
            web.get(PAGES + "review", pages.guarded(pages.review, lists)),
            web.get(PAGES + "review.csv", pages.guarded(pages.review_sheet, lists)),
            web.post(PAGES + "sign-in", pages.sign_in),
            web.post(PAGES + "sign-out", pages.sign_out),
            web.get(PAGES + "sign-in", _leading_to("./")),
            *(web.get(path, _leading_to(f".{PAGES}")) for path in ("/", PAGES.rstrip("/"))),
        ]
    )
