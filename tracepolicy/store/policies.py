"""What a store keeps of the policy that judged it."""

import hashlib
import json
import sqlite3
from contextlib import suppress

from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import Policy
from tracepolicy.policy.includes import read_with_includes
from tracepolicy.store.layout import set_fact


def fingerprint(*parts: object) -> str:
    """Of what a policy means: comments, layout and the division into files do not count."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def remember(database: sqlite3.Connection, policy: Policy) -> None:
    """With a copy, so that the store's findings can be read on a machine that lacks the policy's files."""
    path, text = policy.source.path, None
    with suppress(PolicyError):
        text = path and json.dumps(read_with_includes(path, str(path), []), indent=1, ensure_ascii=False)
    set_fact(database, "policy", fingerprint(policy))
    set_fact(database, "policy_path", path and str(path.absolute()))
    set_fact(database, "policy_text", text)
