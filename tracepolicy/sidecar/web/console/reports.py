"""This module makes the pages that are documents: the record of triggers, and the review queue with its sheet."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl
from aiohttp import web

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.stored import stored_audit
from tracepolicy.policy import Policy
from tracepolicy.reports import live, live_queue, tables
from tracepolicy.reports.html import Link, document_page
from tracepolicy.sidecar.web.console.audits import of_services, own_messages, with_findings
from tracepolicy.sidecar.web.console.triage import page_panel
from tracepolicy.sidecar.web.console.view import View, ViewPeriod
from tracepolicy.sidecar.web.console.visit import HEADERS, Visit, html
from tracepolicy.store.episode_queries import read_parts
from tracepolicy.store.findings import read_findings
from tracepolicy.store.periods import affordable_since
from tracepolicy.store.services import read_services

# The queue is drawn in the sidecar's own process, at several kilobytes a finding, and must not run it out of memory.
MOST_FINDINGS, _MOST_EPISODES = 20_000, 200_000
_ONLY_THE_NEWEST = "Only the newest part of this period fits on a page. For the rest, run: tracepolicy review"


class _QueueSource(NamedTuple):
    view: View
    period: ViewPeriod
    audit: Audit
    is_whole: bool


def triggers_page(visit: Visit) -> web.Response:
    database, query = visit.snapshot.database, visit.request.query
    document = live.triggers_document(database, visit.policies, may_see=visit.scope.may_see, query=query)
    toolbar = page_panel(visit, query["page"]) if "page" in query else ""
    return html(document_page(document, visit.site("triggers", toolbar=toolbar)))


def review_page(visit: Visit) -> web.Response:
    view, period, audit, is_whole = _queue_source(visit)
    names = view.all("policy") or [policy.name for policy in visit.policies]
    document = replace(live_queue.queue_document(audit), title=f"Review of {names[0]}" if len(names) == 1 else "Review")
    site = visit.site(
        "review",
        choices=period.choices(view, "review"),
        download=Link("Download the queue as CSV", view.link("review.csv", period=period.name)),
        notice="" if is_whole else _ONLY_THE_NEWEST,
        toolbar=visit.fragment("policies.html", view=view, names=[policy.name for policy in visit.policies]),
    )
    return html(document_page(document, site))


def review_sheet(visit: Visit) -> web.Response:
    sheet = "".join(tables.csv(live_queue.queue_sheet(_queue_source(visit).audit)))
    saving = {"Content-Disposition": 'attachment; filename="queue.csv"'}
    return web.Response(text=sheet, content_type="text/csv", headers=HEADERS | saving)


def _queue_source(visit: Visit) -> _QueueSource:
    """Gather what the queue is drawn from: every policy's findings, or those of the policy that the address names."""
    asked = View.read(visit.request.rel_url.raw_query_string)
    view = View(tuple(each for each in asked.parameters if each[0] in ("period", "policy")))
    period, database, services = ViewPeriod.of(view, visit), visit.snapshot.database, visit.scope.services
    since = affordable_since(database, period.since, MOST_FINDINGS, _MOST_EPISODES)
    findings = of_services(read_findings(database, since=since, policy=view.all("policy")), services)
    if messages := own_messages(visit, findings["id"].to_list()):
        findings = findings.with_columns(message=pl.col("id").replace_strict(messages, default=pl.col("message")))
    named = [policy for policy in visit.policies if policy.name in (view.all("policy") or [policy.name])]
    if all(policy.applies_to for policy in named):  # an episode that nothing judged must not be offered as clean
        origins = (each for each in read_services(database) if any(one.covers(*each[:2]) for one in named))
        services = list(visit.scope.among([each.service for each in origins]) or ())
    policy = next(iter(named or visit.policies), Policy())
    audit = stored_audit(visit.snapshot, since=since, policy=policy, source="this sidecar")
    narrowed = with_findings(audit, findings, read_parts(database, services, since))
    return _QueueSource(view, period, narrowed, since == period.since)
