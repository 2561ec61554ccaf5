"""This module turns a decision into OCSF events."""

from tracepolicy.model.decisions import Decision, Finding, State
from tracepolicy.model.ocsf import Event, Standing, Status, TrackedFinding, finding_event, is_closed, page_event
from tracepolicy_exporters.base import Skip

_STATUSES: dict[State, Status] = {"acknowledged": "acknowledged", "resolved": "resolved"}


def events(decision: Decision) -> list[Event]:
    """Return an event for each of a decision's findings, or one for a page that never has any. Raises `Skip`."""
    if decision.approval:
        raise Skip("a request for approval is no finding")
    if decision.findings:
        return [_finding_event(decision, each) for each in decision.findings]
    if decision.episodes:
        raise Skip("it holds no finding")
    return [page_event(decision, _of_page(decision))]


def _of_page(decision: Decision) -> Standing:
    is_new = decision.state in ("firing", "updated", "late", "test")
    return Standing() if is_new else Standing(_STATUSES.get(decision.state, "open"), decision.time_ns, decision.by)


def _standing(decision: Decision, finding: Finding) -> Standing:
    """Return a finding's standing: its page's, unless the store knows more of the finding itself."""
    page = _of_page(decision)
    if page.changed_ns is None or not isinstance(finding, TrackedFinding):
        return page
    own = finding.standing._replace(changed_ns=page.changed_ns)
    if is_closed(own.status):
        return own
    if decision.state == "resolved":
        return own._replace(status="archived")
    return page if own.status == "open" and decision.state == "acknowledged" else own


def _finding_event(decision: Decision, finding: Finding) -> Event:
    event = finding_event(
        finding,
        _standing(decision, finding),
        f"{decision.id}-{finding.id}",
        is_quiet=decision.state == "late",
        runbook=decision.runbook,
        link=decision.link,
        detail=decision.summary if decision.state in ("acted", "late") else None,
        more={"trigger": decision.trigger, "page": decision.page},
    )
    # A finding that was reopened has a new page. With its old time, a SIEM would take the earlier Close for the latest.
    if isinstance(finding, TrackedFinding) and finding.standing.status == "open":
        event["time"] = max(event["time"], min(finding.standing.changed_ns or 0, decision.time_ns) // 10**6)
    return event
