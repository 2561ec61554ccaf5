"""Compare traffic with a saved baseline of the release that was tested."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from tracepolicy.engine.censor import Censor
from tracepolicy.events import Needs
from tracepolicy.model.errors import InputError, Problem
from tracepolicy.model.text import counted
from tracepolicy.offline.audit import BAD_INPUT, CLEAN, UNVERIFIED, VIOLATION, Audit, audit_traces, traces_of
from tracepolicy.offline.evidence.profiles import (
    EVERY_TOOL,
    VERSIONED,
    baseline_text,
    count_features,
    observe_profile,
    read_baseline,
)
from tracepolicy.offline.evidence.shifts import Shift, shifts
from tracepolicy.offline.traces import Traces
from tracepolicy.policy import Policy, load_policy
from tracepolicy.spans import Source

NEEDS = Needs.only(transcripts=True)
FEWEST_EPISODES = 20
_CAPTURED = {("args_known", EVERY_TOOL): "arguments", **{("version_known", part): part for part in VERSIONED}}
_SHIFTS = pl.Schema(
    {
        **dict.fromkeys(("kind", "subject", "message"), pl.String()),
        **dict.fromkeys(("before", "before_of", "now", "now_of"), pl.Int64()),
        "chance": pl.Float64(),
        "episode": pl.String(),
    }
)


@dataclass(frozen=True)
class Profiled:
    audit: Audit  # by no rule
    policy: Policy
    profile: pl.DataFrame


@dataclass(frozen=True)
class Comparison:
    """Everything that `drift` worked out. Users of the Python API get a `DriftReport` of it."""

    baseline: pl.DataFrame
    about: str
    current: Profiled
    strict: bool = False

    @cached_property
    def _shifts(self) -> list[Shift]:
        return shifts(self.baseline, self.current.profile, self.current.policy)

    @cached_property
    def drift(self) -> pl.DataFrame:
        return _table([each for each in self._shifts if each.is_drift() or (self.strict and each.is_new)])

    @cached_property
    def rare(self) -> pl.DataFrame:
        """New, but no more often than what a sample of the same traffic would have missed."""
        return _table([each for each in self._shifts if each.is_new and not each.is_drift() and not self.strict])

    @cached_property
    def gaps(self) -> list[str]:
        """Why silence would not mean that nothing drifted."""
        sides = {"the baseline": self.baseline, "the traffic": self.current.profile}
        gaps = [
            f"{side} has {counted(episodes, 'episode')} with a call, and rates take at least {FEWEST_EPISODES}"
            for side, profile in sides.items()
            if (episodes := _count(profile, "tried", EVERY_TOOL)) < FEWEST_EPISODES
        ]
        return gaps + [
            f"the traffic does not show its {name}, which the baseline does"
            for key, name in _CAPTURED.items()
            if _count(self.baseline, *key) and not _count(self.current.profile, *key)
        ]

    @property
    def warnings(self) -> list[str]:
        return [*not_captured(self.baseline), *self.current.audit.notes]

    @property
    def exit_status(self) -> int:
        if len(self.drift):
            return VIOLATION
        return BAD_INPUT if self.current.audit.errors else UNVERIFIED if self.gaps else CLEAN


def _count(profile: pl.DataFrame, feature: str, of: str) -> int:
    return int(profile.filter(feature=feature, of=of)["episodes"].sum())


def not_captured(baseline: pl.DataFrame) -> Iterator[str]:
    if names := [name for key, name in _CAPTURED.items() if not _count(baseline, *key)]:
        yield f"not compared, since the baseline does not show them: {', '.join(names)}"


def _table(found: Sequence[Shift]) -> pl.DataFrame:
    rows = [
        (
            each.kind,
            each.subject,
            each.message,
            each.before.count,
            each.before.total,
            each.now.count,
            each.now.total,
            each.chance,
            each.episode,
        )
        for each in found
    ]
    return pl.DataFrame(rows, schema=_SHIFTS, orient="row")


class DriftReport:
    """How traffic differs from a baseline."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    @property
    def drift(self) -> pl.DataFrame:
        """A row for each difference, with the episodes that showed it `before` and `now`, and one to look at."""
        return self._comparison.drift

    @property
    def rare(self) -> pl.DataFrame:
        """What is new but too rare to tell from chance."""
        return self._comparison.rare

    @property
    def gaps(self) -> list[str]:
        """What could not be compared."""
        return self._comparison.gaps

    @property
    def errors(self) -> list[Problem]:
        """Input that could not be read."""
        return self._comparison.current.audit.errors

    @property
    def exit_status(self) -> int:
        """1 for drift; else 2 for an error; else 3 if there are gaps; else 0."""
        return self._comparison.exit_status

    def __repr__(self) -> str:
        return f"DriftReport(drift={len(self.drift)}, exit_status={self.exit_status})"


def drift(
    traces: Source | Iterable[Source],
    *,
    baseline: str | os.PathLike[str],
    policy: str | os.PathLike[str] | None = None,
    strict: bool = False,
    **reading: Any,
) -> DriftReport:
    """Compare traces with what `save_baseline` wrote. The keywords are the options of `tracepolicy drift`.

    `reading` takes those of `audit`, such as `since` and `memory_limit`, and it raises what `audit` does.
    """
    saved = read_baseline(baseline)
    return DriftReport(Comparison(*saved, profile_traces(traces_of(traces, **reading), policy), strict))


def save_baseline(
    traces: Source | Iterable[Source],
    path: str | os.PathLike[str],
    *,
    policy: str | os.PathLike[str] | None = None,
    **reading: Any,
) -> None:
    """Save what the tested release's traces look like. Raises `InputError` if they are damaged or hold no call."""
    Path(path).write_text(baseline_of(profile_traces(traces_of(traces, **reading), policy)), encoding="utf-8")


def profile_traces(traces: Traces, reference: str | os.PathLike[str] | None) -> Profiled:
    """The policy's `episode`, `signals` and `tools` apply. Its rules are not run."""
    policy = Policy.model_construct() if reference is None else load_policy(reference)
    audit = audit_traces(traces, policy.model_copy(update={"rules": ()}), needs=NEEDS, extract=observe_profile)
    return Profiled(audit, policy, count_features(censored(audit.extracted["profile"], policy)))


def censored(features: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """A model chooses the names of tools and arguments, so they may hold anything."""
    return features.with_columns(map(Censor(policy).texts, features.select("of", "name")))


def baseline_of(profiled: Profiled) -> str:
    audit = profiled.audit
    if audit.errors:
        raise InputError(f"no baseline was saved, since some of the input is damaged: {audit.errors[0]}")
    if not audit.summary.calls:
        raise InputError(
            f"no baseline was saved, since no tool call was found in {counted(audit.summary.spans, 'span')}"
        )
    releases = audit.episodes.select(pl.concat_str("service", "service_version", separator=" ", ignore_nulls=True))
    named = ", ".join(releases.to_series().unique().sort().head(5)) or "an unnamed service"
    return baseline_text(profiled.profile, f"{counted(audit.summary.episodes, 'episode')} of {named}")
