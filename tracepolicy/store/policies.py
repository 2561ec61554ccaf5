"""This module records which policy judges a store, and works out what a new one has to judge again."""

import json
import sqlite3
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from tracepolicy.engine.cross_episode import spans_episodes
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import Policy, Rule, load_policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.includes import read_with_includes
from tracepolicy.policy.loader import parse_policy
from tracepolicy.store import accounts, judging_queue, limit_groups, problems, properties, settled
from tracepolicy.store.rule_digests import RuleDigests

_VERSION = version("tracepolicy")


def rule_digests(policy: Policy) -> RuleDigests:
    return RuleDigests(policy, _VERSION)


def limit_digest(policy: Policy, rule: Rule) -> str:
    """Return a digest of all in the policy that decides which events count toward this limit across episodes."""
    prices = policy.prices if rule.limit and rule.limit.of.name == "cost" else None
    return digest_of(rule, policy.tools, policy.signals, policy.episode, *filter(None, [policy.trust, prices]))


def put_in_force(database: sqlite3.Connection, policy: Policy, now: int) -> None:
    """Record the policy, and queue the traces that have to be judged again, which is as little history as will do."""
    text = _copy_of(policy.source.path)
    if properties.read(database, "has_old_digests"):
        _renew_digests(database, policy, text)
    if properties.read(database, "policy") != digest_of(policy):
        judging_queue.add_undecided(database, now)
        problems.clear_rule_failures(database)
        if properties.read(database, "signals") != digest_of(policy.signals):
            accounts.judge_suspects_again(database)
    limits, known = _limits(policy), properties.read(database, "limit_digests", "").split()
    # Another version may read the same spans differently. The stored groups go on counting while they are refreshed.
    is_new_version = properties.read(database, "judged_by") != _VERSION
    reaches = [limit_groups.reach(rule) for digest, rule in limits.items() if is_new_version or digest not in known]
    if properties.read(database, "episode") != digest_of(policy.episode):
        reaches.append(now)
    if reaches:
        judging_queue.add_to_backlog(database, now - max(reaches))
    for digest in limits.keys() - known:
        settled.detach_limit(database, limits[digest].id)
    if set(known) - limits.keys():
        limit_groups.keep_only(database, limits)
    _write_digests(database, policy)
    # The copy lets the store's findings be read on a machine that lacks the policy's files.
    properties.write(database, "policy_text", text)
    properties.write(database, "policy_path", policy.source.path and str(policy.source.path.absolute()))
    properties.write(database, "judged_by", _VERSION)


def recall(database: sqlite3.Connection) -> Policy:
    """Return the policy that was last in force: from its file if that still says the same, else from the copy."""
    return _recalled(*(properties.read(database, name) for name in ("policy", "policy_path", "policy_text")))


@lru_cache(maxsize=4)
def _recalled(digest: str | None, path: str | None, text: str | None) -> Policy:
    with suppress(PolicyError):
        if path and Path(path).is_file():
            policy = load_policy(path)
            # Until a sidecar has started on an upgraded store, its digest is of the old form and matches nothing.
            if digest_of(policy) == digest or _copy_of(Path(path)) == text:
                return policy
    return parse_policy(text, "the store's policy") if text else Policy()


def _copy_of(path: Path | None) -> str | None:
    """Return a policy's file, with all that it includes, as one JSON document."""
    with suppress(PolicyError):
        if path:
            return json.dumps(read_with_includes(path, str(path), []), indent=1, ensure_ascii=False)
    return None


def _limits(policy: Policy) -> dict[str, Rule]:
    return {limit_digest(policy, rule): rule for rule in policy.rules if spans_episodes(rule)}


def _write_digests(database: sqlite3.Connection, policy: Policy) -> None:
    properties.write(database, "policy", digest_of(policy))
    properties.write(database, "signals", digest_of(policy.signals))
    properties.write(database, "episode", digest_of(policy.episode))
    properties.write(database, "limit_digests", " ".join(_limits(policy)))


def _renew_digests(database: sqlite3.Connection, policy: Policy, text: str | None) -> None:
    """Work the stored digests out anew from the stored copy, so that a new form of digest is no change of policy.

    Without a copy that loads, the old digests stay. They match nothing, so everything counts as changed.
    """
    properties.write(database, "has_old_digests", False)
    if not (stored := properties.read(database, "policy_text")):
        return
    try:
        earlier = policy if stored == text else recall(database)
    except PolicyError:
        return
    old, new = properties.read(database, "limit_digests", "").split(), _limits(earlier)
    if len(old) == len(new):
        for pair in zip(old, new, strict=True):
            limit_groups.change_digest(database, *pair)
        _write_digests(database, earlier)
