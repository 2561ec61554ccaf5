"""This module shows the account of recent traffic as metrics: suspected calls, blind rules and warnings."""

from collections.abc import Callable, Sequence

import polars as pl
from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge

from tracepolicy.accounting import Account
from tracepolicy.accounting.counts import added_up
from tracepolicy.accounting.stored import unpacked
from tracepolicy.policy import Policy
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.label_caps import OVERFLOW, LabelCap
from tracepolicy.store import accounts
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND

EVERY_SECONDS = 2
_RECENT = 3600 * SECOND
_MOST_TRACES = 20_000
_MOST_SERVICES = 50
_REST = 200  # times as long as the last look took, so that looking takes at most 0.5% of a core


class AccountWatch:
    """The periodic task that sets the gauges from the last hour's traces, or from as many as it can afford."""

    def __init__(
        self, store: Store, config: Config, registry: CollectorRegistry, policies: Callable[[], Sequence[Policy]]
    ) -> None:
        self._store, self._config, self._policies = store, config, policies
        self.accounts: dict[str, Account] = {}  # the latest, by the policy's name
        self._next_look = 0
        self._logged: set[tuple[str, str]] = set()

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"tracepolicy_{name}", text, labels, registry=registry)

        self._suspected = gauge("suspected_calls", "Recent records and proposals that gave no call.", "service")
        self._blind = gauge(
            "rule_blind", "1 if recent traces lack a name without which the rule lets calls by.", "rule"
        )
        self._selected = gauge("rule_selected_events", "Recent events that the rule selects.", "rule")
        self._warnings = gauge("policy_warnings", "Names in the policy that no recent trace has.")
        self._shown: dict[Gauge, set[str]] = {self._suspected: set(), self._blind: set(), self._selected: set()}

    def check(self) -> None:
        if (now := self._store.clock()) < self._next_look:
            return
        self.refresh()
        self._next_look = now + _REST * (self._store.clock() - now)

    def refresh(self) -> None:
        """Set the gauges. A rule's id stands for the rules of that id in all policies."""
        self.accounts = {policy.name: self._account(policy) for policy in self._policies()}
        own = self.accounts.values()
        # Several policies may suspect the same call.
        sources = pl.concat(each.sources for each in own).group_by("service").agg(pl.col("suspected_calls").max())
        by_service = sources.sort("suspected_calls", "service", descending=True).rows()
        suspected = {"": 0.0} if not by_service else {}
        for rank, (service, number) in enumerate(by_service):
            name = service or ""
            label = name if rank < _MOST_SERVICES and LabelCap.is_short(name) else OVERFLOW
            suspected[label] = suspected.get(label, 0) + number
        self._show(self._suspected, suspected)
        enforced = {rule.id for each in own for rule in each.policy.rules if rule.mode != "shadow"}
        blind = {(each.policy.name, rule) for each in own for rule in each.blind_rules}
        blind_ids = {rule for each in own for rule in each.enforced_blind_rules}
        self._show(self._blind, {rule: rule in blind_ids for rule in enforced})
        selected = pl.concat(each.rules for each in own).group_by("rule").agg(pl.col("selected").sum())
        self._show(self._selected, dict(selected.rows()))
        self._warnings.set(sum(len(each.warnings) for each in own))
        for policy, rule in sorted(blind - self._logged):
            logs.warning("a rule is blind; `tracepolicy findings` says why", policy=policy, rule=rule)
        self._logged = blind

    def _account(self, policy: Policy) -> Account:
        """Return the account of the recent traces that have had time for their late spans.

        Until its root comes, a trace may lack its agent's name, or the span around what looks like a stray call. And a
        call that a model has just asked for may still be running, so a proposal waits as long as any finding does.
        """
        now, config = self._store.clock(), self._config
        with Snapshot(self._store.folder) as snapshot:
            recent = accounts.latest(snapshot.database, policy.name, _MOST_TRACES, now - _RECENT - config.max_wait)
            old = [each for each in recent if each.arrived <= now - config.max_wait]
            whole = [
                each for each in recent if each.is_whole and now - config.max_wait < each.arrived <= now - config.settle
            ]
            overdue, settled = (unpacked(snapshot.database, each, policy, None) for each in (old, whole))
        may_be_running = (pl.col("measure") == "suspects") & pl.col("detail").is_null()
        return Account(policy, added_up([overdue, settled.filter(~may_be_running)]))

    def _show(self, gauge: Gauge, values: dict[str, float]) -> None:
        """Set a gauge's series and drop its others, so that a scrape never finds it empty."""
        for label, value in values.items():
            gauge.labels(label).set(value)
        for label in self._shown[gauge] - values.keys():
            gauge.remove(label)
        self._shown[gauge] = set(values)


ACCOUNTS = web.AppKey("accounts", AccountWatch)
