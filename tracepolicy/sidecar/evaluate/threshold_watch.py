"""This module warns of the thresholds that a sidecar's recent traffic is too thin to reach."""

from collections.abc import Callable, Sequence

import polars as pl
from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge

from tracepolicy.policy import Policy
from tracepolicy.sidecar import logs
from tracepolicy.store import episodes
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND
from tracepolicy.triggers.reach import OutOfReach, unreachable

EVERY_SECONDS = 2
_RECENT = 7 * 86_400 * SECOND  # long enough to hold a week's busiest hour
_MOST_OF_A_SERVICE = 5000  # episodes; one with more in a week is judged by its latest
_REST = 500  # times as long as the last look took


class ThresholdWatch:
    """The periodic look at each threshold. `warnings` are those of the last look."""

    def __init__(self, store: Store, registry: CollectorRegistry, policies: Callable[[], Sequence[Policy]]) -> None:
        self.warnings: list[OutOfReach] = []
        self._store, self._policies, self._next_look = store, policies, 0
        self._looked_at: Sequence[Policy] = ()
        self._shown: set[tuple[str, str]] = set()
        text = "1 if the last week's traffic was too thin to reach a trigger's threshold."
        self._gauge = Gauge("tracepolicy_threshold_unreachable", text, ["policy", "trigger"], registry=registry)

    def check(self) -> None:
        if (now := self._store.clock()) >= self._next_look or self._policies() is not self._looked_at:
            self.refresh()
            self._next_look = now + _REST * (self._store.clock() - now)

    def refresh(self) -> None:
        self._looked_at = policies = self._policies()
        own = {(policy.name, each.id) for policy in policies for each in policy.triggers if each.threshold}
        recent, wall = self._recent() if own else None, self._store.clock.wall()
        found = [] if recent is None else [each for policy in policies for each in unreachable(policy, recent, wall)]
        known = {(each.policy, each.trigger) for each in self.warnings}
        for each in (each for each in found if (each.policy, each.trigger) not in known):
            logs.warning("a threshold cannot be reached", policy=each.policy, cause=each.text)
        self.warnings = found
        for labels in own:
            self._gauge.labels(*labels).set(any((each.policy, each.trigger) == labels for each in found))
        for labels in self._shown - own:
            self._gauge.remove(*labels)
        self._shown = own

    def _recent(self) -> pl.DataFrame:
        with Snapshot(self._store.folder) as snapshot:
            rows = episodes.latest_of_agents(snapshot.database, self._store.clock() - _RECENT, _MOST_OF_A_SERVICE)
        times = {name: pl.col(f"{name}_ns").cast(pl.Datetime("ns", "UTC")) for name in ("start", "end")}
        return rows.with_columns(pl.col("service", "environment").replace("", None), **times)


THRESHOLDS = web.AppKey("thresholds", ThresholdWatch)
