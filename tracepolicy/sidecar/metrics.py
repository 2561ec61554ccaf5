"""This module defines the sidecar's Prometheus metrics on spans, findings and the store.

Counters start at 0 with each process, and count a thing once, across restarts too.
"""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import polars as pl
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from tracepolicy.engine.findings import VERDICTS
from tracepolicy.policy import Policy
from tracepolicy.policy.evaluations import rests_on_evaluation
from tracepolicy.sidecar.evaluate.counters import Counted
from tracepolicy.sidecar.ingest.answers import Reason
from tracepolicy.sidecar.label_caps import OVERFLOW, LabelCap
from tracepolicy.sidecar.otlp import RECORDS
from tracepolicy.sidecar.service_metrics import ServiceMetrics
from tracepolicy.store.episodes import UNNAMED
from tracepolicy.store.findings import Changes
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND

_MOST_TOOLS, _MOST_VERSIONS, _MOST_PAIRS = 200, 50, 1000
_BLOCKERS = ("policy", "permission", "human", "model", "other")
_LABELLED = ("rule", "verdict", "severity", "shadow")
_DECISIONS = ("approved", "denied", "unknown")
_PARTIAL_ROUNDS = ("too_large", "unreadable", "set_aside")
_DELAYS = (0.05, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """One sidecar's metrics, in a registry of its own."""

    def __init__(self, store: Store) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._policies: Sequence[Policy] = ()
        self._by_service = ServiceMetrics(self.registry, store, lambda: self._policies)
        self._tools = LabelCap(_MOST_TOOLS)
        self._versions = LabelCap(_MOST_VERSIONS)
        self._pairs = LabelCap(_MOST_PAIRS)

        by_rule = dict.fromkeys(("rule", "verdict", "severity"), ())
        self._findings = self._counter("findings", "Settled findings of enforced rules.", **by_rule)
        self._shadow = self._counter("shadow_findings", "Settled findings of shadow rules.", **by_rule)
        self._withdrawn = self._counter("findings_withdrawn", "Settled findings that later spans undid.", **by_rule)
        self._last_violation = self._gauge(
            "last_violation_timestamp_seconds",
            "When a violation that no silence matched last settled, or 0.",
            "rule",
            "severity",
        )
        self._evaluated = self._gauge("rule_reads_evaluation", "1 for a rule that rests on an evaluation.", "rule")
        self.waiting = self._gauge("findings_waiting", "Findings that have not settled yet.")

        self._calls = self._counter("calls", "Tool calls.", tool=(), outcome=(), service_version=())
        self._without_content = self._counter("calls_without_content", "Tool calls whose arguments are not known.")
        self._interventions = self._counter("interventions", "Calls that were blocked.", blocked_by=_BLOCKERS)
        self._approvals = self._counter("approvals", "Decisions on requests for approval.", decision=_DECISIONS)
        self._episodes = self._counter("episodes", "Episodes.")
        few = (0, 1, 2, 3, 5, 10, 20, 50)
        self._asked = self._histogram("episode_approvals_asked", "Decisions in an episode, once it is quiet.", few)
        self._refused = self._histogram("episode_approvals_refused", "Denials in an episode, once it is quiet.", few)

        signals = tuple(RECORDS)
        self._received = self._counter("records_received", "Spans and log records made durable.", signal=signals)
        self.rejected = self._counter("records_rejected", "Spans and log records that were invalid.", signal=signals)
        self.refusals = self._counter("requests_refused", "OTLP requests that were not taken.", reason=get_args(Reason))
        self.last_received = self._gauge("last_received_timestamp_seconds", "When a span or log record last came.")
        self.lag = self._gauge("lag_seconds", "How long the oldest span that is still to be judged has waited.")
        self.delay = self._histogram("judging_delay_seconds", "From a trace's new spans to their verdicts.", _DELAYS)
        self.groups_past_limit = self._counter(
            "groups_past_limit", "Times that a limit's group was too large to be judged in full.", rule=()
        )
        self.rule_failures = self._counter("rule_failures", "Times that a rule could not be run.", rule=())
        self.unjudged = self._counter("unjudged_traces", "Traces that a fault kept from being judged.")
        self.partial_rounds = self._counter(
            "partial_rounds", "Rounds that saw only a part of an episode.", reason=_PARTIAL_ROUNDS
        )
        self.interrupted_rounds = self._counter("interrupted_rounds", "Rounds in which the last process died.")
        self.store_size = self._gauge("store_bytes", "The size that retention counts.")

        self._policy = self._gauge("policy_info", "The policies in force.", "name", "hash")
        self.reload_ok = self._gauge("policy_last_reload_successful", "0 while any policy's files do not load.")
        self.reload_ok.set(1)
        self.broken_files = self._gauge("policy_file_broken", "1 for each file or folder that does not load.", "file")
        self.forwarded = self._counter(
            "forward_requests", "Requests to --forward.", result=("sent", "retried", "dropped")
        )
        self.forward_lag = self._gauge("forward_lag_seconds", "The age of the oldest request not yet forwarded.")

    def _counter(self, name: str, text: str, **labels: tuple[str, ...]) -> Counter:
        """Make a counter. The values of a lone label start at 0, or `increase` would miss the first of each."""
        counter = Counter(f"tracepolicy_{name}", text, labels, registry=self.registry)
        if len(labels) == 1:
            for value in next(iter(labels.values())):
                counter.labels(value)
        return counter

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"tracepolicy_{name}", text, labels, registry=self.registry)

    def _histogram(self, name: str, text: str, buckets: Iterable[float]) -> Histogram:
        return Histogram(f"tracepolicy_{name}", text, buckets=list(buckets), registry=self.registry)

    def adopt(self, policies: Sequence[Policy]) -> None:
        """Show which policies are in force, and start their rules' series at 0."""
        self._policies = policies
        self._by_service.start_at_zero()
        self._policy.clear()
        self._evaluated.clear()
        for policy in policies:
            self._policy.labels(policy.name, policy.source.digest).set(1)
        for rule in (rule for policy in policies for rule in policy.rules):
            self.rule_failures.labels(rule.id)
            if rests_on_evaluation(rule):
                self._evaluated.labels(rule.id).set(1)
            if rule.limit:
                self.groups_past_limit.labels(rule.id)
            for verdict in VERDICTS:
                for counter in (self._shadow,) if rule.mode == "shadow" else (self._findings, self._withdrawn):
                    counter.labels(rule.id, verdict, rule.severity)
            if rule.mode != "shadow":
                self._last_violation.labels(rule.id, rule.severity)

    def count_received(self, rows: pl.DataFrame) -> None:
        """Count rows of the span table that have been made durable."""
        for signal, record in RECORDS.items():
            self._received.labels(signal).inc(int((rows["record"] == record).sum()))

    def count_episodes(self, named: int, quiet: list[tuple[int, int, int]]) -> None:
        """Count new episodes. `quiet` is from `episodes.mark_quiet`; one whose root never came is counted only then."""
        self._episodes.inc(named + sum(stage == UNNAMED for stage, _, _ in quiet))
        for _, asked, refused in quiet:
            self._asked.observe(asked)
            self._refused.observe(refused)

    def count_findings(self, changes: Changes) -> None:
        if not changes:
            return
        for *labels, shadow, number, trace_id, span_id in _grouped(changes.settled):
            exemplar = {"trace_id": trace_id, "span_id": span_id or ""} if trace_id else None
            (self._shadow if shadow else self._findings).labels(*labels).inc(number, exemplar)
        for rule, severity in {
            (rule, severity)
            for finding, rule, verdict, severity, shadow in changes.settled[("id", *_LABELLED)].rows()
            if verdict == "violation" and not shadow and finding not in changes.silenced
        }:
            self._last_violation.labels(rule, severity).set(changes.wall / SECOND)
        self._by_service.count_findings(changes)
        for *labels, shadow, number, _, _ in _grouped(changes.withdrawn):
            if not shadow:
                self._withdrawn.labels(*labels).inc(number)

    def count_events(self, counts: Mapping[Counted, int]) -> None:
        self._by_service.count_events(counts)
        for event, number in counts.items():
            if event.kind == "approval":
                self._approvals.labels(event.outcome if event.outcome in _DECISIONS else "unknown").inc(number)
                continue
            tool, version = self._tools.label(event.tool), self._versions.label(event.service_version)
            if not self._pairs.admits((tool, version)):
                tool = OVERFLOW
            self._calls.labels(tool, event.outcome, version).inc(number)
            if not event.has_content:
                self._without_content.inc(number)
            if event.outcome == "blocked":
                self._interventions.labels(event.blocked_by if event.blocked_by in _BLOCKERS else "other").inc(number)


def _grouped(findings: pl.DataFrame) -> list[tuple[Any, ...]]:
    """Return how many findings have each set of labels, with the ids of the last."""
    rows = findings[(*_LABELLED, "trace_id", "span_id")].rows()
    lasts = {row[:-2]: row[-2:] for row in rows}
    return [
        (*labels, number, *lasts[labels]) for labels, number in collections.Counter(row[:-2] for row in rows).items()
    ]
