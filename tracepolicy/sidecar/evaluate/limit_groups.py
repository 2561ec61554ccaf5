"""This module judges the limits whose groups reach across episodes, such as a budget for each user.

The store keeps the events that count toward each group (`store.limit_groups`). A round compares its traces' events with
those, and judges again only the periods of each group in which a verdict can have changed.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from tracepolicy.engine import Judgement
from tracepolicy.engine.cross_episode import judge_across
from tracepolicy.engine.rendering import Tense
from tracepolicy.engine.verbs.limit.carried import CARRIED
from tracepolicy.policy import Policy, Rule
from tracepolicy.sidecar.evaluate.group_members import (
    UNKNOWN,
    Members,
    keep_known_groups,
    stored_on_spans,
    to_rows,
)
from tracepolicy.sidecar.evaluate.group_periods import MOST_BYTES, GroupPeriod, GroupPlan, LimitGroup
from tracepolicy.store import limit_groups, reservations
from tracepolicy.store.limit_groups import GroupPart, PartKey, Parts
from tracepolicy.store.policies import limit_digest
from tracepolicy.store.sql import FOREVER

_OF_A_PERIOD = pl.Schema({"group_key": pl.String(), "period": pl.String(), "reported": pl.Boolean(), **CARRIED})


@dataclass
class GroupUpdate:
    """What judging some traces does to one rule's groups."""

    digest: str
    changed: dict[PartKey, GroupPart | None]
    arrived: pl.DataFrame  # the `trace_key` and `span_id` of the spans that count in place of their reservations
    earlier: list[str] = field(default_factory=list)  # the ids of the findings that `judgement` replaces
    judgement: Judgement | None = None  # its findings have `trace_key` and `group_key`
    past_limit: int = 0  # how many groups were too large to be judged in full

    def write(self, database: sqlite3.Connection) -> None:
        ended = reservations.parts_of(database, self.digest, self.arrived)
        limit_groups.write(database, self.digest, self.changed | dict.fromkeys(ended))


def update_groups(
    database: sqlite3.Connection,
    policy: Policy,
    rule: Rule,
    members: Members,
    traces: Collection[str],
    partial: Collection[str] = (),
) -> GroupUpdate:
    """Judge the groups that these traces have changed. Nothing is written.

    The round saw only some of the `partial` traces, so their stored members on other spans are kept.
    """
    digest, whole = limit_digest(policy, rule), set(traces) - set(partial)
    of_partial = stored_on_spans(database, digest, members, partial)
    old = limit_groups.parts_of(database, digest, whole) | of_partial
    fresh = keep_known_groups(of_partial, members.parts)
    changed = {key: fresh.get(key) for key in old.keys() | fresh.keys() if old.get(key) != fresh.get(key)}
    update = GroupUpdate(digest, changed, in_place_of_reservations(members, fresh))
    # The rule may have been edited since it made a finding, whose event then need not be a member.
    earlier = {
        each
        for each, key in limit_groups.findings_on(database, policy.name, rule.id, whole).items()
        if key not in fresh
    }

    def plans() -> Iterator[GroupPlan]:
        assert rule.limit
        by_group: defaultdict[str, set[PartKey]] = defaultdict(set)
        for key in changed:
            by_group[key.group_key].add(key)
        for group_key, keys in by_group.items():
            removed, added = ({key: parts[key] for key in keys if key in parts} for parts in (old, fresh))
            plan = GroupPlan(
                LimitGroup(database, digest, [group_key], removed, added), rule.limit, {k.start_ns for k in keys}
            )
            judged = keys.union(*(period.reported for period in plan.periods))
            found = limit_groups.findings_at(
                database, policy.name, rule.id, group_key, {key.start_ns for key in judged}
            )
            earlier.update(each for each, key in found.items() if key in judged)
            update.past_limit += plan.is_past_limit
            yield plan

    update.judgement = judge_plans(policy, rule, plans(), members.schema)
    update.earlier = list(earlier)
    return update


def in_place_of_reservations(members: Members, fresh: Parts) -> pl.DataFrame:
    """Return the spans that were judged, less those whose group is unknown until their root comes."""
    ids = members.spans.select("trace_key", "span_id")
    unknown = [(key.trace_key, key.span_id) for key in fresh if key.group_key.startswith(UNKNOWN)]
    return ids.join(pl.DataFrame(unknown, ids.schema, orient="row"), on=ids.columns, how="anti") if unknown else ids


def judge_plans(
    policy: Policy, rule: Rule, plans: Iterable[GroupPlan], schema: pl.Schema, tense: Tense = Tense.PAST
) -> Judgement | None:
    """Judge the periods of these groups, a bounded number at a time. It is None if they have no events."""
    judged = [_judged(policy, rule, some, schema, tense) for some in _in_batches(plans)]
    if not judged:
        return None
    failures = dict(failure for each in judged for failure in each.failures.items())
    return Judgement(pl.concat(each.findings for each in judged), sum(each.excepted for each in judged), failures)


def _in_batches(plans: Iterable[GroupPlan]) -> Iterator[list[tuple[GroupPlan, GroupPeriod]]]:
    batch, size = [], 0
    for plan in plans:
        for period in (each for each in plan.periods if each.reported):
            batch.append((plan, period))
            size += sum(len(part.rows) for part in chain(period.reported.values(), period.earlier))
        if size >= MOST_BYTES // 2:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _judged(
    policy: Policy, rule: Rule, periods: list[tuple[GroupPlan, GroupPeriod]], schema: pl.Schema, tense: Tense
) -> Judgement:
    """Judge some periods in one table, in which each is a group of its own."""
    parts: list[GroupPart] = []
    described: list[tuple[object, ...]] = []
    lines: list[int] = []  # for each row, its place in `described`
    for number, (plan, period) in enumerate(periods):
        unsure = plan.group.added_in(-FOREVER, FOREVER).keys() & period.reported if plan.is_past_limit else set()
        for some, is_reported, is_past_limit in (
            (period.earlier, False, False),
            ([part for key, part in period.reported.items() if key not in unsure], True, False),
            ([period.reported[key] for key in unsure], True, True),
        ):
            parts += some
            lines += [len(described)] * sum(part.rows.count("\n") + 1 for part in some)
            described.append((plan.group.keys[0], str(number), is_reported, *period.carried.carried(), is_past_limit))
    rows = to_rows(parts, schema).hstack(pl.DataFrame(described, _OF_A_PERIOD, orient="row")[lines])
    rows = rows.with_columns(seq=pl.int_range(pl.len()), group=pl.when(pl.col("group").is_not_null()).then("period"))
    judged = judge_across(policy, rule, rows, prepared=True, tense=tense)
    found = judged.findings.hstack(rows.select("trace_key", "group_key")[judged.findings["seq"]])
    return Judgement(found, judged.excepted, judged.failures)
