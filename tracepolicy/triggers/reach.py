"""This module finds the thresholds that the traffic is too thin to reach, even if every episode broke the rule."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from tracepolicy.events.coverage import is_covered
from tracepolicy.model.decisions import Release
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.triggers import Threshold, Trigger
from tracepolicy.sql.frames import is_made_up
from tracepolicy.support.durations import format_duration
from tracepolicy.triggers.thresholds import EPISODE_KEYS

_NAMED = 3  # services in one warning


@dataclass(frozen=True)
class OutOfReach:
    """A warning about one trigger's threshold."""

    policy: str
    trigger: str
    text: str

    def __str__(self) -> str:
        return self.text


def unreachable(policy: Policy, episodes: pl.DataFrame, until: int | None = None) -> list[OutOfReach]:
    """Return a warning for each threshold that no window of these episodes would have reached.

    `episodes` has the columns of an audit's, and were watched `until` then, or else until the last one ended. Traffic
    that is shorter than a threshold's `within` shows nothing about it.
    """
    timed = episodes.select("episode", *EPISODE_KEYS, pl.col("start", "end").dt.epoch("ns"))
    timed, found = timed.filter(~is_made_up(pl.col("start"))), []
    for trigger in policy.triggers:
        own = timed
        for scope in filter(None, (policy.applies_to, trigger.when.origins)):
            own = own.filter(is_covered(own, scope))
        if trigger.threshold and len(own) and (thin := list(_too_thin(trigger.threshold, own, until))):
            found.append(OutOfReach(policy.name, trigger.id, _worded(trigger, trigger.threshold, thin)))
    return found


def _needed(threshold: Threshold) -> int:
    return max(threshold.episodes or 1, threshold.min_episodes or 1)


def _too_thin(threshold: Threshold, episodes: pl.DataFrame, until: int | None) -> Iterator[tuple[str, int]]:
    """Yield each group that is counted apart and is too thin, with the most episodes that it had in one window.

    Versions come and go, so a service is too thin only if none of its versions was busy enough.
    """
    keys = [key for key in threshold.keys if key in EPISODE_KEYS]
    lasting = [key for key in keys if key != "service_version"]
    end = until or episodes["end"].sort()[-1]
    for group in episodes.partition_by(lasting) if lasting else [episodes]:
        versions = group.partition_by("service_version") if "service_version" in keys else [group]
        most = max(_busiest(each, threshold.within) for each in versions)
        if most < _needed(threshold) and end - group["start"].sort()[0] >= threshold.within:
            named = group.select(lasting).row(0, named=True) if lasting else {}
            yield (str(Release(**named)) if "service" in named else named.get("environment") or ""), most


def _busiest(episodes: pl.DataFrame, within: int) -> int:
    """Return the most episodes that were active in one window. Such a window ends as one of them starts."""
    spans = episodes.group_by("episode").agg(pl.col("start").min(), pl.col("end").max())
    starts, ends = spans["start"].sort(), spans["end"].sort()
    return int((starts.search_sorted(starts, "right") - ends.search_sorted(starts - within, "left")).sort()[-1])


def _worded(trigger: Trigger, threshold: Threshold, thin: list[tuple[str, int]]) -> str:
    key = "min_episodes" if (threshold.min_episodes or 0) > (threshold.episodes or 0) else "episodes"
    had = [f"{name or 'the traffic'} had at most {most:,}" for name, most in sorted(thin)[:_NAMED]]
    had += [f"{counted(len(thin) - _NAMED, 'other')} had too few"] if len(thin) > _NAMED else []
    needs = f"it needs {counted(_needed(threshold), 'episode')} within {format_duration(threshold.within)}"
    return (
        f"the trigger `{trigger.id}` has a threshold that is out of reach: {needs}, and {', '.join(had)}; "
        f"lower `{key}` or lengthen `within`"
    )
