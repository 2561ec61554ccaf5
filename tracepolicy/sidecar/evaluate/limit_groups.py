"""This module judges the limits whose groups reach across episodes, such as a budget for each user.

The store keeps the events that count toward each group (`store.limit_groups`). A round compares its traces' events with
those, and judges again only the period of each group in which a verdict can have changed.
"""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.engine import Judgement
from tracepolicy.engine.cross_episode import judge_across, members
from tracepolicy.events import Events
from tracepolicy.policy import Policy, Rule
from tracepolicy.store import findings, limit_groups
from tracepolicy.store.limit_groups import FOREVER, GroupPart, PartKey, reach
from tracepolicy.store.policies import limit_digest

_OF_ONE_BATCH = ("seq", "row", "episode_no", "proposed_by")  # these number the events of one round, so are not stored
_KNOWN, _UNKNOWN = "=", "?"  # what a group's key starts with


@dataclass
class GroupUpdate:
    """What judging some traces does to one rule's groups."""

    digest: str
    changed: dict[PartKey, GroupPart | None]
    earlier: list[str] = field(default_factory=list)  # the ids of the findings that `judgement` replaces
    judgement: Judgement | None = None  # its findings have `trace_key` and `group_key`

    def write(self, database: sqlite3.Connection) -> None:
        limit_groups.write(database, self.digest, self.changed)


@dataclass(frozen=True)
class Members:
    """The events of one round that count toward one rule's groups."""

    parts: dict[PartKey, GroupPart]
    schema: pl.Schema
    spans: pl.DataFrame  # the `trace_key` and `span_id` of every event that the round saw


def find_members(policy: Policy, rule: Rule, events: Events, reported: pl.Series | None = None) -> Members:
    """Return the rule's members among these events. It needs no database, so any thread may call it.

    `reported` marks the only events that may be members. Raises `duckdb.Error` if the rule cannot be run.
    """
    rows = members(policy, rule, events, prepared=True)
    rows = rows.with_columns(events.records["trace_key"].gather(rows["row"]))
    spans = events.table.select("span_id", events.records["trace_key"].gather(events.table["row"]))
    if reported is not None:
        rows, spans = rows.filter(reported[rows["seq"]]), spans.filter(reported)
    return Members(_parts(rows), rows.schema, spans)


def judge_groups(
    database: sqlite3.Connection, policy: Policy, rule: Rule, events: Events, traces: Collection[str]
) -> GroupUpdate:
    """Do both `find_members` and `update_groups`."""
    return update_groups(database, policy, rule, find_members(policy, rule, events), traces)


def update_groups(
    database: sqlite3.Connection,
    policy: Policy,
    rule: Rule,
    found_members: Members,
    traces: Collection[str],
    partial: Collection[str] = (),
) -> GroupUpdate:
    """Judge the groups that these traces have changed. Nothing is written.

    The round saw only the later part of the `partial` traces, so their stored members on other spans are kept.
    Raises `duckdb.Error` if the rule cannot be run.
    """
    digest, schema = limit_digest(policy, rule), found_members.schema
    old, fresh = limit_groups.parts_of(database, digest, traces), found_members.parts
    if earlier := [part.rows for (_, trace_key), part in old.items() if trace_key in partial]:
        kept = _read(earlier, schema).join(found_members.spans, on=["trace_key", "span_id"], how="anti")
        fresh = _parts(pl.concat([kept, _read([part.rows for part in fresh.values()], schema)]))
    update = GroupUpdate(
        digest, {at: fresh.get(at) for at in old.keys() | fresh.keys() if old.get(at) != fresh.get(at)}
    )
    periods: dict[str, tuple[int, int]] = {}  # for each group, the starts of the events whose verdict may change
    for key, trace_key in update.changed:
        for part in filter(None, (old.get((key, trace_key)), fresh.get((key, trace_key)))):
            low, high = periods.get(key, (part.first_ns, 0))
            periods[key] = min(low, part.first_ns), max(high, min(part.last_ns + reach(rule), FOREVER))
    texts = [part.rows for (key, _), part in fresh.items() if key in periods]
    for key, (low, high) in periods.items():
        others = limit_groups.rows_between(database, digest, key, low - reach(rule), high)
        texts += [text for trace_key, text in others.items() if trace_key not in traces]
        found = findings.standing_in_group(database, rule.id, key, low, high)
        update.earlier += [each for each, trace_key in found if trace_key in traces or trace_key in others]
    if texts:
        update.judgement = _judged(policy, rule, texts, schema, periods)
    return update


def traces_in_groups(database: sqlite3.Connection, policy: Policy, rule: Rule, events: Events, start: int) -> set[str]:
    """Return the judged traces that are in these events' groups, and recent enough to bear on a call at `start`."""
    keys = [_KNOWN + group for group in members(policy, rule, events)["group"].drop_nulls()]
    return limit_groups.traces_in(database, limit_digest(policy, rule), keys, start - reach(rule))


def _group_key() -> pl.Expr:
    """Events whose group is unknown are filed by trace, so that they load no other trace's."""
    return pl.coalesce(_KNOWN + pl.col("group"), _UNKNOWN + pl.col("trace_key")).alias("group_key")


def _parts(rows: pl.DataFrame) -> dict[PartKey, GroupPart]:
    line = pl.struct(pl.exclude(_OF_ONE_BATCH)).struct.json_encode().str.replace_all(r'"\w+":null,', "")
    groups = (
        rows.select(_group_key(), "trace_key", "start_ns", line=line)
        .group_by("group_key", "trace_key")
        .agg(first=pl.col("start_ns").min(), last=pl.col("start_ns").max(), line=pl.col("line").str.join("\n"))
    )
    return {(key, trace_key): GroupPart(*part) for key, trace_key, *part in groups.iter_rows()}


def _read(texts: list[str], schema: pl.Schema) -> pl.DataFrame:
    return pl.read_ndjson("\n".join(texts).encode(), schema=schema) if texts else pl.DataFrame(schema=schema)


def _judged(
    policy: Policy, rule: Rule, texts: list[str], schema: pl.Schema, periods: dict[str, tuple[int, int]]
) -> Judgement:
    rows = _read(texts, schema).with_columns(_group_key())
    low, high = (pl.col("group_key").replace_strict({k: ends[n] for k, ends in periods.items()}) for n in (0, 1))
    rows = rows.with_columns(seq=pl.int_range(pl.len()), reported=pl.col("start_ns").is_between(low, high))
    judged = judge_across(policy, rule, rows, prepared=True)
    found = judged.findings.hstack(rows.select("trace_key", "group_key")[judged.findings["seq"]])
    return Judgement(found, judged.excepted, judged.failures)
