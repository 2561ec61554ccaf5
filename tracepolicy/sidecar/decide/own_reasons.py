"""This module words the guard's reason for a sender with only some services, so that it quotes no other's events."""

from dataclasses import replace

import polars as pl

from tracepolicy.engine.cross_episode import spans_episodes
from tracepolicy.events.facts import resource_columns
from tracepolicy.guard.rules import reads_history
from tracepolicy.model.rulings import Ruling
from tracepolicy.policy import Policy
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.scoping import is_own

_OUTCOMES = {"deny": "may not run", "needs_approval": "needs an approval"}


def with_own_reason(ruling: Ruling, sender: Caller, policy: Policy, tool: str, rows: pl.DataFrame) -> Ruling:
    """Return one policy's ruling, with only its rules for a reason if they may have read another service's events.

    `rows` are those of the call's episode. The decision is the same for every sender.
    """
    if sender.services is None or not (rules := [rule for rule in policy.rules if rule.id in ruling.rules]):
        return ruling
    is_shared = not owns_all(sender, rows)
    counts_others = not sender.has_all((policy.applies_to and policy.applies_to.service) or ["*"])
    if not any((is_shared and reads_history(rule)) or (counts_others and spans_episodes(rule)) for rule in rules):
        return ruling
    named = (": ".join([f"rule {rule.id}", *_words(rule.description)]) for rule in rules)
    outcome = _OUTCOMES[ruling.decision] if ruling.verified else "could not be checked"
    return replace(ruling, reason=f"{tool} {outcome} ({'; '.join(named)})")


def owns_all(sender: Caller, rows: pl.DataFrame) -> bool:
    """Tell whether all these rows of a span table are of the sender's services."""
    return sender.services is None or is_own(sender, resource_columns(rows["resource"].unique())["service"]).all()


def _words(description: str | None) -> list[str]:
    return [" ".join(description.split()).strip(" .")] if description else []
