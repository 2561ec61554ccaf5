"""What a store keeps of the policy that judged it."""

import json
import sqlite3
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import Policy, load_policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.includes import read_with_includes
from tracepolicy.policy.loader import parse_policy
from tracepolicy.store.layout import fact, set_fact


def remember(database: sqlite3.Connection, policy: Policy) -> None:
    """With a copy, so that the store's findings can be read on a machine that lacks the policy's files."""
    path, text = policy.source.path, None
    with suppress(PolicyError):
        text = path and json.dumps(read_with_includes(path, str(path), []), indent=1, ensure_ascii=False)
    set_fact(database, "policy", digest_of(policy))
    set_fact(database, "policy_path", path and str(path.absolute()))
    set_fact(database, "policy_text", text)


def recall(database: sqlite3.Connection) -> Policy:
    """The policy that was last in force: from its file if that still says the same, else from the copy."""
    return _recalled(*(fact(database, name) for name in ("policy", "policy_path", "policy_text")))


@lru_cache(maxsize=4)
def _recalled(digest: str | None, path: str | None, text: str | None) -> Policy:
    with suppress(PolicyError):
        if path and Path(path).is_file() and digest_of(policy := load_policy(path)) == digest:
            return policy
    return parse_policy(text, "the store's policy") if text else Policy()
