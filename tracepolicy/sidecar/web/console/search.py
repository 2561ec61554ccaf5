"""This module makes the page that searches all episodes, whether or not they have a finding."""

from aiohttp import web

from tracepolicy.sidecar.web.console.visit import RefusedVisit, Visit, address
from tracepolicy.store.episode_queries import count_unjudged, search

_PAGE = 50
_LONGEST_TEXT = 2000


def search_page(visit: Visit) -> web.Response:
    text, page = visit.request.query.get("q", "").strip(), visit.number("page", 1)
    if len(text) > _LONGEST_TEXT:
        raise RefusedVisit(400, f"a search may have {_LONGEST_TEXT:,} characters")
    database, services = visit.snapshot.database, visit.scope.services
    found = search(database, services, text, visit.spellings([text]), (page - 1) * _PAGE, _PAGE + 1)
    text = visit.as_stored(text)
    return visit.page(
        "episodes.html",
        "Episodes",
        "episodes",
        text=text,
        found=found[:_PAGE],
        is_covered=lambda each: visit.covers(each.origins),
        unjudged=count_unjudged(database, services),
        earlier=address("episodes", q=text, page=page - 1) if page > 1 else None,
        later=address("episodes", q=text, page=page + 1) if len(found) > _PAGE else None,
    )
