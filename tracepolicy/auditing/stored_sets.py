"""This module presents the findings of all of a store's policies as one audit."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.sets import AuditSet
from tracepolicy.auditing.stored import StoredAudit, audit_of_policy, store_notes
from tracepolicy.auditing.stored_counts import StoreSelection, calls_once, policies_differ_in_episode
from tracepolicy.auditing.traffic import Traffic
from tracepolicy.model.errors import InputError, PolicyError, suggest
from tracepolicy.policy import Policy
from tracepolicy.policy.applies_to import is_named
from tracepolicy.store.policies import last_good, read_policies, recall
from tracepolicy.store.services import read_services
from tracepolicy.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class _StoredSet(AuditSet):
    @property
    def fails_strictly(self) -> bool:
        """Whether it is strict, and has a warning or a gap. The notes on the store's own state are neither."""
        return (self.strict and bool(self.uncovered_warnings)) or any(each.fails_strictly for each in self.audits)


@dataclass(frozen=True)
class StoredFindings:
    """What `tracepolicy findings` shows."""

    audit: Audit
    parts: list[StoredAudit]
    episodes: pl.Series  # those that were selected, whether or not a policy covers them

    @property
    def standing(self) -> dict[str, int]:
        totals = {name: sum(each.standing[name] for each in self.parts) for name in ("waiting", "withdrawn")}
        return self.parts[0].standing | totals

    @cached_property
    def triage(self) -> pl.DataFrame:
        return pl.concat(each.triage for each in self.parts)


def stored_findings(
    snapshot: Snapshot, selection: StoreSelection, *, names: Collection[str] = (), source: str, strict: bool = False
) -> StoredFindings:
    """Return the findings of the policies of these `names`, or else of all, even those that have been removed.

    Raises `InputError` for a policy or a service that the store does not know, which would otherwise look clean.
    """
    in_force, known = recall(snapshot.database), read_policies(snapshot.database)
    for name in sorted(set(names) - known.keys()):
        raise InputError(f"the store has no policy `{name}`; {suggest(name, known)}")
    services = {each.service for each in read_services(snapshot.database)} - {""}
    for glob in selection.services:
        if not any(is_named((glob,), each) for each in services):
            raise InputError(f"the store has no service `{glob}`; {suggest(glob, services)}")

    def audit_of(policy: Policy) -> StoredAudit:
        owners = [policy.name] if len(known) > 1 else []
        return audit_of_policy(snapshot, policy, owners, selection, source=source, strict=strict)

    parts = [audit_of(each) for each in in_force if not names or each.name in names]
    if selection.services or selection.episodes:  # a team that has no part in them is not idle
        parts = [each for each in parts if len(each.episodes) or len(each.findings)] or parts
    for stored in (each for each in known.values() if not each.is_in_force and (not names or each.name in names)):
        policy = Policy(name=stored.name)
        with suppress(PolicyError):
            policy = last_good(stored)
        if len((audit := audit_of(policy)).findings) or names:
            audit.notes.insert(0, "it is no longer in force")
            parts.append(audit)
    calls, notes = selection.parts(snapshot), store_notes(snapshot)
    traffic = Traffic.of_counts(in_force, calls)
    if names:
        own = Traffic.of_counts([each.policy for each in parts], calls)
        traffic = replace(own, uncovered=own.uncovered.clear())
    if policies_differ_in_episode(snapshot):
        once = calls_once(calls, [each.policy for each in parts], [each.account.counts for each in parts])
        traffic = replace(traffic, judged_calls=once)
    if len(parts) == 1:
        is_scoped = parts[0].policy.applies_to is not None
        parts[0].notes[:0] = notes  # in place, since showing a timeline may add to them
        only = replace(parts[0], traffic=traffic if is_scoped else None)
        return StoredFindings(only, [only], calls["episode"])
    parts = [replace(each, traffic=traffic, is_in_set=True) for each in parts]
    whole = _StoredSet.of(parts, notes)
    return StoredFindings(whole, parts, calls["episode"])
