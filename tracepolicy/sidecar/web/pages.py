"""This module gives the web pages their addresses, and checks who asks for one and who posts a form.

Links between the pages are relative, so they work under any prefix that a proxy gives them.
"""

import asyncio
import sqlite3
from collections.abc import Callable
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.typedefs import Handler

from tracepolicy.model.errors import Error
from tracepolicy.reports.html import sign_in_page
from tracepolicy.sidecar import operating
from tracepolicy.sidecar.callers import Caller, NotAllowed
from tracepolicy.sidecar.inbox.requests import NoSuchRequest
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.console import approvals, episode, findings, log, reports, search, silences, status, triage
from tracepolicy.sidecar.web.console.visit import Form, RefusedVisit, Visit, field_of, here, html, next_page, redirect
from tracepolicy.sidecar.web.sessions import Sessions
from tracepolicy.store.layout import StoreError
from tracepolicy.store.triage import NoSuchFinding, TriageError, Withdrawn
from tracepolicy.support.links import PAGES

_LISTS_AT_ONCE, _EPISODES_AT_ONCE, _REPORTS_AT_ONCE, _FORMS_AT_ONCE = 2, 2, 1, 2
_LARGEST_FORM = 512 << 10
_NOT_OUR_FORM = "this form is not from one of this sidecar's pages, or is out of date; load the page again"
_STATUSES: dict[type[Error], int] = {
    NotAllowed: 403,
    operating.NoSuchSilence: 404,
    NoSuchFinding: 404,
    NoSuchRequest: 404,
    Withdrawn: 409,
    TriageError: 400,
}


class _PageRoutes:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._sessions = Sessions(server.access, server.store.clock)

    def showing(self, show: Callable[[Visit], web.Response], turns: asyncio.Semaphore) -> Handler:
        """Return a handler that asks for the token if need be, waits for its turn, and runs `show` in a thread."""

        async def handle(request: web.Request) -> web.Response:
            if not (caller := self._sessions.caller_of(request)):
                return _ask_for_token(here(request))
            async with turns:
                return await asyncio.to_thread(self._answer, request, caller, show, {})

        return handle

    def acting(self, act: Callable[[Visit, Form], web.Response], turns: asyncio.Semaphore) -> Handler:
        """Return a handler that carries out a form, if it comes from one of our own pages."""

        async def handle(request: web.Request) -> web.Response:
            form = await _form_of(request)
            if not (caller := self._sessions.caller_of(request)):
                return _ask_for_token(field_of(form, "next"))

            def checked(visit: Visit) -> web.Response:
                if not self._sessions.is_own_form(request, caller, field_of(form, "form_token")):
                    raise RefusedVisit(403, _NOT_OUR_FORM)
                return act(visit, form)

            async with turns:
                return await asyncio.to_thread(self._answer, request, caller, checked, form)

        return handle

    def _answer(
        self, request: web.Request, caller: Caller, answer: Callable[[Visit], web.Response], form: Form
    ) -> web.Response:
        with self._server.snapshot() as snapshot:
            visit = Visit(self._server, self._sessions, request, caller, snapshot)
            try:
                return answer(visit)
            except RefusedVisit as refusal:
                code, cause = refusal.status, str(refusal)
            except tuple(_STATUSES) as error:
                code, cause = next(each for kind, each in _STATUSES.items() if isinstance(error, kind)), str(error)
            except (StoreError, sqlite3.OperationalError) as error:
                code, cause = 503, f"the store failed: {error}"
            typed = field_of(form, "note") or field_of(form, "reason")
            back = next_page(field_of(form, "next"))
            word = {404: "NOT FOUND", 503: "ERROR"}.get(code, "REFUSED")
            return visit.page(
                "refusal.html", word.capitalize(), None, code, word=word, cause=cause, back=back, typed=typed
            )

    async def ask_for_token(self, request: web.Request) -> web.Response:
        return html(sign_in_page(request.query.get("next", "")))

    async def sign_in(self, request: web.Request) -> web.Response:
        form = await _form_of(request)
        if not (cookie := self._sessions.opening(request, field_of(form, "token").strip())):
            return _ask_for_token(field_of(form, "next"), was_refused=True)
        return redirect(next_page(field_of(form, "next")), **{"Set-Cookie": cookie})

    async def sign_out(self, request: web.Request) -> web.Response:
        if self._server.access.is_cross_site(request):
            raise web.HTTPForbidden(text=f"{_NOT_OUR_FORM}\n")
        return redirect("./", **{"Set-Cookie": self._sessions.closing(request)})


async def _form_of(request: web.Request) -> Form:
    if request.content_type != "application/x-www-form-urlencoded":
        raise web.HTTPBadRequest(text="this is not one of the console's forms\n")
    body = await request.clone(client_max_size=_LARGEST_FORM).read()
    return parse_qs(body.decode(errors="replace"))


def _ask_for_token(wanted: str, *, was_refused: bool = False) -> web.Response:
    response = html(sign_in_page(wanted, was_refused=was_refused), 401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _lead_to_the_pages(request: web.Request) -> web.Response:
    query = request.rel_url.raw_query_string
    return redirect(f".{PAGES}" + f"?{query}" * bool(query))


def install(server: Server) -> None:
    """Add the pages under `/ui/`, which check the token or the session's cookie themselves."""
    pages = _PageRoutes(server)
    # These have separate limits, so that someone who was paged does not wait behind a long list.
    lists, episodes, documents, forms = map(
        asyncio.Semaphore, (_LISTS_AT_ONCE, _EPISODES_AT_ONCE, _REPORTS_AT_ONCE, _FORMS_AT_ONCE)
    )
    server.unguarded.append(PAGES.rstrip("/"))
    server.app.add_routes(
        [
            web.get(PAGES, pages.showing(findings.findings_page, lists)),
            web.get(PAGES + "episodes", pages.showing(search.search_page, lists)),
            web.get(PAGES + "episode", pages.showing(episode.episode_view, episodes)),
            web.get(PAGES + "approvals", pages.showing(approvals.approvals_page, lists)),
            web.get(PAGES + "approval", pages.showing(approvals.approval_page, episodes)),
            web.get(PAGES + "silences", pages.showing(silences.silences_page, forms)),
            web.get(PAGES + "status", pages.showing(status.status_page, lists)),
            web.get(PAGES + "log", pages.showing(log.log_page, lists)),
            web.get(PAGES + "triggers", pages.showing(reports.triggers_page, episodes)),
            web.get(PAGES + "review", pages.showing(reports.review_page, documents)),
            web.get(PAGES + "review.csv", pages.showing(reports.review_sheet, documents)),
            web.post(PAGES + "triage", pages.acting(triage.triage_findings, forms)),
            web.post(PAGES + "approval", pages.acting(approvals.answer, forms)),
            web.post(PAGES + "silences", pages.acting(silences.start_silence, forms)),
            web.post(PAGES + "end-silence", pages.acting(silences.end_silence, forms)),
            web.get(PAGES + "sign-in", pages.ask_for_token),
            web.post(PAGES + "sign-in", pages.sign_in),
            web.post(PAGES + "sign-out", pages.sign_out),
            *(web.get(path, _lead_to_the_pages) for path in ("/", PAGES.rstrip("/"))),
        ]
    )
