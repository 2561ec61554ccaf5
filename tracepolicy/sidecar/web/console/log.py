"""This module makes the page of the audit log, newest first."""

from typing import Any, get_args

from aiohttp import web

from tracepolicy.sidecar.scoping import own_services
from tracepolicy.sidecar.web.console.visit import Visit, address
from tracepolicy.store import audit_log

_PAGE = 50
_FILTERS = ("action", "who", "subject")


def log_page(visit: Visit) -> web.Response:
    chosen = {name: visit.request.query.get(name, "").strip() for name in _FILTERS}
    among: dict[str, Any] = {name: [value] for name, value in chosen.items() if value}
    before, services = visit.number("before", 0), own_services(visit.snapshot.database, visit.caller, "audit_log")
    if services is not None:
        among["service"] = services or [""]  # an empty list would narrow nothing
    entries = audit_log.read_log(
        visit.snapshot.database,
        before=before or None,
        limit=_PAGE + 1,
        newest_first=True,
        **among,
    )
    return visit.page(
        "log.html",
        "Audit log",
        "log",
        chosen=chosen,
        actions=get_args(audit_log.Action),
        entries=[(each, each.as_data()) for each in entries[:_PAGE]],
        is_whole=visit.scope.is_whole,
        earlier=address("log", chosen.items()) if before else None,
        later=address("log", chosen.items(), before=entries[_PAGE - 1].number) if len(entries) > _PAGE else None,
    )
