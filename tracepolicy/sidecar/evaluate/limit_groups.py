"""Limits whose groups reach across episodes.

The events that take part are kept in the store by group, so that judging a user's latest call loads a few small
rows and none of that user's other episodes.
"""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import version

import polars as pl

from tracepolicy.engine import Judgement
from tracepolicy.engine.cross_episode import judge_across, members
from tracepolicy.events import Events
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.digest import digest_of
from tracepolicy.store.layout import EACH, listed

_OF_ONE_BATCH = ("seq", "row", "episode_no", "proposed_by")
_FOREVER = 2**62
_VERSION = version("tracepolicy")

Share = tuple[int, int, str]  # one strand's part of one group: its first and last start, and its rows


@dataclass
class GroupUpdate:
    """What judging some strands does to one rule's groups."""

    scope: str
    changed: dict[tuple[str, str], Share | None]  # by key and strand
    earlier: list[str] = field(default_factory=list)  # the ids of the findings that `judgement` replaces
    judgement: Judgement | None = None  # its findings have `strand` and `share`

    def write(self, database: sqlite3.Connection) -> None:
        for (key, strand), share in self.changed.items():
            if share:
                database.execute(
                    "INSERT OR REPLACE INTO shares VALUES (?,?,?,?,?,?)", [self.scope, key, strand, *share]
                )
            else:
                database.execute("DELETE FROM shares WHERE (scope, key, strand) = (?,?,?)", [self.scope, key, strand])


def scope_of(policy: Policy, rule: Rule) -> str:
    """Names everything that decides which events take part in the rule, and how they are spelled."""
    assert rule.limit
    return digest_of(_VERSION, rule, policy.tools, policy.signals, policy.episode)


def reach(rule: Rule) -> int:
    """Return the limit's reach as a number that SQL can compare."""
    assert rule.limit
    return rule.limit.reach or _FOREVER


def revise(
    database: sqlite3.Connection, policy: Policy, rule: Rule, events: Events, strands: Collection[str]
) -> GroupUpdate:
    """`events` are all those of `strands`. Nothing is written. Raises `duckdb.Error` if the rule cannot be run."""
    scope, rows = scope_of(policy, rule), members(policy, rule, events, prepared=True)
    rows = rows.with_columns(events.records["strand"].gather(rows["row"]))
    fresh = _shares(rows)
    query = f"SELECT key, strand, first_ns, last_ns, rows FROM shares WHERE strand IN {EACH} AND +scope = ?"
    old = {(row[0], row[1]): row[2:] for row in database.execute(query, [listed(strands), scope])}
    revision = GroupUpdate(
        scope, {at: fresh.get(at) for at in old.keys() | fresh.keys() if old.get(at) != fresh.get(at)}
    )
    stretches: dict[str, tuple[int, int]] = {}  # for each group, the starts of the events whose verdict may change
    for key, strand in revision.changed:
        for first, last, _ in filter(None, (old.get((key, strand)), fresh.get((key, strand)))):
            low, high = stretches.get(key, (first, 0))
            stretches[key] = min(low, first), max(high, min(last + reach(rule), _FOREVER))
    texts = [text for (key, _), (_, _, text) in fresh.items() if key in stretches]
    for key, (low, high) in stretches.items():
        query = "SELECT strand, rows FROM shares WHERE scope = ? AND key = ? AND last_ns >= ? AND first_ns <= ?"
        others = dict(database.execute(query, [scope, key, low - reach(rule), high]))
        texts += [text for strand, text in others.items() if strand not in strands]
        query = (
            "SELECT id, strand FROM findings WHERE (rule, share) = (?, ?) AND time_ns BETWEEN ? AND ? AND state != ?"
        )
        found = database.execute(query, [rule.id, key, low, high, "withdrawn"])
        revision.earlier += [each for each, strand in found if strand in strands or strand in others]
    if texts:
        revision.judgement = _judged(policy, rule, texts, rows.schema, stretches)
    return revision


def _key() -> pl.Expr:
    """An event whose group is unknown shares nothing."""
    return pl.coalesce("=" + pl.col("group"), "?" + pl.col("strand")).alias("share")


def _shares(rows: pl.DataFrame) -> dict[tuple[str, str], Share]:
    line = pl.struct(pl.exclude(_OF_ONE_BATCH)).struct.json_encode().str.replace_all(r'"\w+":null,', "")
    groups = (
        rows.select(_key(), "strand", "start_ns", line=line)
        .group_by("share", "strand")
        .agg(first=pl.col("start_ns").min(), last=pl.col("start_ns").max(), line=pl.col("line").str.join("\n"))
    )
    return {(key, strand): (first, last, text) for key, strand, first, last, text in groups.iter_rows()}


def _judged(
    policy: Policy, rule: Rule, texts: list[str], schema: pl.Schema, stretches: dict[str, tuple[int, int]]
) -> Judgement:
    rows = pl.read_ndjson("\n".join(texts).encode(), schema=schema).with_columns(_key())
    low, high = (pl.col("share").replace_strict({k: ends[n] for k, ends in stretches.items()}) for n in (0, 1))
    rows = rows.with_columns(seq=pl.int_range(pl.len()), reported=pl.col("start_ns").is_between(low, high))
    judged = judge_across(policy, rule, rows, prepared=True)
    findings = judged.findings.hstack(rows.select("strand", "share")[judged.findings["seq"]])
    return Judgement(findings, judged.excepted, judged.failures)
