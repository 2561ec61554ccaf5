"""This module makes the status page: who sends spans, what judges them, and what is wrong with either."""

from collections import defaultdict
from typing import NamedTuple

from aiohttp import web

from tracepolicy.accounting import Account
from tracepolicy.accounting.suspects import suspect_gaps
from tracepolicy.auditing.gaps import remedy
from tracepolicy.auditing.traffic import SET_ENVIRONMENT
from tracepolicy.model.errors import Diagnostic, Gap
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, english
from tracepolicy.sidecar.evaluate.threshold_watch import THRESHOLDS
from tracepolicy.sidecar.policy_files import Failure
from tracepolicy.sidecar.web.console.health import Covered, Health
from tracepolicy.sidecar.web.console.view import View, ViewPeriod
from tracepolicy.sidecar.web.console.visit import Visit
from tracepolicy.store.finding_queries import Filter, count_unverifiable

_MOST_SERVICES = 500
_COVER_IT = "add it to a policy's `applies_to`, or add a policy for it"
_Origin = tuple[str, str | None]  # a service, and an environment if a gap is only there


class _ServiceRow(NamedTuple):
    covered: Covered
    last_span: int
    gaps: list[Gap]


class _PolicyRow(NamedTuple):
    policy: Policy
    applies_to: str
    rules: list[tuple[str, str, str, str]]  # the id, the severity, the mode, and what it demands
    gaps: list[Gap]
    warnings: list[str]


class _FailedFile(NamedTuple):
    name: str
    kept: list[Policy]
    mistakes: list[Diagnostic]


def status_page(visit: Visit) -> web.Response:
    view = View.read(visit.request.rel_url.raw_query_string)
    period = ViewPeriod.of(view, visit)
    health, timeline = Health(visit, period), visit.server.store.clock.timeline
    gaps = _gaps_by_origin(visit, health, period)
    services = []
    for covered in health.services:
        name, environment = covered.service[:2]
        own = [Gap("it makes calls, and no policy covers it", _COVER_IT)] * covered.is_gap
        if covered.lacks_environment:
            own = [Gap("its spans name no environment, so its own policy cannot judge them", SET_ENVIRONMENT)]
        own += gaps[name, environment] + (gaps[name, None] if covered.policies else [])
        services.append(_ServiceRow(covered, timeline.to_wall(covered.service.arrived), list(dict.fromkeys(own))))
    services.sort(key=lambda row: (not row.gaps, row.covered.service[:2]))
    judged = (row for row in services if not (row.covered.is_gap or row.covered.lacks_environment))
    with_gaps = len({row.covered.service.service for row in judged if row.gaps})
    return visit.page(
        "status.html",
        "Status",
        "status",
        choices=period.choices(view, "status"),
        health=health,
        doubts=[*health.doubts, *[f"{counted(with_gaps, 'service')} with gaps"] * bool(with_gaps)],
        services=services[:_MOST_SERVICES],
        more_services=max(0, len(services) - _MOST_SERVICES),
        policies=[_policy_row(visit, health, account) for account in health.accounts],
        failures=[_failed_file(visit, failure) for failure in health.failures],
    )


def _gaps_by_origin(visit: Visit, health: Health, period: ViewPeriod) -> dict[_Origin, list[Gap]]:
    gaps: dict[_Origin, list[Gap]] = defaultdict(list)
    for account in health.accounts:
        for (service,), suspects in health.suspects_of(account).partition_by("service", as_dict=True).items():
            gaps[service or "", None] += suspect_gaps(suspects)
    accounts = {account.policy.name: account for account in health.accounts}
    chosen = Filter({}, period.since, period.until, visit.scope.services)
    for each in count_unverifiable(visit.snapshot.database, chosen):
        if each.policy in accounts:
            what = f"{each.rule} could not check {counted(each.findings, 'event')}: {each.reason.replace('_', ' ')}"
            how = remedy(each.reason, each.dialect, each.service, accounts[each.policy])
            gaps[each.service or "", each.environment or ""].append(Gap(what, how))
    return gaps


def _policy_row(visit: Visit, health: Health, account: Account) -> _PolicyRow:
    policy = account.policy
    rules = [(rule.id, str(rule.severity), str(rule.mode), english.read_back(rule)) for rule in policy.rules]
    gaps = list(health.blind_gaps_of(account))
    if not visit.scope.owns(policy):  # its other services, and what their traffic shows, are not the caller's
        return _PolicyRow(policy, "your services and others", rules, gaps, [])
    thresholds = visit.server.app[THRESHOLDS].warnings
    warnings = [each.text for each in thresholds if each.policy == policy.name]
    return _PolicyRow(policy, str(policy.applies_to or "every service"), rules, gaps, [*warnings, *account.warnings])


def _failed_file(visit: Visit, failure: Failure) -> _FailedFile:
    kept = list(filter(visit.scope.sees, failure.kept.values()))
    if all(map(visit.scope.owns, failure.kept.values())):
        return _FailedFile(failure.reference, kept, failure.error.diagnostics)
    return _FailedFile(", ".join(policy.name for policy in kept), kept, [])
