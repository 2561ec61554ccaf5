"""This module has what the built-in exporters share with the sidecar beyond `base`. None of it is public."""

from collections.abc import Collection
from typing import Protocol, cast

from tracepolicy.model.decisions import Release
from tracepolicy_exporters.base import History, Hold

FETCHED = "fetched"  # the key under which a polled target remembers that its change was fetched


class Obstructed(Hold):
    """Raise this if a change has to wait while its release goes on running. A person is paged."""


class FullHistory(History, Protocol):
    """The `History` that the sidecar really hands over, with what only the built-in targets need."""

    def acted_on(self) -> Collection[Release]:
        """Return the releases for which this target has made a change, whether or not that has taken effect."""

    def has_seen(self, release: Release) -> bool:
        """Tell whether the store has any event of the release."""

    def outlasts(self, release: Release, duration: int) -> bool:
        """Tell whether the release has had an event more than so many nanoseconds after this target acted on it."""

    def newer_version(self, release: Release) -> str | None:
        """Return a version of the release's service that was first seen after it, and is running now."""

    def remember(self, release: Release, key: str, value: str) -> None:
        """Keep a value about a release, through restarts and until `targets reset`."""

    def recall(self, release: Release, key: str) -> str | None: ...


def full(history: History) -> FullHistory:
    """Return the sidecar's history under its wider type."""
    return cast("FullHistory", history)
