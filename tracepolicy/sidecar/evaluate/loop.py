"""The sidecar without its network: spans go in, and findings wait, settle and are withdrawn."""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial

import polars as pl

from tracepolicy.engine.cross_episode import spans_episodes
from tracepolicy.policy import Policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.evaluate import limit_groups
from tracepolicy.sidecar.evaluate.rounds import Judge, Round
from tracepolicy.sidecar.evaluate.schedule import next_round
from tracepolicy.sidecar.maintenance import Maintenance
from tracepolicy.sidecar.metrics import Metrics
from tracepolicy.store import episodes, findings, forwards, layout, privacy
from tracepolicy.store.findings import Changes
from tracepolicy.store.layout import BACKLOG, EACH, listed
from tracepolicy.store.policies import remember
from tracepolicy.store.recent import Chunk
from tracepolicy.store.writer import Store, connect
from tracepolicy.support.durations import SECOND

FindingsHook = Callable[[sqlite3.Connection, Policy, Changes], None]

_MOST_UNTAKEN_MEMORY = 48 << 20
_LONGEST_LAG = 60 * SECOND
_MOST_LOGGED = 20  # findings in one round


class Sidecar:
    """Any thread may `accept` and `settle`. One thread at a time may `step`, `adopt` and `close`."""

    def __init__(self, config: Config, policy: Policy, store: Store) -> None:
        self.config, self.store, self.metrics = config, store, Metrics()
        self.on_findings: list[FindingsHook] = []
        self.has_work = threading.Event()
        self.redactor = privacy.StorageRedactor(
            privacy.redaction_key(store, config.redaction_key_file), config.redact, config.omit
        )
        if not privacy.adopt(store, self.redactor, config.redaction_key_file):
            logs.warning("the redaction key has changed, so new tokens will not equal those already stored")
        self.last_refusal = self._started = store.clock()
        self._unjudged_since: int | None = None
        self._untaken: list[Chunk] = []
        self._untaken_memory = 0
        self._last_settling = 0
        with ExitStack() as stack:
            self._reader = stack.enter_context(closing(connect(store.folder)))
            self._maintenance = Maintenance(store, self._reader, config, self.metrics, self.redactor)
            self.adopt(policy)
            stack.pop_all()
        self.metrics.waiting.set_function(self._waiting)
        self.metrics.lag.set_function(lambda: self.lag / SECOND)

    @property
    def policy(self) -> Policy:
        return self._judge.policy

    @property
    def lag(self) -> int:
        since = self._unjudged_since
        return 0 if since is None else max(0, self.store.clock() - max(since, self._started))

    @property
    def is_behind(self) -> bool:
        """More spans now would only cost memory, and put their verdicts off further."""
        return self._untaken_memory > _MOST_UNTAKEN_MEMORY or self.lag > _LONGEST_LAG

    def adopt(self, policy: Policy) -> None:
        """Put a policy in force. History is judged again only as far as the new policy needs to look back."""
        digest, now = digest_of(policy), self.store.clock()
        scopes = {limit_groups.scope_of(policy, rule): rule for rule in policy.rules if spans_episodes(rule)}
        with self.store.transaction() as database:
            if layout.fact(database, "policy") != digest:
                database.execute(
                    """
                    UPDATE strands SET dirty = min(coalesce(dirty, ?1), ?1) WHERE strand IN (
                        SELECT strand FROM findings WHERE state = 'waiting'
                        UNION SELECT strand FROM findings WHERE deadline_ns IS NOT NULL)
                    """,
                    [now],
                )
                database.execute("DELETE FROM problems WHERE rule IS NOT NULL")
            known = layout.fact(database, "scopes", "").split()
            reaches = [limit_groups.reach(rule) for scope, rule in scopes.items() if scope not in known]
            if layout.fact(database, "episode") != digest_of(policy.episode):
                reaches.append(now)
            if reaches:
                query = "UPDATE strands SET dirty = ? + first_batch WHERE dirty IS NULL AND arrived >= ?"
                database.execute(query, [BACKLOG, now - max(reaches)])
            if set(known) - scopes.keys():
                database.execute(f"DELETE FROM shares WHERE scope NOT IN {EACH}", [listed(scopes)])
            remember(database, policy)
            layout.set_fact(database, "scopes", " ".join(scopes))
            layout.set_fact(database, "episode", digest_of(policy.episode))
        self._judge = Judge(policy, self.config.settle, self._reader)
        self.metrics.adopt(policy, digest)
        self.has_work.set()

    def accept(self, rows: pl.DataFrame, requests: Sequence[tuple[str, bytes]] = ()) -> None:
        """Redact rows of the span table and make them durable, with any requests that are to be forwarded."""
        rows = self.redactor.rows(rows)
        with self.store.transaction() as database:
            for record, request in requests:
                forwards.add(database, record, request, self.store.clock())
            if len(rows):
                chunk = Chunk.of(self.store.append(rows), self.store.clock())
                self.store.after_commit(partial(self._hand_over, chunk))
        for signal, record in (("traces", "span"), ("logs", "log")):
            self.metrics.received.labels(signal).inc(int((rows["record"] == record).sum()))

    def _hand_over(self, chunk: Chunk) -> None:
        now = self.store.clock()
        self._untaken.append(chunk)
        self._untaken_memory += chunk.rows.memory
        self._unjudged_since = self._unjudged_since or now
        self.metrics.last_received.set(now / SECOND)
        self.has_work.set()

    def _take_over(self) -> None:
        with self.store.reading():
            chunks, self._untaken, self._untaken_memory = self._untaken, [], 0
        self._maintenance.recent.add(*chunks)

    def step(self) -> bool:
        """Judge some of what waits, settle what is ready, and look after the store. True if there is more to judge."""
        with self.store.reading():  # no batch may come between these
            if self._maintenance.has_erasures():
                self._take_over()
                self._maintenance.erase()
            now, horizon = self.store.clock(), self.store.horizon()
            touched = next_round(self._reader, horizon)
            self._take_over()
        try:
            if touched:
                self._judge_all(touched, horizon, now)
            else:
                self.settle()
            with self.store.reading() as database:
                (oldest,) = database.execute("SELECT min(dirty) FROM strands WHERE dirty IS NOT NULL").fetchone()
                self._unjudged_since = oldest if oldest is not None and oldest < BACKLOG else None
        finally:
            self._maintenance.tend()  # whatever else fails, retention may be the cure
        return oldest is not None

    def settle(self) -> None:
        self._commit(None)

    def next_settling(self) -> int | None:
        """When the next wait ends."""
        with self.store.reading() as database:
            query = "SELECT min(ready_at) FROM findings WHERE state = 'waiting' AND ready_at > ?"
            (ready_at,) = database.execute(query, [self._last_settling]).fetchone()
        calm = self.last_refusal + self.config.settle
        return min(filter(None, (ready_at, calm > self._last_settling and calm)), default=None)

    def _judge_all(self, touched: dict[str, int], horizon: int, now: int) -> None:
        """A trace that makes the engine fail is found by halving, and costs no other its verdicts."""
        pending = [list(touched)]
        while pending:
            strands = pending.pop()
            try:
                outcome = self._judge.judge(strands, self._maintenance.recent, horizon, now)
            except (sqlite3.OperationalError, MemoryError):
                raise
            except (Exception, pl.exceptions.PanicException) as error:
                if len(strands) > 1:
                    pending += [strands[len(strands) // 2 :], strands[: len(strands) // 2]]
                else:
                    self._give_up(strands[0], error)
            else:
                self._commit(outcome)
        done = self.store.clock()
        for since in touched.values():
            if since < BACKLOG:
                self.metrics.delay.observe((done - since) / SECOND)

    def _give_up(self, strand: str, error: BaseException) -> None:
        logs.fault("a trace could not be judged; it is tried again when more of it comes", error, trace_id=strand)
        self.metrics.unjudged.inc()
        with self.store.transaction() as database:
            query = "UPDATE strands SET dirty = NULL WHERE strand = ? AND last_batch <= ?"
            database.execute(query, [strand, self._maintenance.recent.last])
            database.execute("UPDATE findings SET deadline_ns = NULL WHERE strand = ?", [strand])
            findings.mark_incomplete(database, strand)
            self.store.note_problem(f"trace {strand}", f"it could not be judged: {type(error).__name__}")

    def _commit(self, outcome: Round | None) -> None:
        settle, max_wait = self.config.settle, self.config.max_wait
        with self.store.transaction() as database:
            changes = Changes(now := self.store.clock())
            new_episodes = outcome.write(database, changes) if outcome else 0
            for rule, problem in outcome.failures.items() if outcome else ():
                self.store.note_problem(problem.place, problem.cause, rule)
                database.execute("UPDATE findings SET deadline_ns = NULL WHERE deadline_ns > 0 AND rule = ?", [rule])
            # After a start or a refusal, senders may hold the very span that a finding misses.
            overdue = now - max(max_wait, settle) if now >= self._started + settle else 0
            in_doubt = now < self.last_refusal + settle
            findings.settle(database, changes, overdue=overdue, in_doubt=in_doubt, by_episode=not self.policy.episode)
            quiet = episodes.quieten(database, overdue)
            for hook in self.on_findings if changes else ():
                hook(database, self.policy, changes)
            self._last_settling = now
            self.store.after_commit(partial(self.metrics.count_episodes, new_episodes, quiet))
            self.store.after_commit(partial(self.metrics.count_findings, changes))
            if outcome:
                self.store.after_commit(partial(self.metrics.count_events, outcome.counts))
        for rule, problem in outcome.failures.items() if outcome else ():
            self.metrics.rule_failures.labels(rule).inc()
            logs.warning("a rule could not be run", rule=rule, cause=problem.cause)
        if changes:
            _log(changes)

    def _waiting(self) -> int:
        with self.store.reading() as database:
            return int(database.execute("SELECT count(*) FROM findings WHERE state = 'waiting'").fetchone()[0])

    def close(self) -> None:
        """Judge the live spans that are left, and move the tail into a file."""
        with closing(self._reader):
            while self.step() and self._unjudged_since:
                pass
            self._maintenance.flush()


def _log(changes: Changes) -> None:
    """The message stays out, since logs outlive `forget`."""
    for state, found in (("settled", changes.settled), ("withdrawn", changes.withdrawn)):
        violations = found.filter(verdict="violation").select("id", "rule", "severity", "trace_id", "span_id")
        for finding in violations.head(_MOST_LOGGED).iter_rows(named=True):
            logs.info(f"violation {state}", **finding)
        if len(violations) > _MOST_LOGGED:
            logs.info(f"more violations {state}", count=len(violations) - _MOST_LOGGED)
