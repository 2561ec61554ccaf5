"""This module works out what would have fired, had each finding settled when its event ended."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import polars as pl

from tracepolicy.events.coverage import is_covered
from tracepolicy.model.decisions import Decision, Finding
from tracepolicy.policy import Policy
from tracepolicy.store.trigger_state import in_memory
from tracepolicy.support.durations import SECOND
from tracepolicy.triggers.evaluator import TriggerEvaluator
from tracepolicy.triggers.rows import to_findings

_STEPS_A_WINDOW = 100  # a threshold is checked this often in its `within`, and at most once a second


def would_fire(policy: Policy, findings: pl.DataFrame, episodes: pl.DataFrame) -> list[Decision]:
    """Return one decision for each page that the policy's triggers would have opened, oldest first. Nothing is sent.

    Its `episodes` and `blames` are those that the page would have ended with. A target that changes something would
    have been asked to act on each release in `blames`.
    """
    pages: dict[str, Decision] = {}
    with in_memory() as state:
        for trigger in policy.triggers:
            if trigger.when.drift:
                continue
            selected = to_findings(trigger.when.select(findings, policy.rules), policy)
            origins = trigger.when.origins
            counter = _EpisodeCounter(episodes.filter(is_covered(episodes, origins)) if origins else episodes)
            for decision in _play(TriggerEvaluator(trigger, policy, state, counter.count), selected):
                page = pages.get(decision.page, decision)
                blames = tuple(dict.fromkeys((*page.blames, *decision.blames)))
                pages[decision.page] = replace(page, episodes=decision.episodes, blames=blames)
    return sorted(pages.values(), key=lambda page: page.time_ns)


def _play(evaluator: TriggerEvaluator, findings: Sequence[Finding]) -> Iterator[Decision]:
    """Hand the findings to the evaluator in order of time, with the reviews that a sidecar would make between them."""
    threshold = evaluator.trigger.threshold
    step = min(max(SECOND, threshold.within // _STEPS_A_WINDOW if threshold else 0), evaluator.trigger.max_age)
    ordered = sorted(findings, key=evaluator.known_at)
    batches = [list(batch) for _, batch in groupby(ordered, lambda finding: evaluator.known_at(finding) // step)]
    for at, batch in enumerate(batches, 1):
        now = evaluator.known_at(batch[-1])
        yield from evaluator.settle(batch, now)
        if threshold and threshold.share:
            end = now + threshold.within
            if at < len(batches):
                end = min(end, evaluator.known_at(batches[at][0]))
            for moment in range(now + step, end, step):
                yield from evaluator.review(moment)


class _EpisodeCounter:
    """An `EpisodeCount` over an audit's episodes, where the sidecar would ask its store."""

    def __init__(self, episodes: pl.DataFrame) -> None:
        self._episodes = episodes
        self._times: dict[tuple[tuple[str, str | None], ...], tuple[list[int], list[int]]] = {}

    def count(self, values: Mapping[str, str | None], since: int, until: int) -> int:
        key = tuple(sorted(values.items()))
        if key not in self._times:
            own = self._episodes.filter(True, *(pl.col(name).eq_missing(value) for name, value in key))
            starts, ends = (own[name].dt.epoch("ns").sort().to_list() for name in ("start", "end"))
            self._times[key] = starts, ends
        starts, ends = self._times[key]
        return bisect_right(starts, until) - bisect_left(ends, since)
