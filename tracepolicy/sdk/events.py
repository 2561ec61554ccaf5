"""These functions record what no framework does: approvals, denials, stops, and calls that something else blocked."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from tracepolicy.model import attributes as names
from tracepolicy.model.content import parse
from tracepolicy.model.masks import MASK, QUOTED_MASKS
from tracepolicy.sdk.calls import call_attributes
from tracepolicy.sdk.provider import logger
from tracepolicy.sdk.spans import OwnSpan, action_attributes
from tracepolicy.sdk.values import canonical_arguments, result_text, to_json
from tracepolicy.support.distributions import needs_install
from tracepolicy.support.signatures import SignedApproval, sign, signed_time

Arguments = Mapping[str, Any] | str | None  # a string is JSON, as a model gives it


def record_approval(
    tool: str,
    arguments: Arguments = None,
    *,
    approver: str | None = None,
    role: str | None = None,
    method: str | None = None,
    call_id: str | None = None,
    signature: str | None = None,
) -> None:
    """Record that a person approved one call. Give its arguments, its id, or both: with neither it covers nothing.

    `signature` comes from `sign_approval`, which must have been given the same values.
    """
    details = {names.APPROVER: approver, names.ROLE: role, names.METHOD: method, names.SIGNATURE: signature}
    signed_at = signed_time(str(signature)) if signature else None
    if signature and signed_at is None:
        logger.warning("the signature of an approval of %s did not come from sign_approval", tool)
    _record_decision("approved", action_attributes(tool, _text(arguments), call_id), details, signed_at)


def record_denial(
    tool: str,
    arguments: Arguments = None,
    *,
    approver: str | None = None,
    role: str | None = None,
    method: str | None = None,
    call_id: str | None = None,
    reason: str | None = None,
) -> None:
    """Record that a person refused a call. With neither arguments nor an id, it refuses the tool's next call."""
    details = {names.APPROVER: approver, names.ROLE: role, names.METHOD: method, names.REASON: reason}
    _record_decision("denied", action_attributes(tool, _text(arguments), call_id), details, None)


def record_stop(reason: str | None = None) -> None:
    """Record that the agent was told to stop."""
    OwnSpan("stop", _given({names.EVENT: "stop", names.REASON: reason})).end()


def record_resume(reason: str | None = None) -> None:
    """Record that the agent may go on after a stop."""
    OwnSpan("resume", _given({names.EVENT: "resume", names.REASON: reason})).end()


def record_blocked(
    tool: str,
    arguments: Arguments = None,
    *,
    by: Literal["permission", "policy", "human", "model"] = "permission",
    call_id: str | None = None,
    reason: str | None = None,
) -> None:
    """Record a call that a control kept from running. Inside that tool's own function, it marks the running call."""
    details = _given({names.BLOCKED_BY: by or "permission", names.REASON: reason})
    OwnSpan(f"execute_tool {tool}", call_attributes(tool, _text(arguments), call_id) | details).end()


def sign_approval(
    private_key: str | bytes,
    episode: str,
    tool: str,
    arguments: Arguments = None,
    *,
    approver: str | None = None,
    role: str | None = None,
    method: str | None = None,
    call_id: str | None = None,
) -> str:
    """Sign an approval, now, with an Ed25519 key in PEM. Call it where the agent cannot read the key."""
    text = _text(arguments)
    if text is not None and (any(mask in text for mask in QUOTED_MASKS) or not text.startswith("{")):
        raise ValueError("only arguments that are wholly a JSON object can be signed")
    parts = (None if part in (None, "") else str(part) for part in (call_id, approver, role, method))
    statement = SignedApproval(str(episode), time.time_ns(), tool, text and canonical_arguments(text), *parts)
    with needs_install("signing an approval", "cryptography"):
        return sign(statement, private_key)


def _record_decision(decision: str, action: dict[str, Any], details: dict[str, Any], at: int | None) -> None:
    attributes = {names.EVENT: "approval", names.DECISION: decision} | action | _given(details)
    OwnSpan(f"{'approve' if decision == 'approved' else 'deny'} {action[names.TOOL]}", attributes, at).end(time=at)


def _given(attributes: dict[str, Any]) -> dict[str, str]:
    """Return, as text, the attributes that have a value."""
    return {key: result_text(str(value)) for key, value in attributes.items() if value not in (None, "")}


def _text(arguments: Arguments) -> str | None:
    """Return arguments as JSON text. A text that cannot be parsed whole is masked, so that it counts as unknown."""
    if isinstance(arguments, str):
        content = parse(arguments)
        return to_json(content.value if content.state == "known" else MASK)
    return None if arguments is None else to_json(arguments)
