"""This module makes the approver's pages, and carries out their form."""

from typing import Any, NamedTuple

import polars as pl
from aiohttp import web
from markupsafe import escape

from tracepolicy.engine.rendering import describe
from tracepolicy.events import Needs, build_events
from tracepolicy.events.coverage import seen_by_rules
from tracepolicy.model.content import decode_json
from tracepolicy.model.inbox import STATUSES, Request
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.reports.html.exact_text import editable, exact, fields_of
from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar.callers import NotAllowed
from tracepolicy.sidecar.decide.call_history import SMALL_EPISODE, read_history
from tracepolicy.sidecar.inbox import answering, arguments, records
from tracepolicy.sidecar.inbox.requests import INBOX
from tracepolicy.sidecar.scoping import own_events, own_services
from tracepolicy.sidecar.web.console.visit import Form, Visit, address, field_of, redirect
from tracepolicy.spans.from_records import span_rows
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import approvals

_PAGE, _MOST_CLOSED = 100, 30
_MOST_EVENTS, _MOST_MESSAGES, _LONGEST_MESSAGE, _LONGEST_RESULT = 20, 3, 2000, 300
_LONGEST_EDITABLE = 32_000  # characters
_STATUSES = {answering.BadAnswer: 400, NotAllowed: 403, answering.Closed: 409}


class _History(NamedTuple):
    messages: list[str]  # the user's last
    events: list[dict[str, Any]]
    earlier: int  # how many events came before those
    is_whole: bool


def approvals_page(visit: Visit) -> web.Response:
    database, inbox = visit.snapshot.database, visit.server.app[INBOX]
    waiting, closed, after = dict[int, Request](), dict[int, Request](), visit.number("after", 0)
    if (services := own_services(database, visit.caller, "approvals")) != []:
        waiting = approvals.read(database, after=after, limit=_PAGE + 1, status=["pending"], service=services or ())
        closed = approvals.read(
            database, limit=_MOST_CLOSED, newest_first=True, status=STATUSES[1:], service=services or ()
        )

    def rows(requests: list[Request]) -> list[tuple[Request, str]]:
        return [(each, arguments.quoted(each.arguments, inbox.policy_of(each))) for each in requests]

    return visit.page(
        "approvals.html",
        "Approvals",
        "approvals",
        waiting=rows(list(waiting.values())[:_PAGE]),
        count=approvals.waiting(database, services)[0],
        closed=rows(list(closed.values())),
        earlier="approvals" if after else None,
        later=address("approvals", after=list(waiting)[_PAGE - 1]) if len(waiting) > _PAGE else None,
    )


def approval_page(visit: Visit) -> web.Response:
    return _page(visit, visit.request.query.get("id", ""), {})


def _page(visit: Visit, name: str, form: Form, mistake: str = "", status: int = 200) -> web.Response:
    inbox = visit.server.app[INBOX]
    request = answering.visible(inbox, visit.caller, name)
    policy = inbox.policy_of(request)
    shown, original = (each and arguments.shown(each, policy) for each in (request.arguments, request.action.arguments))
    draft = editable(shown) if shown and shown.startswith("{") else ""
    # What was typed is put back, unless it rests on arguments that someone else has since changed.
    typed = field_of(form, "arguments") if status != _STATUSES[answering.Closed] else ""
    return visit.page(
        "approval.html",
        f"Approve {mask(request.action.tool)[:100]}?",
        "approvals",
        status,
        request=request,
        state=request.status_at(visit.now),
        exact=lambda text: exact(mask(text)),
        fields=fields_of(decode_json(shown)) if shown and shown != "{}" else [],
        original=fields_of(decode_json(original)) if request.changed and original else [],
        hides=bool(shown and request.arguments and arguments.stand_ins(shown, request.arguments)),
        inventory=_inventory(request, policy),
        description=policy.tool(request.action.tool).description,
        demands=[each for each in inbox.demands(request) if visit.scope.sees(each.policy)],
        history=_history(visit, request, policy),
        draft=escape(typed or draft) if len(draft) <= _LONGEST_EDITABLE else "",
        is_edited=bool(typed) and typed.split() != draft.split(),
        reason=field_of(form, "reason"),
        mistake=mistake,
        caller=visit.caller,
    )


def _inventory(request: Request, policy: Policy) -> dict[str, Any]:
    """Return the effect and the scope of the call, which may turn on its arguments."""
    call = span_rows([records.trial_call(request, request.opened_ns)])
    events = build_events(call, policy, Needs.without_rules(policy)).table
    return next(events.filter(kind="call")["effect", "scope"].iter_rows(named=True), {"effect": None, "scope": None})


def _history(visit: Visit, request: Request, policy: Policy) -> _History:
    """Return what happened in the episode until the request was closed, with the calls that may still be running."""
    snapshot, episode = visit.snapshot, request.action.episode
    traces = [request.call.key[0]]
    history = read_history(snapshot.database, snapshot.folder, traces, [episode], SCHEMA.to_frame(), SMALL_EPISODE)
    events = seen_by_rules(own_events(visit.caller, history.rows.select(SCHEMA.names()), policy, episode))
    events = events.filter(pl.col("kind") != "model", pl.col("start_ns") < (request.closed_ns or visit.now))
    own_spans = [request.call.key[1], *(each.span[1] for each in request.answers)]
    events = events.filter(~pl.col("span_id").is_in(own_spans).fill_null(False))
    redactor = DisplayRedactor(policy)
    said = redactor.texts(events.filter(kind="message")["text"].drop_nulls().tail(_MOST_MESSAGES))
    last = redactor.events(events.tail(_MOST_EVENTS))
    table = last.select("kind", "start_ns", "outcome", result=pl.coalesce("error", "result", "result_text"))
    rows = table.with_columns(what=describe(last)).to_dicts() if len(last) else []
    return _History(
        [_cut(each, _LONGEST_MESSAGE) for each in said],
        [each | {"result": _cut(each["result"] or "", _LONGEST_RESULT)} for each in rows],
        len(events) - len(last),
        history.window.is_whole,
    )


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def answer(visit: Visit, form: Form) -> web.Response:
    name, decision, seen = (field_of(form, key) for key in ("id", "decision", "answers"))
    try:
        given = _arguments(field_of(form, "arguments")) if decision == "approved" else None
        answers = int(seen) if seen.isascii() and seen.isdigit() and len(seen) < 9 else 0
        answering.answer(
            visit.server.app[INBOX], visit.caller, name, decision, field_of(form, "reason"), given, answers
        )
    except (answering.BadAnswer, answering.Closed, NotAllowed) as error:
        return _page(visit, name, form, str(error), _STATUSES[type(error)])
    return redirect(address("approval", id=name))


def _arguments(text: str) -> dict[str, Any] | None:
    try:
        given = decode_json(text) if text else None
    except (ValueError, RecursionError, ArithmeticError) as error:
        raise answering.BadAnswer(f"the arguments are not JSON: {error}") from error
    if text and not isinstance(given, dict):
        raise answering.BadAnswer("the arguments must be a JSON object")
    return given
