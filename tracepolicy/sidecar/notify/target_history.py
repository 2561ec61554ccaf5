"""This module answers an exporter's questions about its target and about releases, from the store."""

import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from tracepolicy_exporters.internal import FullHistory

from tracepolicy.model.decisions import Release
from tracepolicy.sidecar import logs
from tracepolicy.store import release_traffic, running_releases, target_memory
from tracepolicy.store.layout import StoreError
from tracepolicy.store.outbox import Outbox
from tracepolicy.store.release_traffic import WatchedRule
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND

_RUNNING = 300 * SECOND  # a version with an event this recent is running


class TargetHistory(FullHistory):
    """The exporters' `History` of one target. It reads snapshots, so a slow question holds up no span.

    `rules` gives the rules that the target's triggers select for a release.
    """

    def __init__(self, store: Store, target: str, rules: Callable[[Release], Collection[WatchedRule]]) -> None:
        self._store, self._target, self._rules = store, target, rules

    @contextmanager
    def _outbox(self) -> Iterator[Outbox]:
        with Snapshot(self._store.folder) as snapshot:
            yield Outbox(snapshot.database, self._target)

    def is_paused(self) -> bool:
        with self._outbox() as outbox:
            return outbox.pause_reason() is not None

    def bad_releases(self) -> set[Release]:
        with self._outbox() as outbox:
            return outbox.bad_releases()

    def has_acted(self) -> bool:
        return bool(self.acted_on())

    def acted_on(self) -> list[Release]:
        with self._outbox() as outbox:
            return list(outbox.changes())

    def has_seen(self, release: Release) -> bool:
        with self._outbox() as outbox:
            return running_releases.has_run(outbox.database, release)

    def outlasts(self, release: Release, duration: int) -> bool:
        with self._outbox() as outbox:
            if (acted := outbox.changes().get(release)) is None:
                return False
            ended = self._store.clock.timeline.to_wall(acted) + duration
            return running_releases.has_run_since(outbox.database, release, acted + duration, ended)

    def newer_version(self, release: Release) -> str | None:
        with self._outbox() as outbox:
            return running_releases.newer_version(outbox.database, release, self._store.clock.wall() - _RUNNING)

    def recall(self, release: Release, key: str) -> str | None:
        with self._outbox() as outbox:
            return target_memory.read(outbox.database, self._target, release, key)

    def remember(self, release: Release, key: str, value: str) -> None:
        if self.recall(release, key) == value:
            return
        try:
            with self._store.transaction() as database:
                target_memory.write(database, self._target, release, key, value)
        except (StoreError, sqlite3.OperationalError) as error:  # a full disk must not keep a `fail` from its canary
            logs.fault("a target cannot write to the store", error, target=self._target)

    def is_superseded(self, release: Release) -> bool:
        with self._outbox() as outbox:
            return release_traffic.is_superseded(outbox.database, release, self._store.clock.wall())

    def judged_episodes(self, release: Release, most: int) -> int:
        with self._outbox() as outbox:
            timeline = self._store.clock.timeline
            return release_traffic.judged_episodes(outbox.database, timeline, release, self._rules(release), most)
