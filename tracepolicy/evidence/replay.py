"""This module judges the same traces by an old and a new policy, and works out how the findings differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from tracepolicy.auditing.audit import Audit, audit_each
from tracepolicy.auditing.traces import Traces
from tracepolicy.engine.findings import INTERNAL, SEVERITIES, VERDICTS
from tracepolicy.events import Needs
from tracepolicy.model.decisions import Decision, Release
from tracepolicy.model.errors import Problem
from tracepolicy.model.statuses import exit_status
from tracepolicy.policy import Policy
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
    def added(self) -> pl.DataFrame:
        return _only_in(self.new, self.old)

    @cached_property
    def removed(self) -> pl.DataFrame:
        return _only_in(self.old, self.new)

    @cached_property
    def changed(self) -> pl.DataFrame:
        """Return the findings that both policies make but that differ, with their `changes` and values `before`."""
        before = self.old.findings.select("id", before=pl.struct(COMPARED))
        both = self.new.findings.drop(INTERNAL).join(before, on="id", maintain_order="left")
        differing = (pl.when(pl.col(name).ne_missing(_before(name))).then(pl.lit(name)) for name in COMPARED)
        return both.with_columns(changes=pl.concat_list(differing).list.drop_nulls()).filter(
            pl.col("changes").list.len() > 0
        )

    @cached_property
    def by_rule(self) -> pl.DataFrame:
        """Return the rules whose findings differ, the most changed first."""
        tables = {
            "old": self.old.findings,
            "new": self.new.findings,
            "added": self.added,
            "removed": self.removed,
            "changed": self.changed,
        }
        stacked = pl.concat(table.select("rule", "episode", table=pl.lit(name)) for name, table in tables.items())
        counts = stacked.group_by("rule").agg(
            *((pl.col("table") == name).sum().cast(pl.Int64).alias(name) for name in tables),
            episodes=pl.col("episode").filter(~pl.col("table").is_in(_SIDES)).n_unique().cast(pl.Int64),
        )
        return counts.filter(pl.col("episodes") > 0).sort(-pl.sum_horizontal("added", "removed", "changed"), "rule")

    @cached_property
    def pages(self) -> dict[str, Sequence[Decision]]:
        """Return the pages that the `old` and the `new` policy's triggers would have opened."""
        audits = zip(_SIDES, (self.old, self.new), strict=True)
        return {
            side: would_fire(each.policy, each.findings, each.episodes) if each.policy.triggers else []
            for side, each in audits
        }

    @cached_property
    def triggers(self) -> pl.DataFrame:
        rows = []
        for side, audit in zip(_SIDES, (self.old, self.new), strict=True):
            for trigger in (each for each in audit.policy.triggers if not each.when.drift):
                pages = [page for page in self.pages[side] if page.trigger == trigger.id]
                rows.append((trigger.id, side, list(trigger.do), len(pages), list(map(str, _blamed(pages)))))
        texts = pl.List(pl.String)
        schema = pl.Schema(
            {"trigger": pl.String(), "policy": pl.String(), "targets": texts, "pages": pl.Int64(), "blames": texts}
        )
        return pl.DataFrame(rows, schema=schema, orient="row").sort("trigger", maintain_order=True)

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
        of_old = [Problem(f"{each.place} of the old policy", each.cause) for each in self.old.failures.values()]
        return [*self.new.errors, *of_old]

    @property
    def exit_status(self) -> int:
        is_over = any(each.spent > each.allowed for each in self.spending)
        return exit_status(failed=is_over, damaged=self.errors, unverified=not self.new.is_accounted_for)


def _only_in(audit: Audit, other: Audit) -> pl.DataFrame:
    return audit.findings.drop(INTERNAL).join(other.findings, on="id", how="anti", maintain_order="left")


def _before(name: str) -> pl.Expr:
    return pl.col("before").struct.field(name)


def _weight(verdict: pl.Expr, severity: pl.Expr, shadow: pl.Expr) -> pl.Expr:
    """Rank a finding by how serious it is: by its verdict, and then by its severity. A shadow finding ranks lowest."""
    ranks = {name: len(names) - at for names in (VERDICTS, SEVERITIES) for at, name in enumerate(names)}
    return pl.when(shadow).then(0).otherwise(verdict.replace_strict(ranks) * 10 + severity.replace_strict(ranks))


def _blamed(pages: Iterable[Decision]) -> list[Release]:
    """Return the releases that these pages blame, if they have a version, since only those can be rolled back."""
    return list(dict.fromkeys(release for page in pages for release in page.blames if release.service_version))


def run_replay(traces: Traces, new: Policy, old: Policy, budget: Budget, *, with_messages: bool = False) -> Replay:
    """Read the traces once, and audit them against both policies."""
    before, after = audit_each(traces, [old, new], needs=Needs.only(messages=with_messages))
    return Replay(before, after, budget)
