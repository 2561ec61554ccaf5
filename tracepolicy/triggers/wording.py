"""This module writes what a page says: its summary, its severity and where it happened."""

from collections.abc import Sequence

from tracepolicy.model.decisions import Finding
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.model.text import counted
from tracepolicy.policy.triggers import Storm, Threshold
from tracepolicy.support.durations import format_duration
from tracepolicy.triggers.thresholds import Crossing

_VERDICTS = {"violation": "", "near_miss": " (near miss)", "unverifiable": " (unverifiable)"}
_NAMED_RULES = 3


def worst_severity(findings: Sequence[Finding]) -> str:
    return min((finding.severity for finding in findings), key=SEVERITIES.index)


def in_common(findings: Sequence[Finding]) -> dict[str, str]:
    """Return those of the rule, service, version and environment that all of the findings share."""
    values = {"rule": {finding.rule for finding in findings}}
    for key in ("service", "service_version", "environment"):
        values[key] = {getattr(finding.release, key) for finding in findings}
    return {key: value for key, (value, *others) in values.items() if value and not others}


def of_incident(first: Finding) -> str:
    return f"{first.rule}{_VERDICTS[first.verdict]}: {first.message}"


def of_late(findings: Sequence[Finding], max_age: int) -> str:
    return f"{counted(len(findings), 'finding')} older than {format_duration(max_age)}"


def of_storm(storm: Storm, first: Finding) -> str:
    return (
        f"{first.rule}{_VERDICTS[first.verdict]}: more than {counted(storm.pages, 'incident')} within "
        f"{format_duration(storm.within)} on {first.release}; further ones join this page"
    )


def of_threshold(threshold: Threshold, crossed: Crossing, findings: Sequence[Finding]) -> str:
    bad = len({finding.episode for finding in findings})
    episodes = counted(bad, "episode")
    if crossed.sample:
        episodes = f"{bad:,} of {counted(crossed.sample, 'episode')} ({bad / crossed.sample:.1%})"
    worst_first = sorted(findings, key=lambda each: (SEVERITIES.index(each.severity), each.rule, each.verdict))
    rules = list(dict.fromkeys(finding.rule + _VERDICTS[finding.verdict] for finding in worst_first))
    more = f" and {len(rules) - _NAMED_RULES} more" if len(rules) > _NAMED_RULES else ""
    releases = {finding.release for finding in findings}
    place = str(next(iter(releases))) if len(releases) == 1 else counted(len(releases), "release")
    return f"{', '.join(rules[:_NAMED_RULES])}{more}: {episodes} within {format_duration(threshold.within)} on {place}"
