"""This module judges the same traces by an old and a new policy, and works out how the findings differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.engine.findings import INTERNAL, VERDICTS
from tracepolicy.model.decisions import Decision, Release
from tracepolicy.model.errors import Problem
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.model.statuses import exit_status
from tracepolicy.triggers import would_fire

COMPARED = ("verdict", "severity", "shadow", "reason", "message")
_SIDES = ("old", "new")


class Budget(NamedTuple):
    """How much a change may add or take away before CI stops it. None is no limit."""

    max_added: int | None = None
    max_removed: int | None = None
    max_pages: int | None = None


class Spending(NamedTuple):
    """How much of one limit of the budget a change uses."""

    limit: str  # a field of `Budget`
    spent: int
    allowed: int


@dataclass(frozen=True)
class Replay:
    """Everything that `replay` worked out. Users of the Python API get a `ReplayReport` of it."""

    old: Audit
    new: Audit
    budget: Budget

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """Return the `old_id` and the new `id` of each finding that both sides make."""
        return self.new.findings.select("id", old_id="id").join(self.old.findings, on="id", how="semi")

    @property
    def rule_keys(self) -> list[str]:
        """The columns that tell one rule from another."""
        return ["rule"]

    def under_new_names(self, old_findings: pl.DataFrame) -> pl.DataFrame:
        """Return old findings with the `policy` that would make them now."""
        return old_findings

    @cached_property
    def added(self) -> pl.DataFrame:
        return _without(self.new, self.pairs["id"])

    @cached_property
    def removed(self) -> pl.DataFrame:
        return _without(self.old, self.pairs["old_id"])

    @cached_property
    def changed(self) -> pl.DataFrame:
        """Return the findings that both policies make but that differ, with their `changes` and values `before`."""
        before = self.old.findings.select(old_id="id", before=pl.struct(COMPARED)).join(self.pairs, on="old_id")
        both = self.new.findings.drop(INTERNAL).join(before.drop("old_id"), on="id", maintain_order="left")
        differing = (pl.when(pl.col(name).ne_missing(_before(name))).then(pl.lit(name)) for name in COMPARED)
        return both.with_columns(changes=pl.concat_list(differing).list.drop_nulls()).filter(
            pl.col("changes").list.len() > 0
        )

    @cached_property
    def by_rule(self) -> pl.DataFrame:
        """Return the rules whose findings differ, the most changed first."""
        tables = {
            "old": self.under_new_names(self.old.findings),
            "new": self.new.findings,
            "added": self.added,
            "removed": self.under_new_names(self.removed),
            "changed": self.changed,
        }
        keys = self.rule_keys
        stacked = pl.concat(table.select(*keys, "episode", table=pl.lit(name)) for name, table in tables.items())
        counts = stacked.group_by(keys).agg(
            *((pl.col("table") == name).sum().cast(pl.Int64).alias(name) for name in tables),
            episodes=pl.col("episode").filter(~pl.col("table").is_in(_SIDES)).n_unique().cast(pl.Int64),
        )
        return counts.filter(pl.col("episodes") > 0).sort(-pl.sum_horizontal("added", "removed", "changed"), *keys)

    @cached_property
    def pages_by_policy(self) -> dict[str, dict[str, list[Decision]]]:
        """Return the pages that the triggers of each `old` and each `new` policy would have opened."""
        return {
            side: {
                each.policy.name: would_fire(each.policy, each.findings, each.episodes) if each.policy.triggers else []
                for each in audit.members
            }
            for side, audit in zip(_SIDES, (self.old, self.new), strict=True)
        }

    @cached_property
    def pages(self) -> dict[str, Sequence[Decision]]:
        """Return all the pages of the `old` side and of the `new`."""
        return {side: list(chain(*own.values())) for side, own in self.pages_by_policy.items()}

    @cached_property
    def triggers(self) -> pl.DataFrame:
        sides = zip(_SIDES, (self.old, self.new), strict=True)
        triggers = pl.concat(self.triggers_of(side, each) for side, audit in sides for each in audit.members)
        return triggers.sort(pl.col("^policy_name$"), "trigger", maintain_order=True)

    def triggers_of(self, side: str, audit: Audit) -> pl.DataFrame:
        """Return the rows of `triggers` for one policy."""
        rows = []
        for trigger in (each for each in audit.policy.triggers if not each.when.drift):
            pages = [page for page in self.pages_by_policy[side][audit.policy.name] if page.trigger == trigger.id]
            rows.append((trigger.id, side, list(trigger.do), len(pages), list(map(str, blamed_releases(pages)))))
        texts = pl.List(pl.String)
        schema = pl.Schema(
            {"trigger": pl.String(), "policy": pl.String(), "targets": texts, "pages": pl.Int64(), "blames": texts}
        )
        return pl.DataFrame(rows, schema=schema, orient="row")

    @cached_property
    def spending(self) -> list[Spending]:
        """Return how much of each limit is used.

        A shadow rule disturbs nobody, so taking a rule out of shadow adds its findings, and putting it in removes them.
        """
        now, was = (
            _weight(pl.col("verdict"), pl.col("severity"), pl.col("shadow")),
            _weight(*map(_before, COMPARED[:3])),
        )
        spent = {
            "max_added": len(self.added.filter(~pl.col("shadow"))) + len(self.changed.filter(now > was)),
            "max_removed": len(self.removed.filter(~pl.col("shadow"))) + len(self.changed.filter(now < was)),
            "max_pages": max(len(self.pages["new"]) - len(self.pages["old"]), 0),
        }
        return [
            Spending(name, spent[name], allowed)
            for name, allowed in self.budget._asdict().items()
            if allowed is not None
        ]

    @property
    def errors(self) -> list[Problem]:
        return [*self.new.errors, *self.old_errors]

    @property
    def old_errors(self) -> list[Problem]:
        """The rules of the old side that could not be run."""
        return [Problem(f"{each.place} of the old policy", each.cause) for each in self.old.failures.values()]

    @property
    def exit_status(self) -> int:
        is_over = any(each.spent > each.allowed for each in self.spending)
        return exit_status(failed=is_over, damaged=self.errors, unverified=not self.new.is_accounted_for)


def _without(audit: Audit, ids: pl.Series) -> pl.DataFrame:
    return audit.findings.drop(INTERNAL).filter(~pl.col("id").is_in(ids.implode()))


def _before(name: str) -> pl.Expr:
    return pl.col("before").struct.field(name)


def _weight(verdict: pl.Expr, severity: pl.Expr, shadow: pl.Expr) -> pl.Expr:
    """Rank a finding by how serious it is: by its verdict, and then by its severity. A shadow finding ranks lowest."""
    ranks = {name: len(names) - at for names in (VERDICTS, SEVERITIES) for at, name in enumerate(names)}
    return pl.when(shadow).then(0).otherwise(verdict.replace_strict(ranks) * 10 + severity.replace_strict(ranks))


def blamed_releases(pages: Iterable[Decision]) -> list[Release]:
    """Return the releases that these pages blame, if they have a version, since only those can be rolled back."""
    return list(dict.fromkeys(release for page in pages for release in page.blames if release.service_version))
