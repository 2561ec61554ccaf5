"""Judge some strands again, with all that belongs to their episodes. Nothing is written until `Round.write`."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import duckdb
import polars as pl

from tracepolicy.engine import judge
from tracepolicy.engine.across import spans_episodes, within_episodes
from tracepolicy.engine.evaluation import failure
from tracepolicy.events import Events, Needs, build_events
from tracepolicy.events.builder import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.model.errors import Problem
from tracepolicy.policy import Policy
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.walk import parts
from tracepolicy.sidecar import shares
from tracepolicy.sidecar.tallies import Counted, tally
from tracepolicy.store import episodes, findings, index
from tracepolicy.store.findings import Changes, Entry
from tracepolicy.store.layout import EACH, listed
from tracepolicy.store.recent import Recent

_INHERITED = {"agent", "user", "tenant", "scenario"}  # an event may get these from a root that is still to come


@dataclass
class Round:
    """The outcome of judging some whole episodes."""

    started: int
    last_batch: int  # the strands' later batches were not seen
    strands: list[
        tuple[str, int, bool, bytes | None]
    ]  # each with its spans, `lacks_parent`, and its tally if that changed
    links: set[tuple[str, str]]  # episode and strand
    users: list[tuple[str, str]]
    summaries: pl.DataFrame
    named: list[str]  # the episodes that no late root will rename
    entries: list[Entry]
    counts: dict[Counted, int]
    failures: dict[str, Problem]
    across: dict[str, shares.Revision] = field(default_factory=dict)

    def write(self, database: sqlite3.Connection, changes: Changes) -> int:
        """Returns the number of new episodes."""
        names = [strand for strand, *_ in self.strands]
        database.executemany(
            """
            UPDATE strands
            SET spans = ?2, lacks_parent = ?3, tally = coalesce(?4, tally), dirty = iif(last_batch > ?5, ?6, NULL)
            WHERE strand = ?1
            """,
            [(*strand, self.last_batch, self.started) for strand in self.strands],
        )
        old = set(database.execute(f"SELECT episode, strand FROM links WHERE strand IN {EACH}", [listed(names)]))
        database.executemany("DELETE FROM links WHERE episode = ? AND strand = ?", old - self.links)
        database.executemany("INSERT INTO links VALUES (?, ?)", self.links - old)
        database.executemany("INSERT OR IGNORE INTO users VALUES (?, ?)", self.users)
        episodes.record(database, {episode for episode, _ in old}, self.summaries)
        # A rule that could not be run has not changed its mind.
        earlier = findings.standing_ids(database, names, [*self.failures, *self.across])
        for revision in self.across.values():
            revision.write(database)
            earlier += revision.earlier
        findings.revise(database, earlier, self.entries, changes)
        return episodes.name(database, self.named)


class Judge:
    """Reads the store through a connection of its own, so that it holds up no acknowledgement."""

    def __init__(self, policy: Policy, settle: int, database: sqlite3.Connection) -> None:
        self.policy, self._settle, self._database = policy, settle, database
        self._needs = Needs.of(policy)
        self._follow_ups = {rule.id: rule.require_after.within for rule in policy.rules if rule.require_after}
        self._need_the_root = [
            rule.id for rule in policy.rules if any(each.names & _INHERITED for each in parts(rule, Expression))
        ]

    def judge(self, touched: Collection[str], recent: Recent, horizon: int, now: int) -> Round:
        strands, events = self._events(touched, recent, now)
        events = replace(events, horizon=horizon)
        query = f"SELECT strand, arrived, tally FROM strands WHERE strand IN {EACH}"
        known = self._database.execute(query, [listed(strands)]).fetchall()
        arrivals = pl.DataFrame([row[:2] for row in known], {"strand": pl.String, "arrived": pl.Int64}, orient="row")
        table = events.table.with_columns(events.records["strand"].gather(events.table["row"]))
        tallies, counts = tally(table, {strand: earlier for strand, _, earlier in known})
        links = _links(events)
        shapes = events.records.group_by("strand").agg(pl.col("is_span").sum(), pl.col("lacks_parent").any())
        unrooted = set(shapes["strand"].filter(shapes["lacks_parent"]))
        spans = dict(shapes.drop("lacks_parent").iter_rows())
        judged = judge(self.policy, events, rules=within_episodes(self.policy), warm=True)
        found = judged.findings.with_columns(
            table["strand"].gather(judged.findings["seq"]), share=pl.lit(None, pl.String)
        )
        outcome = Round(
            started=now,
            last_batch=recent.last,
            strands=[(strand, spans.get(strand, 0), strand in unrooted, tallies.get(strand)) for strand in strands],
            links=links,
            users=events.records.select("strand", "user").drop_nulls().unique().rows(),
            summaries=episodes.summarize(table, arrivals),
            named=[episode for episode, strand in links if episode != strand or strand not in unrooted],
            entries=self._entries(found, arrivals, now),
            counts=counts,
            failures=dict(judged.failures),
        )
        for rule in filter(spans_episodes, self.policy.rules):
            try:
                revision = shares.revise(self._database, self.policy, rule, events, strands)
            except duckdb.Error as error:
                outcome.failures[rule.id] = failure(rule, error)
                continue
            if revision.judgement and revision.judgement.failures:
                outcome.failures |= revision.judgement.failures
                continue
            outcome.across[rule.id] = revision
            outcome.entries += self._entries(revision.judgement.findings, arrivals, now) if revision.judgement else []
        return outcome

    def _events(self, touched: Collection[str], recent: Recent, now: int) -> tuple[set[str], Events]:
        """Only building events tells for sure which episodes a strand is in, and so what else they need."""
        strands = index.connected(self._database, touched)
        rows = recent.rows(index.ranges_of(self._database, strands), now)
        likely, events = self._likely_episodes(rows), None
        while True:
            if others := index.strands_of(self._database, likely) - strands:
                others = index.connected(self._database, others) - strands
                rows = pl.concat([rows, recent.rows(index.ranges_of(self._database, others), now)], rechunk=True)
                strands |= others
            elif events:
                return strands, events
            marked = rows.drop("batch").with_columns(is_span=pl.col("record") == "span")
            events = build_events(marked, self.policy, self._needs, now=now)
            likely = {episode for episode, _ in _links(events)}

    def _likely_episodes(self, rows: pl.DataFrame) -> set[str]:
        """A guess that mostly spares a second building: a conversation id is on every span, or on the last."""
        ends = rows.filter(rows["strand"].is_last_distinct() | rows["parent_id"].is_null() & (rows["record"] == "span"))
        return set(episodes_of(Records(ends), self.policy).unique()) if len(ends) else set()

    def _entries(self, found: pl.DataFrame, arrivals: pl.DataFrame, now: int) -> list[Entry]:
        if found.is_empty():
            return []
        if trimmed := episodes.trimmed(self._database, found["episode"].unique().to_list()):
            found = found.with_columns(pl.col("incomplete") | (pl.col("on_absence") & pl.col("episode").is_in(trimmed)))
        rule, arrived = pl.col("rule"), pl.col("arrived").fill_null(now)
        # What is unknown may yet come, in a log record or a later span.
        waits = pl.col("on_absence") | (pl.col("verdict") == "unverifiable")
        is_pending = (pl.col("verdict") == "unverifiable") & (pl.col("reason") == "pending")
        within = pl.when(is_pending).then(rule.replace_strict(self._follow_ups, default=None, return_dtype=pl.Int64))
        entries = found.with_columns(findings.to_bodies(found)).join(arrivals, on="strand", how="left")
        entries = entries.with_columns(
            time_ns=pl.col("time").dt.epoch("ns"),
            arrived=arrived,
            ready_at=arrived + waits * self._settle + within.fill_null(0),
            waits_for_root=waits | rule.is_in(self._need_the_root),
            deadline_ns=pl.col("end_ns") + within,
        )
        return list(map(Entry._make, entries.select(Entry._fields).iter_rows()))


def _links(events: Events) -> set[tuple[str, str]]:
    """A policy's `episode` may put an event that was read from a span's content in another episode than the span."""
    own = events.records.select("episode", "strand")
    differs = events.table["episode"] != own["episode"].gather(events.table["row"])
    others = events.table.select("episode", own["strand"].gather(events.table["row"])).filter(differs)
    return set(pl.concat([own, others]).unique().iter_rows())
