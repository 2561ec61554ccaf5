"""This module answers an exporter's questions about its target and about releases, from the store."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from tracepolicy.model.decisions import Release
from tracepolicy.store import release_traffic
from tracepolicy.store.outbox import Outbox
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store


class TargetHistory:
    """The exporters' `History` of one target. It reads snapshots, so a slow question holds up no span.

    `rules` gives the rules that the target's triggers select for a release, each as its policy's name and its id.
    """

    def __init__(self, store: Store, target: str, rules: Callable[[Release], Collection[tuple[str, str]]]) -> None:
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
        with self._outbox() as outbox:
            return bool(outbox.changes())

    def is_superseded(self, release: Release) -> bool:
        with self._outbox() as outbox:
            return release_traffic.is_superseded(outbox.database, release, self._store.clock.wall())

    def judged_episodes(self, release: Release, most: int) -> int:
        with self._outbox() as outbox:
            return release_traffic.judged_episodes(outbox.database, release, self._rules(release), most)
