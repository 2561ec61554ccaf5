"""This module replays one set of policies against another, where policies may have come, gone or been renamed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.sets import AuditSet, audit_sets
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.evidence.replay import Budget, Replay
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import Policy, load_enforceable, load_policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.sets import References, load_each

_POLICIES = dict.fromkeys(("name", "was", "change", "old_digest", "new_digest"), pl.String)
# The signs that an old and a new policy are the same one, the surest first.
_IDENTITIES: tuple[Callable[[Policy], object], ...] = (
    lambda policy: policy.name,
    lambda policy: digest_of(policy.model_copy(update={"name": Policy().name})),
    lambda policy: policy.source.path and policy.source.path.stem != "policy" and policy.source.path.name,
    lambda policy: policy.applies_to,
)


@dataclass(frozen=True)
class ReplayOfSets(Replay):
    """A replay in which either side has several policies."""

    @cached_property
    def successors(self) -> dict[str, str]:
        """Return the new name of each old policy that is still there."""
        found: dict[str, str] = {}
        for identity in _IDENTITIES:
            left = [each.policy for each in self.new.members if each.policy.name not in found.values()]
            for old in (each.policy for each in self.old.members if each.policy.name not in found):
                wanted = identity(old)
                same = [each for each in left if wanted and identity(each) == wanted]
                if len(same) == 1 and same[0].name not in found.values():
                    found[old.name] = same[0].name
        return found

    @cached_property
    def policies(self) -> pl.DataFrame:
        """Return a row for each policy of either side, with its `change`."""
        old = {each.policy.name: each.policy.source.digest for each in self.old.members}
        earlier, rows = {new: was for was, new in self.successors.items()}, []
        for policy in (each.policy for each in self.new.members):
            was, digest = earlier.get(policy.name), policy.source.digest
            change = "added" if was is None else "renamed" if was != policy.name else "changed"
            change = "unchanged" if change == "changed" and old[policy.name] == digest else change
            rows.append((policy.name, was, change, old.get(was or ""), digest))
        gone = [(name, name, "removed", digest, None) for name, digest in old.items() if name not in self.successors]
        return pl.DataFrame([*rows, *gone], _POLICIES, orient="row")

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """Pair a finding with that of the same rule and event in the same policy.

        It has also stayed if it only moved into a policy that is new, or out of one that is gone, as when one file is
        split by team.
        """
        old = _with_first_ids(self.old).select("first", old_id="id", was="policy")
        old = old.with_columns(
            policy=pl.col("was").replace_strict(self.successors, default=None, return_dtype=pl.String)
        )
        new = _with_first_ids(self.new)
        pairs = [old.join(new, on=["policy", "first"]).select("old_id", "id")]
        kept = list(self.successors.values())
        for is_old, is_new in (
            (pl.col("policy").is_null(), pl.lit(True)),
            (pl.lit(True), ~pl.col("policy").is_in(kept)),
        ):
            so_far, turn = pl.concat(pairs), pl.int_range(pl.len()).over("first")
            left = old.filter(is_old).join(so_far, on="old_id", how="anti").sort("was").with_columns(turn=turn)
            right = new.filter(is_new).join(so_far, on="id", how="anti").sort("policy").with_columns(turn=turn)
            pairs.append(left.join(right, on=["first", "turn"]).select("old_id", "id"))
        return pl.concat(pairs)

    @property
    def rule_keys(self) -> list[str]:
        return ["policy", "rule"]

    def under_new_names(self, old_findings: pl.DataFrame) -> pl.DataFrame:
        moved = self.pairs.join(self.new.findings["id", "policy"], on="id").select(id="old_id", now="policy")
        named = old_findings.join(moved, on="id", how="left")
        return named.with_columns(policy=pl.coalesce("now", pl.col("policy").replace(self.successors)))

    def triggers_of(self, side: str, audit: Audit) -> pl.DataFrame:
        name = self.successors.get(audit.policy.name) if side == "old" else None
        return super().triggers_of(side, audit).with_columns(policy_name=pl.lit(name or audit.policy.name))


def _with_first_ids(audit: Audit) -> pl.DataFrame:
    first_ids = dict(audit.first_ids) if isinstance(audit, AuditSet) else {}
    return audit.findings.select("id", "policy", first=pl.col("id").replace(first_ids))


def load_sides(new: References, old: References) -> tuple[list[Policy], list[Policy]]:
    """Load the new policies and the old, which may have no rules. Raises `PolicyError` with the mistakes of both."""
    (after, mistakes), (before, old_mistakes) = load_each(new, load_enforceable), load_each(old, load_policy)
    if mistakes or old_mistakes:
        raise PolicyError([*mistakes, *old_mistakes])
    return after, before


def run_replay(
    traces: Traces, new: Sequence[Policy], old: Sequence[Policy], budget: Budget, *, with_messages: bool = False
) -> Replay:
    """Read the traces once, and audit them against the old policies and the new."""
    before, after = audit_sets(traces, [old, new], needs=Needs.only(messages=with_messages))
    return (Replay if len(old) == len(new) == 1 else ReplayOfSets)(before, after, budget)
