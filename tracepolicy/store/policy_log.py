"""This module writes each change of policy into the audit log, with its diff."""

import difflib
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tracepolicy.scan.detectors import mask
from tracepolicy.store import audit_log
from tracepolicy.store.audit_log import SIDECAR
from tracepolicy.store.policies import PolicyChange, StoredPolicy


def log_changes(database: sqlite3.Connection, changes: Iterable[PolicyChange], now: int) -> None:
    for before, after in changes:
        action: audit_log.Action = (
            "policy_changed" if before and after else "policy_added" if after else "policy_removed"
        )
        old, new = _texts(before, after), _texts(after, before)
        changed = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
        diff = "".join(_diff(path, old.get(path), new.get(path)) for path in changed)
        policy = after or before
        assert policy
        detail = {"digest": after and after.digest, "was": before and before.digest, "file": policy.path}
        audit_log.append(
            database, now, _who(changed) if after else SIDECAR, action, policy.name, detail | {"diff": diff}
        )


def _texts(policy: StoredPolicy | None, other: StoredPolicy | None) -> dict[str, str]:
    """Return what to compare of a policy: its files, or its copy if a pack has changed or the files were not kept."""
    if policy is None:
        return {}
    if policy.texts and (other is None or (other.texts and other.texts != policy.texts)):
        return policy.texts
    return {"(the policy with all that it includes)": policy.text or ""}


def _diff(path: str, old: str | None, new: str | None) -> str:
    before, after = [path if text is not None else "/dev/null" for text in (old, new)]
    lines = difflib.unified_diff((old or "").splitlines(), (new or "").splitlines(), before, after, lineterm="")
    return mask("".join(f"{line}\n" for line in lines))


def _who(paths: Iterable[str]) -> str:
    """Return who owns the changed files, which is all that a file tells of who changed it."""
    owners = set()
    for path in paths:
        with suppress(OSError, KeyError):
            owners.add(Path(path).owner())
    return f"{SIDECAR}, from files of {', '.join(sorted(owners))}" if owners else SIDECAR
