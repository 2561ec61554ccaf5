"""Judge some strands again, with all that belongs to their episodes. Nothing is written until `Round.write`."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import duckdb
import polars as pl

from tracepolicy.engine import judge
from tracepolicy.engine.cross_episode import spans_episodes, within_episodes
from tracepolicy.engine.evaluation import failure
from tracepolicy.events import Events, Needs, build_events
from tracepolicy.model.errors import Problem
from tracepolicy.policy import Policy
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.walk import parts
from tracepolicy.sidecar.evaluate import limit_groups
from tracepolicy.sidecar.evaluate.counters import Counted, tally
from tracepolicy.store import episodes, findings, index
from tracepolicy.store.findings import Changes, JudgedFinding
from tracepolicy.store.layout import EACH, listed
from tracepolicy.store.recent import Recent

_ARRIVALS = pl.Schema({"strand": pl.String, "arrived": pl.Int64, "touched": pl.Int64})
_OPTIONAL = {"came": pl.Int64, "share": pl.String}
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
    entries: list[JudgedFinding]
    counts: dict[Counted, int]
    failures: dict[str, Problem]
    across: dict[str, limit_groups.GroupUpdate] = field(default_factory=dict)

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
        judged = f"SELECT strand FROM strands WHERE strand IN {EACH} AND dirty IS NULL"
        database.execute(f"DELETE FROM hints WHERE strand IN ({judged})", [listed(names)])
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
        # A finding's wait starts when its event came, or with the span that has now brought the finding about.
        query = f"SELECT tally, strand, arrived, min(coalesce(dirty, ?1), ?1) FROM strands WHERE strand IN {EACH}"
        known = self._database.execute(query, [now, listed(strands)]).fetchall()
        arrivals = pl.DataFrame([row[1:] for row in known], _ARRIVALS, orient="row")
        table = events.table.hstack(events.records.select("strand", "batch")[events.table["row"]])
        tallies, counts = tally(table, {strand: earlier for earlier, strand, *_ in known})
        links = _links(events)
        shapes = events.records.group_by("strand").agg(pl.col("is_span").sum(), pl.col("lacks_parent").any())
        unrooted = set(shapes["strand"].filter(shapes["lacks_parent"]))
        spans = dict(shapes.drop("lacks_parent").iter_rows())
        judged = judge(self.policy, events, rules=within_episodes(self.policy), prepared=True)
        found = judged.findings.hstack(table.select("strand", "batch")[judged.findings["seq"]]).with_columns(
            came=pl.col("batch").replace_strict(recent.arrivals, default=None, return_dtype=pl.Int64)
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
                revision = limit_groups.revise(self._database, self.policy, rule, events, strands)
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
        """Only building events tells for sure which episodes a strand is in. Seldom, that shows more to be needed."""
        strands = set(touched)
        while True:
            strands = index.connected(self._database, strands)
            rows = recent.rows(index.ranges_of(self._database, strands), now)
            rows = rows.with_columns(is_span=rows["record"] == "span")
            events = build_events(rows, self.policy, self._needs, now=now)
            if not (others := index.strands_of(self._database, {episode for episode, _ in _links(events)}) - strands):
                return strands, events
            strands |= others

    def _entries(self, found: pl.DataFrame, arrivals: pl.DataFrame, now: int) -> list[JudgedFinding]:
        if found.is_empty():
            return []
        if trimmed := episodes.trimmed(self._database, found["episode"].unique().to_list()):
            found = found.with_columns(pl.col("incomplete") | (pl.col("on_absence") & pl.col("episode").is_in(trimmed)))
        found = found.with_columns(
            pl.lit(None, kind).alias(name) for name, kind in _OPTIONAL.items() if name not in found
        )
        rule, arrived = pl.col("rule"), pl.max_horizontal(pl.coalesce("came", "arrived", now), "touched")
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
        return list(map(JudgedFinding._make, entries.select(JudgedFinding._fields).iter_rows()))


def _links(events: Events) -> set[tuple[str, str]]:
    """A policy's `episode` may put an event that was read from a span's content in another episode than the span."""
    own = events.records.select("episode", "strand")
    differs = events.table["episode"] != own["episode"].gather(events.table["row"])
    others = events.table.select("episode", own["strand"].gather(events.table["row"])).filter(differs)
    return set(pl.concat([own, others]).unique().iter_rows())
