"""This module makes an episode's page, as one policy sees the episode and as far as the caller may."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl
from aiohttp import web

from tracepolicy.auditing.stored import TIMELINE_MEMORY, stored_audit
from tracepolicy.events.coverage import seen_by_rules
from tracepolicy.policy import Policy
from tracepolicy.policy.sets import closest
from tracepolicy.reports import live
from tracepolicy.reports.html import Link, episode_page
from tracepolicy.sidecar.scoping import own_events, with_own_evidence
from tracepolicy.sidecar.web.console.audits import of_services, with_findings
from tracepolicy.sidecar.web.console.reports import MOST_FINDINGS
from tracepolicy.sidecar.web.console.triage import triage_parts
from tracepolicy.sidecar.web.console.view import View
from tracepolicy.sidecar.web.console.visit import RefusedVisit, Visit, address, html
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import finding_queries, windows
from tracepolicy.store.episodes import read_by_service
from tracepolicy.store.finding_queries import Filter, ListedFinding
from tracepolicy.store.findings import read_findings

_NOT_FOUND = "this sidecar has no such episode. It may have passed its retention, or been erased"
_ONLY_A_PART = "This page shows only a part of the episode, which is too large for one page or has lost a file."
_ONLY_YOURS = "You see only your own services' events. The rules also count other services' approvals and stops."
_NOT_COVERED = "No policy covers a service that made calls in this episode, so those calls were not judged."
_MOST_POLICIES = 100
_Origins = Sequence[tuple[str, str, int]]  # each service and environment in an episode with its calls, busiest first


class _Seen(NamedTuple):
    policy: Policy
    events: pl.DataFrame
    is_whole: bool


def episode_view(visit: Visit) -> web.Response:
    query, database, services = visit.request.query, visit.snapshot.database, visit.scope.services
    named = finding_queries.find(database, query.get("finding", ""))
    named = named if named and visit.caller.has(named.service) else None
    episode = named.episode if named else query.get("id", "")  # a late root may have moved it to another episode
    parts = of_services(read_by_service(database, [episode]), services).sort("calls", "service", descending=True)
    origins = parts["service", "environment", "calls"].rows()
    counts = _findings_by_policy(visit, episode, origins)
    name = named.policy if named else query["policy"] if query.get("policy") in counts else next(iter(counts), "")
    chosen = Filter({"episode": [episode], "policy": [name]}, services=services)
    listed = finding_queries.read_page(database, chosen, "newest", 0, MOST_FINDINGS)
    since = listed[-1].time_ns if len(listed) == MOST_FINDINGS else None
    seen = _seen(visit, episode, _policies_to_try(visit, origins, name, named or next(iter(listed), None)))
    if seen.events.is_empty() and not listed and not named:
        raise RefusedVisit(404, _NOT_FOUND)

    found = _own_findings(visit, read_findings(database, since=since, episode=[episode], policy=[name]))
    audit = stored_audit(visit.snapshot, since=since, episodes=[episode], policy=seen.policy)
    audit = replace(with_findings(audit, found), raw_events_of=lambda _: seen.events)
    notices = {
        _ONLY_A_PART: since or not seen.is_whole,
        _ONLY_YOURS: not visit.scope.is_whole,
        _NOT_COVERED: not visit.covers(origins),
    }
    back = View.read(query.get("back", "")).query
    policies = [
        Link(f"{each} ({number:,})", address("episode", id=episode, policy=each, back=back), each == name)
        for each, number in counts.items()
    ]
    forms = triage_parts(visit, audit, listed, named, back, policies if counts.keys() - {name} else [])
    page = episode_page(
        audit,
        episode,
        audit.events_of([episode]),
        visit.site(None, notice=" ".join(text for text, applies in notices.items() if applies), **forms),
        finding=query.get("finding"),
        waiting=[each.id for each in listed if each.state == "waiting"],
        false_alarms=[each.id for each in listed if each.triage == "false_alarm"],
        withdrawn=_own_findings(visit, read_findings(database, states=["withdrawn"], id=[named.id])) if named else None,
        actions=live.actions_on(database, episode, may_see=visit.scope.may_see),
    )
    return html(page)


def _own_findings(visit: Visit, findings: pl.DataFrame) -> pl.DataFrame:
    return with_own_evidence(visit.snapshot, visit.caller, of_services(findings, visit.scope.services))


def _seen(visit: Visit, episode: str, policies: Iterable[Policy]) -> _Seen:
    """Return the episode as the first of these policies that knows it sees it, or else as the first of them."""
    window = windows.latest(visit.snapshot.database, visit.snapshot.folder, episodes=[episode], most=TIMELINE_MEMORY)
    rows, first = window.rows.select(SCHEMA.names()), None
    for policy in policies:
        seen = _Seen(policy, seen_by_rules(own_events(visit.caller, rows, policy, episode)), window.is_whole)
        if len(seen.events) or rows.is_empty():
            return seen
        first = first or seen
    assert first
    return first


def _findings_by_policy(visit: Visit, episode: str, origins: _Origins) -> dict[str, int]:
    """Count each policy's findings, worst first. A policy with none is there if it is the closest to some agent."""
    chosen = Filter({"episode": [episode]}, services=visit.scope.services)
    groups = finding_queries.read_groups(visit.snapshot.database, chosen, ["policy"], _MOST_POLICIES)
    counts = {str(each.values[0]): sum(each.by_verdict.values()) for each in groups}
    for service, environment, calls in origins:
        if calls and visit.covers([(service, environment, calls)]):
            counts.setdefault(closest(visit.policies, service, environment).name, 0)
    return counts


def _policies_to_try(visit: Visit, origins: _Origins, name: str, finding: ListedFinding | None) -> Iterator[Policy]:
    """Yield the policies through which to read an episode, closest first. Each may name episodes in its own way."""
    places = [each[:2] for each in origins] or [("", "")]
    service, environment = (finding.service, finding.environment) if finding else places[0]
    first = closest(visit.policies, service, environment, name)
    yield first
    if not finding:  # a finding is shown with its own policy's rule, even if its spans are gone
        yield from (each for each in visit.policies if each is not first and any(each.covers(*one) for one in places))
        yield Policy()
