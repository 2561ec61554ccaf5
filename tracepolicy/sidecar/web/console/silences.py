"""This module makes the page of silences, and carries out its forms."""

from collections.abc import Mapping

from aiohttp import web

from tracepolicy.sidecar import operating
from tracepolicy.sidecar.callers import NotAllowed
from tracepolicy.sidecar.web.console.view import LABELS
from tracepolicy.sidecar.web.console.visit import Form, Visit, field_of, redirect
from tracepolicy.store import silences

_USUAL_MATCHERS = ("rule", "service", "environment", "policy", "episode")
_USUAL_LENGTH = "2h"
_MOST_EXPIRED = 100


def silences_page(visit: Visit) -> web.Response:
    """Show the silences. Matchers in the address fill in the form for a new one."""
    return _page(visit, visit.request.query)


def _page(visit: Visit, filled: Mapping[str, str], mistake: str = "") -> web.Response:
    own = [each for each in silences.latest(visit.snapshot.database) if operating.is_callers(each, visit.caller)]
    active = [each for each in own if each.as_data(visit.now)["state"] == "active"]
    names = dict.fromkeys((*_USUAL_MATCHERS, *silences.MATCHERS))
    fields = [(name, LABELS.get(name, name.capitalize()), filled.get(name, "")) for name in names]
    return visit.page(
        "silences.html",
        "Silences",
        "silences",
        400 if mistake else 200,
        active=active[::-1],
        doubts={each.id: list(silences.doubts(each, visit.policies)) for each in active},
        expired=[each for each in own if each.ended_by or each.ends_ns <= visit.now][:_MOST_EXPIRED],
        usual=fields[: len(_USUAL_MATCHERS)],
        others=fields[len(_USUAL_MATCHERS) :],
        is_filled=any(value for *_, value in fields) or bool(mistake),
        length=filled.get("for", _USUAL_LENGTH),
        reason=filled.get("reason", ""),
        mistake=mistake,
    )


def start_silence(visit: Visit, form: Form) -> web.Response:
    filled = {name: field_of(form, name).strip() for name in (*silences.MATCHERS, "for", "reason")}
    matchers = {name: filled[name] for name in silences.MATCHERS if filled[name]}
    try:
        silence = operating.start_silence(visit.server, visit.caller, matchers, filled["for"], filled["reason"])
    except (silences.SilenceError, NotAllowed) as error:
        return _page(visit, filled, str(error))  # with all that was typed
    return redirect(f"silences#silence-{silence.id}")


def end_silence(visit: Visit, form: Form) -> web.Response:
    silence = operating.end_silence(visit.server, visit.caller, field_of(form, "id"))
    return redirect(f"silences#silence-{silence.id}")
