"""This module words a request for the API and for targets, with secrets hidden, and chooses those targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from tracepolicy_exporters import Notifier

from tracepolicy.model.content import decode_json
from tracepolicy.model.decisions import APPROVAL_TRIGGER, Decision, WaitingCall, rfc3339
from tracepolicy.model.inbox import ApproverAnswer, Request
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.scan.detectors import mask
from tracepolicy.scan.detectors.masking import hide
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.inbox import arguments
from tracepolicy.sidecar.inbox.demands import Demand

_LONGEST_QUOTE = 300


def as_data(request: Request, policy: Policy, now: int, url: str | None) -> dict[str, Any]:
    """Return a request as the API gives it. Its numbers may be of the type `Decimal`."""
    action = request.action
    whose = {name: getattr(action, name) for name in ("user", "tenant", "agent", "service", "environment")}
    times = {"created_at": request.opened_ns, "expires_at": request.expires_ns, "closed_at": request.closed_ns}
    return {
        "id": request.id,
        "status": request.status_at(now),
        "tool": mask(action.tool),
        "arguments": action.arguments and decode_json(arguments.shown(action.arguments, policy)),
        "changed_arguments": request.changed and decode_json(arguments.shown(request.changed, policy)),
        "episode": hide(action.episode),
        **{name: value and mask(value) for name, value in whose.items()},
        "call_id": request.call.call_id and mask(request.call.call_id),
        "rules": request.rules,
        "reason": _hidden(request.reason, policy),
        **{name: time and rfc3339(time) for name, time in (times | {"used_at": request.used_ns}).items()},
        "answers": list(map(_answer, request.answers)),
        "url": url,
    }


def _answer(answer: ApproverAnswer) -> dict[str, Any]:
    own = {name: getattr(answer, name) for name in ("decision", "approver", "role")}
    return own | {"reason": mask(answer.reason), "time": rfc3339(answer.time_ns)}


def _hidden(text: str, policy: Policy) -> str:
    return str(DisplayRedactor(policy).texts(pl.Series([text]))[0])


def targets_for(config: Config, policies: Sequence[Policy], demands: Sequence[Demand]) -> tuple[str, ...]:
    """Return the targets to tell: those of the setting, or else those that the rules' policies notify.

    The only policy, if it notifies none, has all of them. Among several, that would show one team another's calls.
    """
    if config.approval_targets is not None:
        return config.approval_targets
    notifiers = [name for name, target in config.targets.items() if isinstance(target, Notifier)]
    named = {name for demand in demands for trigger in demand.policy.triggers for name in trigger.do}
    return tuple(name for name in notifiers if name in named) or tuple(notifiers if len(policies) == 1 else ())


def decision_on(request: Request, policy: Policy, demands: Sequence[Demand]) -> Decision:
    """Return the notification of a request that has just opened or closed. It is a page like any other."""
    action, rules = request.action, [each.rule for each in demands]
    quoted = arguments.quoted(request.arguments, policy)
    tool, user = mask(action.tool)[:_LONGEST_QUOTE], action.user and mask(action.user)[:_LONGEST_QUOTE]
    episode, expires = hide(action.episode)[:_LONGEST_QUOTE], rfc3339(request.expires_ns)
    where = {"rule": ", ".join(request.rules), "service": action.service, "environment": action.environment}
    opening = Decision(
        id=f"{request.page}-{request.status}",
        page=request.page,
        trigger=APPROVAL_TRIGGER,
        state="firing",
        time_ns=request.opened_ns,
        summary=f"Approval needed: {tool} {quoted}",
        severity=min((each.severity for each in rules), key=SEVERITIES.index, default="high"),
        targets=request.targets,
        where={key: hide(value) for key, value in where.items() if value},
        notes=(
            *(f"Rule {each.id}: the call {each.declared.demand}." for each in rules),
            f"In episode {episode}" + (f", for {user}." if user else "."),
            f"It expires at {expires}.",
        ),
        runbook=next((each.runbook for each in rules if each.runbook), None),
        policy=demands[0].policy.name if demands else None,
        approval=WaitingCall(request.id, request.status, expires),
    )
    if request.status == "pending":
        return opening
    last = request.answers[-1] if request.answers and request.status in ("approved", "denied") else None
    return replace(
        opening,
        state="resolved",
        time_ns=request.closed_ns or request.opened_ns,
        summary=f"{request.status.capitalize()}{' with changes' * bool(last and request.changed)}: {tool} {quoted}",
        notes=(f"{last.decision}: {mask(last.reason)}",) if last and last.reason else (),
        by=last.approver if last else None,
    )
