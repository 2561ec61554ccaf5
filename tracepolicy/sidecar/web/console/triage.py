"""This module makes the forms for triage on an episode's page, and carries out those and the list's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aiohttp import web
from markupsafe import Markup

from tracepolicy.auditing.audit import Audit
from tracepolicy.authoring.false_alarms import offer_exception
from tracepolicy.reports.html import Link
from tracepolicy.reports.incidents import worst_first
from tracepolicy.sidecar import operating
from tracepolicy.sidecar.web.console.visit import Form, RefusedVisit, Visit, field_of, next_page, redirect
from tracepolicy.store import finding_queries
from tracepolicy.store.finding_queries import ListedFinding
from tracepolicy.store.triage import CLOSED

_MOST_LISTED = 20  # of an incident's findings


class _Incident(NamedTuple):
    """The findings of one rule in an episode. `first` is the one that the page shows, or else the worst."""

    first: ListedFinding
    findings: list[ListedFinding]
    statuses: Counter[str]
    through: int


def triage_parts(
    visit: Visit,
    audit: Audit,
    listed: Sequence[ListedFinding],
    named: ListedFinding | None,
    back: str,
    policies: Sequence[Link],
) -> dict[str, Markup]:
    """Return the `toolbar` above an episode, with Acknowledge in it, and the `panel` below, which has the rest."""
    by_id, by_rule = {each.id: each for each in listed}, dict[str, list[ListedFinding]]()
    for finding in dict.fromkeys([named and named.id, *worst_first(audit.findings)["id"]]):
        if finding in by_id:
            by_rule.setdefault(by_id[finding].rule, []).append(by_id[finding])
    incidents = [
        _Incident(own[0], own[:_MOST_LISTED], Counter(each.triage for each in own), max(each.number for each in own))
        for own in by_rule.values()
    ]
    # An offer is tried on the episode before it is made, so only the finding that the page shows gets one.
    shown = next((each.first for each in incidents[:1] if each.first.triage == "false_alarm"), None)
    offer = shown and offer_exception(visit.snapshot, audit.policy, shown.id, visit.caller.has)
    is_withdrawn = named and named.state == "withdrawn"  # the page is then about none of the incidents
    return {
        "toolbar": visit.fragment(
            "toolbar.html", incidents=[] if is_withdrawn else incidents, back=back, policies=policies
        ),
        "panel": visit.fragment("triage.html", incidents=incidents, back=back, offer=offer),
    }


def page_panel(visit: Visit, page: str) -> Markup:
    """Return the form that triages every finding of one page, such as a storm's."""
    findings = finding_queries.of_page(visit.snapshot.database, page, visit.scope.services)
    statuses, through = Counter(status for *_, status in findings), max(findings, default=(0,))[0]
    return visit.fragment("page_triage.html", page=page, findings=findings, statuses=statuses, through=through)


def triage_findings(visit: Visit, form: Form) -> web.Response:
    """Triage the findings that are ticked, all that a list showed, or all of an incident or of a page."""
    status, which = field_of(form, "status"), field_of(form, "which")
    if which == "incident":
        ids = _of_incident(visit, form, status)
    elif which == "page":
        found = finding_queries.of_page(visit.snapshot.database, field_of(form, "page"), visit.scope.services)
        through = _through(form)
        ids = _to_change({finding: was for number, finding, was in found if number <= through}, status)
    else:
        ids = field_of(form, "shown").split() if which == "shown" else form.get("finding", [])
    if not ids:
        raise RefusedVisit(400, "no finding is ticked, so nothing was changed")
    operating.triage_findings(visit.server, visit.caller, ids, status, field_of(form, "note"))
    return redirect(next_page(field_of(form, "next")))


def _of_incident(visit: Visit, form: Form, status: str) -> list[str]:
    """Return an incident's findings, without those that came after the page was made, which nobody has seen."""
    database = visit.snapshot.database
    finding = finding_queries.find(database, field_of(form, "finding"))
    if not finding or not visit.caller.has(finding.service):
        raise RefusedVisit(404, "there is no such finding")
    statuses = finding_queries.incident_of(database, finding, _through(form), visit.scope.services)
    return _to_change(statuses, status) or [finding.id]


def _through(form: Form) -> int:
    through = field_of(form, "through")
    if not (through.isascii() and through.isdigit() and len(through) < 19):
        raise RefusedVisit(400, "`through` must be a whole number")
    return int(through)


def _to_change(statuses: Mapping[str, str], status: str) -> list[str]:
    """Return those of several findings that get a status. To acknowledge them does not reopen those that are closed."""
    unclosed = [each for each, was in statuses.items() if was not in CLOSED] if status == "acknowledged" else []
    return unclosed or list(statuses)
