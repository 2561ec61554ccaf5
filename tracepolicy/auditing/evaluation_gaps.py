"""This module counts what a rule may pass over by testing an evaluation's `status`, so that a sample is not silent."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from tracepolicy.engine.evaluation import may_select
from tracepolicy.events.evaluations import part_of
from tracepolicy.model.errors import Gap
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.evaluations import readings

Counts = Counter[tuple[str | int, ...]]
_KEY = "evaluation"


def count_statuses(policy: Policy, events: pl.DataFrame) -> Counts:
    """Count by status the events of the kinds and tools of each rule that tests one."""
    counts: Counts = Counter()
    for rule in policy.rules:
        for name in (name for name, part in readings(rule)[0] if part == "status"):
            sorts = events.select("kind", "tool", status=part_of(events, name, "status").fill_null("missing"))
            for kind, tool, status, count in sorts.group_by(pl.all()).len().rows():
                if kind in rule.kinds and may_select(rule, kind, tool, policy.tool(tool or "")):
                    counts[_KEY, rule.id, name, status] += count
    return counts


def unanswered(counts: Counts) -> Iterator[Gap]:
    """Yield a gap for each such rule that had no answer for some of its events."""
    by_rule: dict[tuple[str | int, ...], dict[str | int, int]] = {}
    for key in sorted(key for key in counts if key[0] == _KEY):
        by_rule.setdefault(key[1:3], {})[key[3]] = counts[key]
    for (rule, name), statuses in by_rule.items():
        total, answered = sum(statuses.values()), statuses.pop("answered", 0)
        if statuses:
            rest = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
            yield Gap(
                f"{rule} had an answer to `{name}` for {answered:,} of {counted(total, 'event')} ({rest})",
                "that is as it should be for a sample of this size; otherwise, see whether the evaluator is running",
            )
