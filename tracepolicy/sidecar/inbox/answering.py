"""This module carries out a person's answer to a request, and a sender's withdrawal of one.

The API and the web pages both come here, so that each checks the caller's rights in the same way.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import polars as pl

from tracepolicy.model.decisions import rfc3339
from tracepolicy.model.errors import Error
from tracepolicy.model.inbox import ApproverAnswer, Request
from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar.callers import Caller, NotAllowed, require_operator
from tracepolicy.sidecar.inbox import arguments, records
from tracepolicy.sidecar.inbox.demands import Demand, unmet
from tracepolicy.sidecar.inbox.requests import Inbox, NoSuchRequest
from tracepolicy.store import audit_log

LONGEST_REASON = 1000
_CHANGED = "changed"  # the reason of the denial that goes with changed arguments
_MOMENT = 1000  # a denial at the same instant as an approval would win


class BadAnswer(Error):
    """An error for an answer that cannot be read, or whose arguments cannot be taken."""


class Closed(Error):
    """An error for a request that takes no answer, or no further one from this person."""


def visible(inbox: Inbox, caller: Caller, name: str) -> Request:
    """Return a request of one of the caller's services. Raises `NoSuchRequest`."""
    if not caller.has((request := inbox.find(name)).action.service):
        raise NoSuchRequest
    return request


def own(inbox: Inbox, sender: Caller, name: str) -> Request:
    """Return a request that this sender opened. Raises `NoSuchRequest`."""
    if (request := visible(inbox, sender, name)).sender != sender.name:
        raise NoSuchRequest
    return request


@contextmanager
def _pending(inbox: Inbox, request: Request) -> Iterator[Request]:
    """Hold a request's turn, and yield it as it then is. Raises `Closed`."""
    with inbox.turns.in_thread(request.action):
        if (request := inbox.unless_overdue(inbox.find(request.id))).status != "pending":
            by = f" by {request.answers[-1].approver}" if request.answers and request.status != "expired" else ""
            what = "expired" if request.status == "expired" else f"was {request.status}{by}"
            raise Closed(f"this request {what} at {rfc3339(request.closed_ns or 0)}")
        yield request


def withdraw(inbox: Inbox, sender: Caller, name: str) -> Request:
    """Close a request that this sender opened. Raises `NoSuchRequest` or `Closed`."""
    with _pending(inbox, own(inbox, sender, name)) as request:
        return inbox.close(request, "withdrawn")


def answer(
    inbox: Inbox,
    caller: Caller,
    name: str,
    decision: object,
    reason: str,
    given: dict[str, Any] | None = None,
    answers_seen: int | None = None,
) -> Request:
    """Record an answer, and return the request as it then is. Raises an `Error`, and then changes nothing.

    `given` are changed arguments. `answers_seen` is how many answers the request had when the person read it.
    """
    require_operator(caller)
    request = visible(inbox, caller, name)
    if decision not in ("approved", "denied"):
        raise BadAnswer("`decision` is `approved` or `denied`")
    if len(reason) > LONGEST_REASON:
        raise BadAnswer(f"`reason` may have {LONGEST_REASON:,} characters")
    if given is not None and decision == "denied":
        raise BadAnswer("`arguments` go only with the decision `approved`")
    reason = str(inbox.server.redactor.texts(pl.Series([reason.strip()]))[0])
    with _pending(inbox, request) as request:
        if decision == "denied":
            return _deny(inbox, caller, request, reason)
        if answers_seen is not None and any(each.decision == "denied" for each in request.answers[answers_seen:]):
            raise Closed("someone has changed the arguments since you loaded this page; read them again")
        return _approve(inbox, caller, request, reason, _changed(inbox, request, given))


def _changed(inbox: Inbox, request: Request, given: dict[str, Any] | None) -> str | None:
    if given is None:
        return request.arguments
    if not request.arguments or not request.arguments.startswith("{"):
        raise BadAnswer("the call's arguments were not recorded as an object, so they cannot be changed")
    try:
        return arguments.changed(given, request.arguments, inbox.policy_of(request), inbox.server.redactor)
    except ValueError as error:
        raise BadAnswer(str(error)) from error


def _denial_by(caller: Caller, request: Request, reason: str, now: int) -> ApproverAnswer:
    """Return the caller's denial of the request. A name is spelled as before, since its case does not matter."""
    name = caller.person or caller.name
    known = (request.action.user, *(each.approver for each in request.answers))
    name = next((each for each in known if each and each.casefold() == name.casefold()), name)
    time = max([now, *(each.time_ns + _MOMENT for each in request.answers)])
    role = next(iter(caller.approves_as(request.action.service)), None)
    return ApproverAnswer("denied", name, role, reason, time, request.arguments, records.key_beside(request.call), time)


def _deny(inbox: Inbox, caller: Caller, request: Request, reason: str) -> Request:
    denial, call = _denial_by(caller, request, reason, inbox.now()), request.call.key
    denial = replace(denial, span=(call[0], denial.span[1]), under=call)
    request = replace(request, answers=(*request.answers, denial))
    rows = [records.decision_rows(request, [denial])]
    return inbox.close(request, "denied", rows, lambda database: _log(database, caller, request, is_change=False))


def _approve(inbox: Inbox, caller: Caller, request: Request, reason: str, approved: str | None) -> Request:
    now, demands, new = inbox.now(), inbox.demands(request), []
    if approved != request.arguments:
        new.append(_denial_by(caller, request, _CHANGED, now))
        changed = None if approved == request.action.arguments else approved
        request = replace(request, answers=(*request.answers, *new), changed=changed)
    approval = replace(_denial_by(caller, request, reason, now), decision="approved")
    now, earlier = approval.time_ns + _MOMENT, request.approvals
    lacking = unmet(inbox.server, request, demands, earlier, now) if earlier else demands
    repeated = [each for each in earlier if each.approver == approval.approver]
    if repeated:  # a second answer is of use only where the first has grown too old, or was in another role
        lacking = unmet(inbox.server, request, lacking, repeated, now, approvers=1)
        if not lacking:
            raise Closed(f"{approval.approver} has approved this already, and it needs another person too")
    new.append(_accepted(inbox, caller, request, approval, lacking))
    request = replace(request, answers=(*request.answers, new[-1]))
    rows = [records.decision_rows(request, new)]

    def log(database: sqlite3.Connection) -> None:
        _log(database, caller, request, is_change=len(new) > 1)

    if unmet(inbox.server, request, demands, request.approvals, now):
        return inbox.save(request, rows, log)
    return inbox.close(request, "approved", rows, log)


def _accepted(
    inbox: Inbox, caller: Caller, request: Request, approval: ApproverAnswer, lacking: Sequence[Demand]
) -> ApproverAnswer:
    """Return the approval in that role of the caller's which most of the rules accept. Raises `NotAllowed` for none."""
    held = caller.approves_as(request.action.service)
    tries = [replace(approval, role=role) for role in held] or [approval]
    now = approval.time_ns + _MOMENT
    refusing = {each: unmet(inbox.server, request, lacking, [each], now, approvers=1) for each in tries}
    best = min(tries, key=lambda each: len(refusing[each]))
    if lacking and len(refusing[best]) == len(lacking):
        wanted = "; ".join(f"under the rule {each.rule.id}, the call {each.rule.declared.demand}" for each in lacking)
        roles = f"the role {' or '.join(held)}" if held else "no `approver_role`"
        user = f"is for {mask(request.action.user)}" if request.action.user else "names no user"
        raise NotAllowed(
            f"this approval would not count: {wanted}. You are {approval.approver}, with {roles}, and the call {user}. "
            "The request stays open for someone who may approve it"
        )
    return best


def _log(database: sqlite3.Connection, caller: Caller, request: Request, *, is_change: bool) -> None:
    last, action = request.answers[-1], request.action
    detail = {"decision": last.decision, "role": last.role, "changed": is_change}
    detail |= {"tool": mask(action.tool), "rules": ", ".join(request.rules)}
    private = {"episode": action.episode, "user": action.user, "reason": mask(last.reason)}
    private = {key: value for key, value in private.items() if value}
    audit_log.append(database, last.time_ns, caller.name, "approval", request.id, detail, action.service, private)
