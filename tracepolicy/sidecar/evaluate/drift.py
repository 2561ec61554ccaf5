"""This module compares each release's recent episodes with a baseline, and tells the triggers what has drifted."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import get_args

import polars as pl
from prometheus_client import Gauge

from tracepolicy.auditing.parts import Part
from tracepolicy.events import Needs, build_events
from tracepolicy.evidence.drift.comparison import FEWEST_EPISODES, NEEDS, redacted_features
from tracepolicy.evidence.drift.profiles import KEYS, count_features, observe_features, read_baseline
from tracepolicy.evidence.drift.shifts import FALSE_ALARMS, Kind, shifts
from tracepolicy.evidence.metadata import Metadata
from tracepolicy.model.decisions import Drift
from tracepolicy.model.errors import InputError
from tracepolicy.policy import Policy
from tracepolicy.policy.sets import closest
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.server import Server
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import related, windows
from tracepolicy.store.episodes import read_episodes
from tracepolicy.store.related import Related
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.support.durations import SECOND

_RELEASE = ("service", "service_version", "environment")
_MOST_LISTED = 100_000
_MOST_COMPARED = 2000  # of those, which bounds a check's time and memory
_MOST_BYTES = 16 << 20  # of spans at once; a larger episode is left out
_MOST_DRIFTS_A_RELEASE = 20
# A window is checked again and again, so drift begins on stronger evidence than it goes on with.
_FALSE_ALARMS_A_CHECK = FALSE_ALARMS / 100


OnDrift = Callable[[Collection[Drift]], None]


def install(server: Server, on_drift: OnDrift) -> None:
    """Watch for drift, if a baseline is configured. `on_drift` is given all the drift that holds, after each check."""
    if server.config.baseline:
        watch = DriftWatch(server, server.config.baseline, on_drift)
        server.every(server.config.drift_every / SECOND, watch.check)
    elif any(trigger.when.drift for policy in server.policies for trigger in policy.triggers):
        logs.warning("a trigger waits for drift, but no `baseline` is configured, so it never fires")


class DriftWatch:
    """The periodic check for drift. It keeps the episodes' features, so a check reads only those that have changed."""

    def __init__(self, server: Server, path: Path, on_drift: OnDrift) -> None:
        """Raises `InputError` for a baseline that cannot be read."""
        self._server, self._path, self._on_drift = server, path, on_drift
        self._baseline, _ = read_baseline(path)
        self._policies = server.policies
        # Each episode's features, as of when its last span `arrived`.
        self._features = pl.DataFrame(schema={**dict.fromkeys(("episode", *KEYS), pl.String()), "arrived": pl.Int64()})
        self._ongoing: set[str] = set()
        self._drift = Gauge("tracepolicy_drift", "Differences from the baseline.", ["kind"], registry=server.registry)
        self._compared = Gauge(
            "tracepolicy_drift_episodes", "Episodes last compared with the baseline.", registry=server.registry
        )
        self._left_out = Gauge(
            "tracepolicy_drift_episodes_left_out", "Episodes too large or damaged to compare.", registry=server.registry
        )
        for kind in get_args(Kind):
            self._drift.labels(kind)

    def check(self) -> None:
        self._reload()
        with self._server.snapshot() as snapshot:
            recent = self._recent(snapshot)
            episodes = recent.filter(~pl.col("episode").is_in(self._update_features(snapshot, recent)))
        drifts = [drift for own in episodes.partition_by(_RELEASE) for drift in self._drifts_of(own)]
        # Too few episodes do not show that drift is over.
        if drifts or len(episodes) >= FEWEST_EPISODES:
            self._on_drift(drifts)
            for drift in (each for each in drifts if each.key not in self._ongoing):
                logs.warning(
                    "drift from the baseline", kind=drift.kind, what=drift.message, version=drift.service_version
                )
            self._ongoing = {drift.key for drift in drifts}
            for kind in get_args(Kind):
                self._drift.labels(kind).set(sum(drift.kind == kind for drift in drifts))
        self._compared.set(len(episodes))
        self._left_out.set(len(recent) - len(episodes))

    def _reload(self) -> None:
        try:
            self._baseline, _ = read_baseline(self._path)
        except InputError as error:
            logs.warning("the baseline does not load, so the one before stays in force", cause=str(error))
        if self._policies is not self._server.policies:  # their signals may read the same spans differently
            self._policies, self._features = self._server.policies, self._features.clear()

    def _recent(self, snapshot: Snapshot) -> pl.DataFrame:
        """Return the episodes to compare.

        It leaves out old spans that were sent late, and episodes whose approval or failure may still be on its way.
        """
        config, clock = self._server.config, self._server.store.clock
        now = clock()
        episodes = read_episodes(
            snapshot.database,
            arrived_since=now - config.drift_window,
            since=clock.wall() - config.drift_window,
            limit=_MOST_LISTED,
            newest_first=True,
            service=config.drift_services,
        )
        settled = episodes.filter(pl.col("arrived") <= now - config.settle)
        # Releases take turns, newest first, so that a busy one leaves room for a canary.
        return settled.sort(pl.int_range(pl.len()).over(_RELEASE), maintain_order=True).head(_MOST_COMPARED)

    def _update_features(self, snapshot: Snapshot, episodes: pl.DataFrame) -> list[str]:
        """Read the episodes that have changed, and return those that cannot be read whole."""
        stamps = episodes.select("episode", "arrived")
        known = [self._features.join(stamps, on=stamps.columns, how="semi")]
        unread = set(stamps.join(self._features, on=stamps.columns, how="anti")["episode"])
        for some in _in_batches(snapshot, sorted(unread)):
            traces = {key: trace for each in some.values() for key, trace in each.traces.items()}
            window = windows.whole(snapshot.database, snapshot.folder, list(traces.values()))
            damaged = window.partial
            if whole := [episode for episode, each in some.items() if damaged.isdisjoint(each.traces)]:
                own = episodes.filter(pl.col("episode").is_in(whole))
                for origin, named in own.partition_by("service", "environment", as_dict=True).items():
                    policy = closest(self._policies, *origin)
                    features = _features_of(window.rows.select(SCHEMA.names()), named["episode"].to_list(), policy)
                    known.append(features.join(stamps, on="episode"))
                unread.difference_update(whole)
        self._features = pl.concat(known, rechunk=True)
        return list(unread)

    def _drifts_of(self, episodes: pl.DataFrame) -> Iterator[Drift]:
        """Yield one release's drift, so that a canary is not lost among the rest and only it is blamed."""
        release = episodes.select(_RELEASE).row(0)
        policy = closest(self._policies, release[0], release[2])
        profile = count_features(self._features.join(episodes, on="episode", how="semi"))
        # The store keeps a hash of this key, so spelling it differently would page again.
        found = {repr((*release, shift.key)): shift for shift in shifts(self._baseline, profile, policy)}
        drifted = [
            key
            for key, shift in found.items()
            if shift.is_drift(FALSE_ALARMS if key in self._ongoing else _FALSE_ALARMS_A_CHECK)
        ]
        for key in sorted(drifted, key=lambda key: key not in self._ongoing)[:_MOST_DRIFTS_A_RELEASE]:
            yield Drift(key, found[key].kind, f"{found[key].message}; see episode {found[key].episode}", *release)


def _in_batches(snapshot: Snapshot, episodes: list[str]) -> Iterator[dict[str, Related]]:
    """Yield the traces of some episodes at a time, as many as fit in memory. An episode that does not is left out."""
    batch: dict[str, Related] = {}
    size, too_large = 0, set[str]()
    for episode in episodes:
        own = related.within(snapshot.database, _MOST_BYTES, [], [episode], too_large=too_large)
        if not own.is_complete:
            too_large |= own.episodes
            continue
        if size + own.memory > _MOST_BYTES:
            yield batch
            batch, size = {}, 0
        batch[episode], size = own, size + own.memory
    if batch:
        yield batch


def _features_of(rows: pl.DataFrame, episodes: list[str], policy: Policy) -> pl.DataFrame:
    needs = Needs.without_rules(policy) | NEEDS
    events = build_events(rows, policy, needs).table.filter(pl.col("episode").is_in(episodes))
    return redacted_features(observe_features(Part(policy, events, rows), Metadata(events, rows)), policy)
