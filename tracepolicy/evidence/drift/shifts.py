"""This module finds where two profiles differ by more than two random halves of the same traffic would."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

import polars as pl

from tracepolicy.evidence.drift.profiles import EVERY_TOOL, KEYS
from tracepolicy.evidence.percentages import percent
from tracepolicy.evidence.statistics import chance_of_at_least
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy

Kind = Literal["tool", "arguments", "errors", "approvals", "model", "prompt", "tool_definitions"]
FALSE_ALARMS = 0.01  # the chance of any in one comparison: half for what is new, and half for rates
_RARE_EPISODES, _RARE_SHARE = 10, 0.1
_USUAL_FIELD = 0.95
# With enough traffic any difference is significant, so a rate must also move by this much.
_SMALLEST_STEP, _SMALLEST_ODDS_RATIO = 0.01, 1.5
_RATES: dict[str, tuple[Kind, str, str]] = {
    "failed": ("errors", "ran", "failed"),
    "approved": ("approvals", "ran", "had an approval"),
    "stopped": ("approvals", "tried", "was denied or blocked"),
}
_PARTS: dict[str, tuple[Kind, str]] = {
    "model": ("model", "model"),
    "prompt": ("prompt", "prompt"),
    "tool_definitions": ("tool_definitions", "set of tool definitions"),
}
_BASES = {"tried": "episode", "field": "args_known", "version": "version_known"}


@dataclass(frozen=True)
class Share:
    """A number of episodes out of a total."""

    count: int
    total: int

    @property
    def value(self) -> float:
        return self.count / self.total

    def __str__(self) -> str:
        return f"{percent(self.value)} ({self.count:,} of {self.total:,})"


@dataclass(frozen=True)
class Shift:
    """One difference between the baseline and the current traffic."""

    key: str  # the same for as long as the difference lasts
    kind: Kind
    subject: str  # the tool, or the version
    message: str
    before: Share
    now: Share
    episode: str | None  # one that shows it
    chance: float = 1.0  # the p-value, corrected for the number of features or rates that were tested
    is_new: bool = False
    is_unexpected: bool = False  # new, and drift however rare: the baseline has nothing rare, or the policy lacks it

    def is_drift(self, false_alarms: float = FALSE_ALARMS) -> bool:
        """Say whether chance is an unlikely explanation, at this rate of false alarms for a whole comparison."""
        return self.is_unexpected or self.chance <= false_alarms / 2


class _ProfilePair:
    """The counts of the baseline and of the current traffic, by feature."""

    def __init__(self, baseline: pl.DataFrame, current: pl.DataFrame) -> None:
        self.before, self.now = (
            {row[:3]: row[3] for row in each.select(*KEYS, "episodes").iter_rows()} for each in (baseline, current)
        )
        self._examples = {row[:3]: row[3] for row in current.select(*KEYS, "episode").iter_rows()}

    def features(self, feature: str) -> list[tuple[str, str]]:
        return sorted({(of, name) for each, of, name in (*self.before, *self.now) if each == feature})

    def shift(self, kind: Kind, feature: str, of: str, name: str, base: str) -> Shift | None:
        """Return a feature's share of its `base` on both sides, with no message yet.

        Return None if one side has no episode in which the feature could have shown.
        """
        key, base_key = (feature, of, name), (base, "" if base == "episode" else of, "")
        shares = [
            Share(min(each.get(key, 0), each.get(base_key, 0)), each.get(base_key, 0))
            for each in (self.before, self.now)
        ]
        if not all(share.total for share in shares):
            return None
        example = self._examples.get(key) or self._examples.get(base_key)
        return Shift(
            ":".join(filter(None, key)), kind, name if feature == "version" else of, "", shares[0], shares[1], example
        )


def shifts(baseline: pl.DataFrame, current: pl.DataFrame, policy: Policy) -> list[Shift]:
    """Return everything new, and each rate that moved by enough to matter. `is_drift` says which are not chance."""
    pair = _ProfilePair(baseline, current)
    new = _new_features(list(_tools_fields_and_versions(pair)), policy)
    retyped = {shift.key.rpartition(": ")[0] for shift in new if shift.kind == "arguments" and shift.is_drift()}
    moved = [shift for shift in _moved(list(_rates(pair))) if shift.key.rpartition(": ")[0] not in retyped]
    # A rate over all tools is reported only where no single tool explains it.
    explained = {shift.key.partition(":")[0] for shift in moved if shift.subject != EVERY_TOOL and shift.is_drift()}
    return [*new, *(shift for shift in moved if shift.key not in explained)]


def _tools_fields_and_versions(pair: _ProfilePair) -> Iterator[Shift]:
    """Yield every tool, field and version of either side, with the message to use if it is new."""
    for feature, base in _BASES.items():
        for of, name in pair.features(feature):
            kind: Kind
            if feature == "version" and of in _PARTS:
                kind, what = _PARTS[of][0], f"another {_PARTS[of][1]}, {name}"
            elif feature == "field":
                kind, what = "arguments", f"{of} has an argument that it never had, {name}"
            else:
                kind, what = "tool", f"a new tool, {of}"
            if of != EVERY_TOOL and (shift := pair.shift(kind, feature, of, name, base)):
                yield replace(shift, message=f"{what}, in {shift.now.count:,} of {counted(shift.now.total, 'episode')}")


def _new_features(candidates: list[Shift], policy: Policy) -> list[Shift]:
    """Return the candidates that the baseline lacks, each with the probability that this is chance.

    A rare feature may fall wholly on one side by chance. That probability is exact for each candidate. To correct for
    testing many, it is summed over all the candidates for which it is no larger.
    """

    def chance_of_being_new(candidate: Shift) -> float:
        everywhere = candidate.before.count + candidate.now.count
        if everywhere > candidate.now.total:
            return 0.0
        # However small the baseline, what is common now and was never tested is worth reporting.
        return min(chance_of_at_least(everywhere, candidate.now.total, 0, candidate.before.total), 0.5**everywhere)

    chances = list(map(chance_of_being_new, candidates))
    of_family = dict(zip(sorted(chances), accumulate(sorted(chances)), strict=True))
    has_rare = {
        candidate.kind
        for candidate in candidates
        if 0 < candidate.before.count < min(_RARE_EPISODES, _RARE_SHARE * candidate.before.total)
        or (candidate.before.count == 1 and candidate.before.total > 1)
    }
    lists_its_tools = all(
        policy.tool_key(each.subject) for each in candidates if each.kind == "tool" and each.before.count
    )

    def is_unexpected(candidate: Shift) -> bool:
        is_unlisted = candidate.kind == "tool" and lists_its_tools and policy.tool_key(candidate.subject) is None
        return is_unlisted or (candidate.kind != "arguments" and candidate.kind not in has_rare)

    return [
        replace(candidate, chance=min(of_family[chance], 1), is_new=True, is_unexpected=is_unexpected(candidate))
        for candidate, chance in zip(candidates, chances, strict=True)
        if not candidate.before.count
    ]


def _rates(pair: _ProfilePair) -> Iterator[Shift]:
    """Yield every rate that is compared, with the message to use if it has moved."""
    found: list[tuple[Shift | None, str]] = []
    for feature, (kind, base, verb) in _RATES.items():
        for tool, _ in pair.features(feature):
            found.append((pair.shift(kind, feature, tool, "", base), f"{tool or 'some call'} {verb}"))
    for tool, field in pair.features("field"):
        shift = pair.shift("arguments", "field", tool, field, "args_known")
        if shift and shift.before.value >= _USUAL_FIELD:
            found.append((shift, f"{tool} had its argument {field}"))
    for part, version in pair.features("version"):
        if part in _PARTS and ("version", part, version) in pair.before:
            shift = pair.shift(_PARTS[part][0], "version", part, version, "version_known")
            # Any version that was well tested may serve all the traffic.
            if shift and shift.before.value < min(shift.now.value, _RARE_SHARE):
                found.append((shift, f"the {_PARTS[part][1]} was {version}"))
    for shift, what in found:
        if shift:
            yield replace(shift, message=f"{what} in {shift.now} of episodes, against {shift.before} before")


def _moved(rates: list[Shift]) -> Iterator[Shift]:
    """Yield the rates that moved by enough, each tested by Fisher's exact test, two-sided and Bonferroni-corrected."""
    for shift in rates:
        low, high = sorted((shift.before, shift.now), key=lambda share: share.value)
        is_large = high.count * (low.total - low.count) >= _SMALLEST_ODDS_RATIO * low.count * (high.total - high.count)
        if is_large and high.value - low.value >= _SMALLEST_STEP:
            chance = 2 * len(rates) * chance_of_at_least(high.count, high.total, low.count, low.total)
            yield replace(shift, chance=min(chance, 1))
