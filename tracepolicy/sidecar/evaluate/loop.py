"""This module runs the sidecar's loop, without its network: it stores spans, and judges them round by round."""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from functools import partial

import polars as pl

from tracepolicy.policy import Policy
from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.evaluate.gathering import Gathering
from tracepolicy.sidecar.evaluate.group_members import measure_stored
from tracepolicy.sidecar.evaluate.lanes import Lanes
from tracepolicy.sidecar.evaluate.pace import Pace
from tracepolicy.sidecar.evaluate.prompt_pages import PromptPages
from tracepolicy.sidecar.evaluate.rounds import Judge, Round
from tracepolicy.sidecar.evaluate.settling import Settler
from tracepolicy.sidecar.maintenance import Maintenance
from tracepolicy.sidecar.metrics import Metrics
from tracepolicy.store import earlier_spans, findings, forwards, index, judging_queue, privacy
from tracepolicy.store.arrivals import services_of
from tracepolicy.store.connections import connect
from tracepolicy.store.judging_queue import BACKLOG
from tracepolicy.store.policies import put_in_force
from tracepolicy.store.policy_log import log_changes
from tracepolicy.store.recent import Chunk, rows_in
from tracepolicy.store.segments import with_trace_keys
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND

_MOST_INCOMING_MEMORY = 48 << 20
_LONGEST_LAG = 60 * SECOND
_CLOSING_SECONDS = 15


class Sidecar:
    """A store with policies in force.

    Any thread may `accept` and `settle`. One thread at a time may `step`, `adopt` and `close`.
    """

    def __init__(self, config: Config, policies: Sequence[Policy], store: Store) -> None:
        self.config, self.store, self.metrics = config, store, Metrics(store)
        self.has_work, self.pace = threading.Event(), Pace()
        self._gathering = Gathering(config.settle, config.max_wait)
        self.gathers_for = 0.0  # seconds, if the last step let new spans wait
        key = privacy.redaction_key(store, config.redaction_key_file)
        self.redactor = StorageRedactor(key, config.redact, config.omit)
        if not privacy.adopt(store, self.redactor, config.redaction_key_file):
            logs.warning("the redaction key has changed, so new tokens will not equal those already stored")
        with store.transaction() as database:
            self.earlier = earlier_spans.mark(database, StorageRedactor(key, config.redact))
        self.last_refusal = self._started = store.clock()
        self._settler = Settler(store, config, self.metrics, self._started)
        self.on_findings = self._settler.hooks
        self._unjudged_since: int | None = None
        self._incoming: list[Chunk] = []  # committed, but not yet taken by the judging thread; under the store's lock
        self._incoming_memory = 0
        # The services, as `arrivals.services_of` names them, whose spans have waited too long to take more of.
        self.services_behind: frozenset[str] = frozenset()
        with ExitStack() as stack:
            self._reader = stack.enter_context(closing(connect(store.folder)))
            self._maintenance = Maintenance(store, self._reader, config, self.metrics, self.redactor)
            self._lanes = Lanes(store, self._reader, self.metrics, self._commit, self.has_work.set)
            self.adopt(*policies)
            stack.pop_all()
        self.metrics.waiting.set_function(self._waiting)
        self.metrics.lag.set_function(lambda: self.lag / SECOND)

    @property
    def policies(self) -> Sequence[Policy]:
        """The policies in force. It is another object after each change."""
        return self._judge.policies

    @property
    def lag(self) -> int:
        """How long the oldest live span has waited to be judged, in nanoseconds."""
        since = self._unjudged_since
        return 0 if since is None else max(0, self.store.clock() - max(since, self._started))

    @property
    def pressure(self) -> float:
        """The share that is in use of the memory for rows which the judging thread has not taken yet."""
        return self._incoming_memory / _MOST_INCOMING_MEMORY

    @property
    def is_behind(self) -> bool:
        """Whether to refuse everybody's spans for now, since more would only cost memory."""
        return self.pressure > 1

    def adopt(self, *policies: Policy) -> None:
        """Put these policies in force, and no others. History is judged again only as far as they need to look back."""
        with self.store.reading():  # no finding may settle between the store's change and ours
            with self.store.transaction() as database:
                wall = self.store.clock.wall()
                log_changes(database, put_in_force(database, policies, self.store.clock(), wall), wall)
                for policy in policies:
                    measure_stored(database, policy)
            self._lanes.discard_slow_round()
            self._judge = Judge(policies, self.config.settle, self._reader, self.earlier)
        self._gathering.adopt(policies)
        self._prompt_pages = PromptPages(policies)
        self.metrics.adopt(policies)
        self.has_work.set()

    def accept(self, rows: pl.DataFrame, requests: Sequence[tuple[str, bytes]] = ()) -> None:
        """Redact rows of the span table and make them durable, with any requests that are to be forwarded."""
        rows = with_trace_keys(self.redactor.rows(rows), self.policies)
        services = services_of(rows)
        with self.store.transaction() as database:
            for record, request in requests:
                forwards.add(database, record, request, self.store.clock())
            if len(rows):
                chunk = Chunk.of(self.store.append(rows), self.store.clock())
                self.store.after_commit(partial(self._add_incoming, chunk, services))
        self.metrics.count_received(rows)

    def _add_incoming(self, chunk: Chunk, services: set[str]) -> None:
        now = self.store.clock()
        self._incoming.append(chunk)
        self._incoming_memory += chunk.rows.memory
        self._unjudged_since = self._unjudged_since or now
        self.metrics.last_received.set(self.store.clock.wall() / SECOND)
        self.pace.note_spans(services)
        self._gathering.note_spans(chunk.size)
        self.has_work.set()

    def _take_incoming(self) -> None:
        with self.store.reading():
            chunks, self._incoming, self._incoming_memory = self._incoming, [], 0
            self.pace.begin_round()
            self._maintenance.recent.add(*chunks)

    def rows_in_memory(self, ranges: index.Ranges) -> pl.DataFrame | None:
        """Return these traces' rows in these batches, or None unless memory has them all. Any thread may ask."""
        with self.store.reading():
            chunks = [*self._maintenance.recent.chunks, *self._incoming]
        return rows_in(chunks, ranges)

    def step(self, *, waits_for_slow: bool = True, is_paced: bool = False) -> bool:
        """Judge some of what waits, settle what is ready, and maintain the store. Returns whether to step again.

        Without `waits_for_slow` a slow round goes on meanwhile, and sets `has_work` when a step can commit it. A
        step that `is_paced` may leave new spans to a later one, which is then due after `gathers_for`.
        """
        with self.store.reading():  # no batch may come between these
            if self._maintenance.has_erasures():
                self._take_incoming()
                self._lanes.discard_slow_round()
                self._maintenance.erase()
            if self._maintenance.imports.has_offer():
                self._take_incoming()
                self._maintenance.take_import()
            self.hold_findings(self._maintenance.imports.unfinished_services())
            self._settler.backfill = self._maintenance.imports.unfinished_backfill()
            now, horizon = self.store.clock(), self.store.horizon()
            self._take_incoming()
            may_gather = is_paced and self._lanes.is_slow_lane_idle and not self._prompt_pages.from_any_span
            self.gathers_for = self._gathering.seconds_left(self._reader, horizon, now) if may_gather else 0
            if not self.gathers_for:
                self._gathering.begin_round()
        if self.gathers_for and self._prompt_pages.may_come(self._reader, self._maintenance.recent):
            return self.step(waits_for_slow=waits_for_slow)
        self._maintenance.recent.join_small()
        if self.gathers_for:
            self.settle()
            return bool(self._maintenance.run())
        started = time.process_time()  # of all threads, since the libraries have their own
        try:
            has_judged = self._lanes.run(self._judge, self._maintenance.recent, horizon, now, waits_for_slow)
            if not has_judged:
                self.settle()
            oldest = self._note_lag()
            used = time.process_time() - started if has_judged else 0
            self._gathering.end_round(used, has_backlog=judging_queue.has_backlog(self._reader, now))
        finally:
            has_upkeep = self._maintenance.run()  # whatever else fails, retention may be the cure
        return (has_judged and oldest is not None) or bool(has_upkeep)

    def _note_lag(self) -> int | None:
        """Note how long spans have waited, and return the lowest `dirty`."""
        overdue = self.store.clock() - _LONGEST_LAG
        with self.store.reading() as database:
            oldest = judging_queue.oldest(database)
            self._unjudged_since = oldest if oldest is not None and oldest < BACKLOG else None
        waiting = judging_queue.oldest_by_service(self._reader) if self.lag > _LONGEST_LAG else {}
        self.services_behind = frozenset(service for service, since in waiting.items() if since < overdue)
        return oldest

    def settle(self) -> None:
        """Settle the findings whose wait is over, and judge nothing."""
        self._commit(None)

    def hold_findings(self, services: Collection[str]) -> None:
        """Keep these services' findings waiting for `settle` more, since they may still deliver spans."""
        self._settler.hold(services)

    def next_settling(self) -> int | None:
        """Return when the next wait ends."""
        return self._settler.next_run(self.last_refusal)

    def _commit(self, outcome: Round | None) -> None:
        with self.store.transaction() as database:
            changes = self._settler.commit(database, outcome, self.policies, self.last_refusal)
        self._settler.report(outcome, changes)
        for each in outcome.by_policy if outcome else ():
            for rule, update in each.group_updates.items():
                self.metrics.groups_past_limit.labels(rule).inc(update.past_limit)

    def _waiting(self) -> int:
        with self.store.reading() as database:
            return findings.count_waiting(database)

    def close(self) -> None:
        """Judge the live spans that are left, and move the tail into a file. What takes too long is left."""
        end = time.monotonic() + _CLOSING_SECONDS
        with closing(self._reader), closing(self._lanes):
            while self.step() and self._unjudged_since and time.monotonic() < end:
                pass
            self._maintenance.flush()
