"""This module records which policies judge a store, and works out what a new one has to judge again."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tracepolicy.engine.cross_episode import spans_episodes
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import Policy, Rule, load_policy
from tracepolicy.policy.applies_to import AppliesTo
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.evaluations import evaluations_read
from tracepolicy.policy.loader import load_saved, parse_policy
from tracepolicy.policy.sets import in_order
from tracepolicy.policy.texts import absolute
from tracepolicy.store import (
    accounts,
    findings,
    judging_queue,
    limit_groups,
    problems,
    properties,
    services,
    settled,
    silences,
)
from tracepolicy.store.rule_digests import RuleDigests

_VERSION = version("tracepolicy")
_TABLES_BY_POLICY = ("findings", "accounts", "problems")


class StoredPolicy(NamedTuple):
    """A row of the table `policies`."""

    name: str
    prefix: str
    is_in_force: bool = False
    digest: str | None = None
    path: str | None = None
    text: str | None = None
    files: str | None = None
    signals: str | None = None
    episode: str | None = None
    limit_digests: str = ""
    changed_ns: int | None = None

    @property
    def texts(self) -> dict[str, str]:
        """The texts of its own file and of those that it includes, by path."""
        return dict(json.loads(self.files or "{}"))


class PolicyChange(NamedTuple):
    """A policy that came into force, changed or was removed."""

    before: StoredPolicy | None
    after: StoredPolicy | None


def rule_digests(policy: Policy) -> RuleDigests:
    return RuleDigests(policy, _VERSION)


def is_new_version(database: sqlite3.Connection) -> bool:
    """Tell whether another version of tracepolicy was the last to put a policy in force."""
    return bool(properties.read(database, "judged_by", _VERSION) != _VERSION)


def limit_digest(policy: Policy, rule: Rule) -> str:
    """Return a digest of all in the policy that decides which events count toward this limit across episodes."""
    prices = policy.prices if rule.limit and rule.limit.of.name == "cost" else None
    optional = filter(None, [policy.trust, prices, policy.applies_to])
    unmapped = rule.model_copy(update={"owasp": ()})  # so that mapping a limit does not start its counts again
    questions = (each.validity for each in policy.questions if each.id in evaluations_read(rule))
    return digest_of(unmapped, policy.tools, policy.signals, policy.episode, *optional, *questions)


def read_policies(database: sqlite3.Connection) -> dict[str, StoredPolicy]:
    """Return every policy that has judged the store, by name, whether or not it is still in force."""
    rows = database.execute(f"SELECT {', '.join(StoredPolicy._fields)} FROM policies ORDER BY name")
    return {row[0]: StoredPolicy._make(row) for row in rows}


def put_in_force(database: sqlite3.Connection, policies: Sequence[Policy], now: int, wall: int) -> list[PolicyChange]:
    """Record the policies, and queue the traces that have to be judged again, which is as little history as will do."""
    if properties.read(database, "has_old_digests"):
        _renew_digests(database, policies)
    known, changes = read_policies(database), []
    earlier, in_force = _predecessors(known, policies), [each for each in known.values() if each.is_in_force]
    _queue_newly_covered(database, in_force, policies)
    for policy in policies:
        before = earlier.get(policy.name)
        if before and before.name != policy.name:
            _rename(database, before.name, policy.name)
        # The first policy's triggers go by their ids alone, as they did when a store had only one.
        blank = StoredPolicy(policy.name, _free_prefix(database, policy.name) if known or len(policies) > 1 else "")
        stored = before if before and before.is_in_force else blank._replace(prefix=(before or blank).prefix)
        _queue_what_changed(database, stored, policy, now)
        after = _described(stored, policy)
        is_rewritten = stored.texts and after.texts and sorted(after.texts.values()) != sorted(stored.texts.values())
        if after.digest != stored.digest or is_rewritten:
            after = after._replace(changed_ns=wall)
            changes.append(PolicyChange(stored if stored.is_in_force else None, after))
        _write(database, after)
    for gone in in_force:
        if gone not in earlier.values():
            _retire(database, gone, wall)
            changes.append(PolicyChange(gone, None))
    if _namings(list(map(_episode_digest, policies))) - _namings([each.episode for each in in_force]):
        judging_queue.add_to_backlog(database, 0)  # history is not yet linked to its episodes under these names
    limits = {digest for policy in policies for digest in _limits(policy)}
    if {digest for each in known.values() for digest in each.limit_digests.split()} - limits:
        limit_groups.keep_only(database, limits)
    properties.write(database, "judged_by", _VERSION)
    _note_included_files(database)
    return changes


def _retire(database: sqlite3.Connection, policy: StoredPolicy, wall: int) -> None:
    """Take a policy out of force. Its row stays, so that it finds its own pages if it comes back."""
    _write(database, policy._replace(is_in_force=False, limit_digests="", changed_ns=wall))
    findings.drop_undecided(database, policy.name)
    problems.clear_rule_failures(database, policy.name)


def _note_included_files(database: sqlite3.Connection) -> None:
    included = {path for each in read_policies(database).values() for path in each.texts if path != each.path}
    if not included <= (noted := included_files(database)):
        properties.write(database, "included_files", json.dumps(sorted(included | noted)))


def included_files(database: sqlite3.Connection) -> set[str]:
    """Return the paths of the files that a policy in force includes, or once did."""
    return set(json.loads(properties.read(database, "included_files", "[]")))


def _queue_newly_covered(
    database: sqlite3.Connection, before: Sequence[StoredPolicy], policies: Sequence[Policy]
) -> None:
    """Queue the traces of the services that no policy covered until now, which would otherwise look clean."""
    try:
        scopes = [AppliesTo.model_validate(json.loads(each.text or "{}")["applies_to"]) for each in before]
    except (KeyError, ValueError):  # one was for every service, or its copy is of no use and all is judged again
        return
    for service, environment, *_ in services.read_services(database) if scopes else ():
        was_covered = any(each.covers(service, environment) for each in scopes)
        if not was_covered and any(each.covers(service, environment) for each in policies):
            judging_queue.add_service_to_backlog(database, service, environment)


def _episode_digest(policy: Policy) -> str:
    """Return a digest of how a policy names episodes, and of whose traces it links to them."""
    return digest_of(policy.episode, *filter(None, [policy.episode and policy.applies_to]))


def _namings(digests: Sequence[str | None]) -> set[str | None]:
    """Return the ways in which policies with these digests name episodes. With several, the default is one too."""
    return {*digests, digest_of(None)} if len(digests) > 1 else {*digests}


def _predecessors(known: dict[str, StoredPolicy], policies: Sequence[Policy]) -> dict[str, StoredPolicy]:
    """Return what each policy was before: that of its name, or else one that has left, if it was only renamed."""
    found = {policy.name: known[policy.name] for policy in policies if policy.name in known}
    in_force = [each for each in known.values() if each.is_in_force]
    for policy in (each for each in policies if each.name not in found or not found[each.name].is_in_force):
        path = policy.source.path and absolute(policy.source.path)
        for each in in_force:
            is_same = each.digest == policy.source.digest or (path and each.path == path)
            if each not in found.values() and (is_same or len(in_force) == len(policies) == 1):
                found[policy.name] = each
                break
    return found


def _rename(database: sqlite3.Connection, old: str, new: str) -> None:
    database.execute("DELETE FROM policies WHERE name = ?", [old])
    for table in _TABLES_BY_POLICY:
        database.execute(f"UPDATE OR REPLACE {table} SET policy = ? WHERE policy = ?", [new, old])
    silences.follow_rename(database, old, new)


def _free_prefix(database: sqlite3.Connection, name: str) -> str:
    """Return a prefix for a new policy's triggers. A policy that once had this name may still have the usual one."""
    prefix = f"{name}/"
    while database.execute("SELECT 1 FROM policies WHERE prefix = ?", [prefix]).fetchone():
        prefix += "/"
    return prefix


def _queue_what_changed(database: sqlite3.Connection, stored: StoredPolicy, policy: Policy, now: int) -> None:
    if stored.digest != digest_of(policy):
        judging_queue.add_undecided(database, now)
        problems.clear_rule_failures(database, policy.name)
        if (stored.signals or digest_of(())) != digest_of(policy.signals):
            accounts.judge_suspects_again(database)
    limits, known = _limits(policy), stored.limit_digests.split()
    # Another version may read the same spans differently. The stored groups go on counting while they are refreshed.
    is_upgrade = is_new_version(database)
    reaches = [limit_groups.reach(rule) for digest, rule in limits.items() if is_upgrade or digest not in known]
    if stored.episode not in (None, _episode_digest(policy)):
        reaches.append(now)
    if reaches:
        judging_queue.add_to_backlog(database, now - max(reaches))
    for digest in limits.keys() - known:
        settled.detach_limit(database, policy.name, limits[digest].id)


def _described(stored: StoredPolicy, policy: Policy) -> StoredPolicy:
    source = policy.source
    return _with_digests(stored, policy)._replace(
        name=policy.name,
        is_in_force=True,
        path=absolute(source.path) if source.path else None,
        text=_copy_of(policy),
        files=json.dumps(source.texts, ensure_ascii=False),
    )


def _with_digests(stored: StoredPolicy, policy: Policy) -> StoredPolicy:
    return stored._replace(
        digest=digest_of(policy),
        signals=digest_of(policy.signals),
        episode=_episode_digest(policy),
        limit_digests=" ".join(_limits(policy)),
    )


def _write(database: sqlite3.Connection, policy: StoredPolicy) -> None:
    columns, values = ", ".join(StoredPolicy._fields), ", ".join("?" * len(policy))
    database.execute(f"INSERT OR REPLACE INTO policies ({columns}) VALUES ({values})", policy)


def recall(database: sqlite3.Connection) -> list[Policy]:
    """Return the policies that were last in force. A store that none has judged gives one with no rules."""
    return in_order(_recalled(each) for each in read_policies(database).values() if each.is_in_force) or [Policy()]


def last_good(stored: StoredPolicy) -> Policy:
    """Return a policy as it was when it last loaded, whatever its files say now. Raises `PolicyError`."""
    if stored.path and stored.texts:
        policy = load_saved(stored.path, stored.texts)
        policy.name_by_default(stored.name)
        return policy
    return _recalled(stored)


@lru_cache(maxsize=64)
def _recalled(stored: StoredPolicy) -> Policy:
    """Return a policy from its file if that still says the same, else from the copy."""
    policy = None
    with suppress(PolicyError):
        if stored.path and Path(stored.path).is_file():
            policy = load_policy(stored.path)
    # Until a sidecar has started on an upgraded store, its digest is of the old form and matches nothing.
    if not policy or (policy.source.digest != stored.digest and _copy_of(policy) != stored.text):
        policy = parse_policy(stored.text, "the store's policy") if stored.text else Policy()
    policy.name_by_default(stored.name)
    return policy


def _copy_of(policy: Policy) -> str | None:
    """Return a policy, with all that it includes, as one JSON document."""
    return json.dumps(policy.source.document, indent=1, ensure_ascii=False) if policy.source.document else None


def _limits(policy: Policy) -> dict[str, Rule]:
    return {limit_digest(policy, rule): rule for rule in policy.rules if spans_episodes(rule)}


def _renew_digests(database: sqlite3.Connection, policies: Sequence[Policy]) -> None:
    """Work the stored digests out anew from the stored copy, so that a new form of digest is no change of policy.

    Without a copy that loads, the old digests stay. They match nothing, so everything counts as changed.
    """
    properties.write(database, "has_old_digests", False)
    for stored in (each for each in read_policies(database).values() if each.text):
        with suppress(PolicyError):
            earlier = next((each for each in policies if _copy_of(each) == stored.text), None) or _recalled(stored)
            old, new = stored.limit_digests.split(), _limits(earlier)
            if len(old) == len(new):
                for pair in zip(old, new, strict=True):
                    limit_groups.change_digest(database, *pair)
                _write(database, _with_digests(stored, earlier))
