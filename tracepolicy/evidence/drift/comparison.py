"""This module compares traffic with a saved baseline, and holds the result of `tracepolicy drift`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.running import audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.evidence.drift.profiles import EVERY_TOOL, VERSIONED, baseline_text, count_features, observe_profile
from tracepolicy.evidence.drift.shifts import Shift, shifts
from tracepolicy.model.errors import Gap, InputError, Problem
from tracepolicy.model.statuses import exit_status
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, load_policy
from tracepolicy.redaction.display import DisplayRedactor

NEEDS = Needs.only(transcripts=True)
FEWEST_EPISODES = 20
_CAPTURED = {("args_known", EVERY_TOOL): "arguments", **{("version_known", part): part for part in VERSIONED}}
_CAPTURE_ALIKE = "record the traffic with the same content capture as the baseline's traces"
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
    """The profile of some traces, with the audit that read them."""

    audit: Audit  # which ran no rules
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
        """Return the differences that chance does not explain, and with `strict` everything that is new."""
        return _table([each for each in self._shifts if each.is_drift() or (self.strict and each.is_new)])

    @cached_property
    def rare(self) -> pl.DataFrame:
        """Return what is new, but so rare that the baseline may have missed it by chance."""
        return _table([each for each in self._shifts if each.is_new and not each.is_drift() and not self.strict])

    @cached_property
    def gaps(self) -> list[Gap]:
        """Return the reasons why finding no drift would not show that there is none."""
        sides = {"the baseline": self.baseline, "the traffic": self.current.profile}
        gaps = [
            Gap(
                f"{side} has {counted(episodes, 'episode')} with a call, and rates take at least {FEWEST_EPISODES}",
                f"give {side} more traces",
            )
            for side, profile in sides.items()
            if (episodes := _count(profile, "tried", EVERY_TOOL)) < FEWEST_EPISODES
        ]
        return gaps + [
            Gap(f"the traffic does not show its {name}, which the baseline does", _CAPTURE_ALIKE)
            for key, name in _CAPTURED.items()
            if _count(self.baseline, *key) and not _count(self.current.profile, *key)
        ]

    @property
    def errors(self) -> list[Problem]:
        return self.current.audit.errors

    @property
    def warnings(self) -> list[str]:
        return [*not_captured(self.baseline), *self.current.audit.notes]

    @property
    def exit_status(self) -> int:
        return exit_status(failed=len(self.drift), damaged=self.errors, unverified=self.gaps)


def _count(profile: pl.DataFrame, feature: str, of: str) -> int:
    return int(profile.filter(feature=feature, of=of)["episodes"].sum())


def not_captured(baseline: pl.DataFrame) -> Iterator[str]:
    """Yield a warning if the baseline lacks arguments or versions, which then cannot be compared."""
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


def profile_traces(traces: Traces, reference: str | os.PathLike[str] | None) -> Profiled:
    """Read traces and count their features.

    The policy's `episode`, `signals` and `tools` apply, but its rules are not run.
    """
    policy = Policy.model_construct() if reference is None else load_policy(reference)
    audit = audit_traces(traces, policy.model_copy(update={"rules": ()}), needs=NEEDS, extract=observe_profile)
    return Profiled(audit, policy, count_features(redacted_features(audit.extracted["profile"], policy)))


def redacted_features(features: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Redact the names in features. A model chooses the names of tools and arguments, so they may hold secrets."""
    return features.with_columns(map(DisplayRedactor(policy).texts, features.select("of", "name")))


def baseline_of(profiled: Profiled) -> str:
    """Return the text of a baseline file. Raise `InputError` if the traces are damaged or hold no call."""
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
