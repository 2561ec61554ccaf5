"""This module writes a finding as an OCSF Detection Finding, the same in reports, the API, files and webhooks."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from tracepolicy.model.decisions import Decision, Finding, Release

SCHEMA_VERSION = "1.8.0"
Event = dict[str, Any]
# The statuses of triage, and two that are not a person's: late spans undid the finding, or its page ended without it.
Status = Literal["open", "acknowledged", "resolved", "false_alarm", "withdrawn", "archived"]

_CLASS = 2004
_CREATE, _UPDATE, _CLOSE = (1, "Create"), (2, "Update"), (3, "Close")
_STATUSES = {
    "open": (1, "New"),
    "acknowledged": (2, "In Progress"),
    "false_alarm": (3, "Suppressed"),
    "resolved": (4, "Resolved"),
    "archived": (5, "Archived"),
    "withdrawn": (6, "Deleted"),
}
_SEVERITIES = {"informational": 1, "low": 2, "medium": 3, "high": 4, "critical": 5}
_TITLES = {"violation": "Violation", "near_miss": "Near miss", "unverifiable": "Could not verify"}
_RULE, _ACTOR, _FALSE_POSITIVE, _INSUFFICIENT_DATA = 1, 2, 1, 7


class Standing(NamedTuple):
    """What has become of a finding. `changed_ns` is when that last changed, or None if it is as it was created."""

    status: Status = "open"
    changed_ns: int | None = None
    by: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class TrackedFinding(Finding):
    """A finding with its standing in the store."""

    standing: Standing = Standing()  # noqa: RUF009 (a tuple)


def is_closed(status: Status) -> bool:
    return status not in ("open", "acknowledged")


def finding_event(
    finding: Finding,
    standing: Standing,
    uid: str,
    *,
    shadow: bool = False,
    is_quiet: bool = False,
    runbook: str | None = None,
    link: str | None = None,
    detail: str | None = None,
    more: dict[str, Any] | None = None,
) -> Event:
    """Return the event for a finding as it stands. `uid` is the event's own, and `is_quiet` keeps it from alerting.

    Only an enforced rule's violation is an alert and has its rule's severity, since SIEMs route on those two.
    """
    is_violation = finding.verdict == "violation" and not shadow
    is_doubt = finding.verdict == "unverifiable"
    severity = finding.severity if is_violation else "low" if is_doubt and not shadow else "informational"
    confidence = (1, "Low") if is_doubt else (3, "High") if finding.is_certain else (2, "Medium")
    event = _event(standing, uid, finding.time_ns, severity, finding.message)
    event["metadata"] |= {"tenant_uid": finding.tenant, "correlation_uid": finding.episode, "labels": finding.tags}
    event["finding_info"] |= {
        "uid": finding.id,
        "title": f"{_TITLES[finding.verdict]}: {finding.rule}",
        "desc": "\n".join((finding.message, *finding.evidence)),
        "types": [finding.verdict],
        "tags": [{"name": "owasp", "value": each} for each in finding.owasp],
        "src_url": link,
        "analytic": {
            "type_id": _RULE,
            "type": "Rule",
            "name": finding.rule,
            "version": finding.policy_digest,
            "uid": "/".join(filter(None, (finding.policy, finding.rule))),
        },
    }
    own = {name: getattr(finding, name) for name in ("verdict", "policy", "rule", "episode", "trace_id", "span_id")}
    own |= {name: getattr(finding, name) for name in ("scope", "model", "agent", "incomplete", "inferred")}
    event |= {
        "is_alert": is_violation and not is_quiet and event["activity_id"] == _CREATE[0],
        "confidence_id": confidence[0],
        "confidence": confidence[1],
        "status_detail": detail,
        "evidences": [_evidence(finding, standing)],
        "resources": _resources(finding.release),
        "remediation": runbook and {"desc": runbook},
        "unmapped": {**own, "rule_severity": finding.severity, "shadow": shadow, "by": standing.by, **(more or {})},
    }
    return _without_blanks(event)


def page_event(decision: Decision, standing: Standing) -> Event:
    """Return the event for a page that has no findings: for drift, a change that failed, or a test of a target."""
    is_test = decision.state == "test"
    event = _event(
        standing, decision.id, decision.time_ns, "informational" if is_test else decision.severity, decision.summary
    )
    event["finding_info"] |= {
        "uid": decision.page,
        "title": decision.summary,
        "desc": "\n".join(decision.notes),
        "types": ["test" if is_test else "page"],
    }
    if standing.changed_ns is not None:
        del event["finding_info"]["first_seen_time"]  # only the page's first decision knows it
    release = Release(*map(decision.where.get, ("service", "service_version", "environment")))
    event |= {
        "is_alert": decision.state == "firing",
        "resources": _resources(release),
        "unmapped": {"policy": decision.policy, "trigger": decision.trigger, "page": decision.page},
    }
    return _without_blanks(event)


@cache
def _product() -> dict[str, str]:
    return {"name": "tracepolicy", "vendor_name": "tracepolicy", "version": version("tracepolicy")}


def _event(standing: Standing, uid: str, seen_ns: int, severity: str, message: str) -> Event:
    activity = _CLOSE if is_closed(standing.status) else _CREATE if standing.changed_ns is None else _UPDATE
    status, changed = _STATUSES[standing.status], standing.changed_ns and standing.changed_ns // 10**6
    return {
        "category_uid": 2,
        "category_name": "Findings",
        "class_uid": _CLASS,
        "class_name": "Detection Finding",
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": _CLASS * 100 + activity[0],
        "type_name": f"Detection Finding: {activity[1]}",
        "time": changed or seen_ns // 10**6,
        "severity_id": _SEVERITIES[severity],
        "severity": severity.capitalize(),
        "status_id": status[0],
        "status": status[1],
        "comment": standing.note,
        "message": message,
        "metadata": {"version": SCHEMA_VERSION, "product": _product(), "uid": uid},
        "finding_info": {"first_seen_time": seen_ns // 10**6, "modified_time": changed},
    }


def _evidence(finding: Finding, standing: Standing) -> Event:
    is_doubt, is_false = finding.verdict == "unverifiable", standing.status == "false_alarm"
    return {
        "uid": finding.span_id,
        "actor": {
            "app_name": finding.agent or finding.release.service,
            "user": {"uid": finding.user},
            "session": {"uid": finding.episode or finding.trace_id or finding.id},
        },
        "api": {"operation": finding.tool},
        "verdict_id": _FALSE_POSITIVE if is_false else _INSUFFICIENT_DATA if is_doubt else None,
    }


def _resources(release: Release) -> list[Event]:
    service = {"name": release.service, "version": release.service_version, "namespace": release.environment}
    return [service | {"type": "service", "role_id": _ACTOR, "role": "Actor"}] if release.service else []


def _without_blanks(data: Event) -> Event:
    """Leave out what is unknown or empty, since the schema allows no null."""
    kept = {}
    for key, value in data.items():
        if isinstance(value, dict):
            value = _without_blanks(value)
        elif isinstance(value, list | tuple):
            value = [_without_blanks(each) if isinstance(each, dict) else each for each in value]
        if value or isinstance(value, int):
            kept[key] = value
    return kept
