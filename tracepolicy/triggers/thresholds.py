"""This module tests whether the findings that a trigger has selected cross its threshold."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tracepolicy.policy.triggers import Threshold
from tracepolicy.store.trigger_state import TriggerHit

# An episode has one value of each of these, so only they narrow the sample of a share. A rule, tool or scope does not.
EPISODE_KEYS = ("service", "service_version", "environment")
# How many episodes with these values were active between two times.
EpisodeCount = Callable[[Mapping[str, str | None], int, int], int]


@dataclass(frozen=True)
class Crossing:
    """The hits that crossed a threshold. For a share, `sample` is the number of episodes that it is a share of."""

    hits: Sequence[TriggerHit]
    needed: int  # the fewest episodes that would have been enough
    sample: int | None = None


def crossing(
    threshold: Threshold, hits: Sequence[TriggerHit], group: Mapping[str, str | None], count: EpisodeCount, now: int
) -> Crossing | None:
    """Return how the hits, which are in order of time, cross the threshold, or None.

    A count may be met in any window of them, and a share only in the window that ends now.
    """
    needed = threshold.episodes or 1
    if threshold.share is None:
        window = _first_window(hits, threshold.within, needed)
        return Crossing(window, needed) if window else None
    window = [hit for hit in hits if hit.time_ns >= now - threshold.within]
    bad = len({hit.episode for hit in window})
    if bad < needed:
        return None
    shared = {key: value for key, value in group.items() if key in EPISODE_KEYS}
    sample = max(bad, count(shared, now - threshold.within, now))
    needed = max(needed, math.ceil(threshold.share * sample))
    return Crossing(window, needed, sample) if sample >= (threshold.min_episodes or 1) and bad >= needed else None


def _first_window(hits: Sequence[TriggerHit], within: int, needed: int) -> Sequence[TriggerHit]:
    """Return the hits from the start of the first window that holds enough episodes."""
    inside: Counter[str] = Counter()
    start = 0
    for hit in hits:
        inside[hit.episode] += 1
        while (oldest := hits[start]).time_ns < hit.time_ns - within:
            inside[oldest.episode] -= 1
            if not inside[oldest.episode]:
                del inside[oldest.episode]
            start += 1
        if len(inside) >= needed:
            return hits[start:]
    return ()
