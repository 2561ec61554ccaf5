"""This module holds the result of an audit, and works out its totals, gaps and exit status."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add, or_
from typing import Self

import polars as pl

from tracepolicy.accounting import Account
from tracepolicy.accounting.counts import added_up
from tracepolicy.auditing.challenges.outcomes import IS_UNCAUGHT, NO_RUNS, outcomes_of
from tracepolicy.auditing.challenges.unchallenged import unchallenged
from tracepolicy.auditing.gaps import cut_episodes, find_gaps, late_start, nothing_to_judge, unfetched
from tracepolicy.auditing.parts import PartitionResult
from tracepolicy.auditing.traces import ReportScope
from tracepolicy.auditing.traffic import SERVICES, SET_ENVIRONMENT, Traffic
from tracepolicy.engine import Judgement
from tracepolicy.engine.findings import in_order
from tracepolicy.model.errors import Gap, Problem
from tracepolicy.model.statuses import UNVERIFIED, exit_status
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.disagreements import in_words
from tracepolicy.redaction.display import DisplayRedactor, RedactedEvents
from tracepolicy.spans.descriptions import DescribedInput

STRICTLY = "a strict run allows no warning or gap"


@dataclass(frozen=True)
class Summary:
    """The totals of an audit: how much it read, and how many findings of each verdict it made."""

    spans: int
    episodes: int
    calls: int
    violations: int
    near_misses: int
    unverifiable: int
    excepted: int


@dataclass(frozen=True)
class Audit:
    """Everything that an audit worked out. Users of the Python API get a `Report` of it."""

    policy: Policy
    scope: ReportScope
    results: Sequence[PartitionResult]
    input_problems: list[Problem]
    notes: list[str]
    # Returns all the events of some episodes with their secrets in them, for callers that judge them again. No report
    # may call it. A finding's `seq` and `related_seq` name events of its episode.
    raw_events_of: Callable[[Collection[str]], pl.DataFrame]
    other_judgements: Sequence[Judgement] = ()  # judgements whose findings are in none of `results`
    strict: bool = False  # a warning, or any gap, keeps it from passing
    traffic: Traffic | None = field(default=None, kw_only=True)  # None for one policy that covers every service
    is_in_set: bool = field(default=False, kw_only=True)  # what concerns all the policies is then left to the set
    inputs: Sequence[DescribedInput] = field(default=(), kw_only=True)
    fetched_from: int = field(default=0, kw_only=True)  # some source's traces from before this time were left unread

    @property
    def members(self) -> Sequence["Audit"]:
        """The audit of each policy."""
        return [self]

    @property
    def for_people(self) -> "Audit":
        """The audit as text and pages show it, where a rule goes by a name that no other policy's rule has."""
        return self

    def with_findings(self, findings: pl.DataFrame) -> Self:
        """Return one policy's audit with these findings in place of its own."""
        results = [replace(each, judgement=Judgement(findings.clear(), 0, {})) for each in self.results]
        judgement = Judgement(findings, self.summary.excepted, self.failures)
        return replace(self, results=results, other_judgements=[judgement])

    def events_of(self, episodes: Collection[str]) -> RedactedEvents:
        """Return the events of these episodes with their secrets hidden, for a report to show."""
        return DisplayRedactor(self.policy).events(self.raw_events_of(episodes))

    @property
    def _judgements(self) -> list[Judgement]:
        return [*(each.judgement for each in self.results), *self.other_judgements]

    @cached_property
    def findings(self) -> pl.DataFrame:
        """Return all the findings, worst first, with the columns that only reports use."""
        return in_order(each.findings for each in self._judgements)

    @cached_property
    def episodes(self) -> pl.DataFrame:
        return pl.concat(each.episodes for each in self.results).sort("start", "episode")

    @cached_property
    def extracted(self) -> dict[str, pl.DataFrame]:
        """Return each table that `extract` made, with the rows of all the parts together."""
        names = self.results[0].extracted
        return {
            name: pl.concat([each.extracted[name] for each in self.results], how="diagonal_relaxed") for name in names
        }

    @cached_property
    def failures(self) -> dict[str, Problem]:
        """Return the rules that could not be run, by id, each with the cause."""
        return reduce(or_, (each.failures for each in self._judgements))

    @cached_property
    def summary(self) -> Summary:
        verdicts = self.findings["verdict"]
        return Summary(
            spans=sum(each.spans for each in self.results),
            episodes=sum(len(each.episodes) for each in self.results),
            calls=sum(int(each.episodes["calls"].sum()) for each in self.results),
            violations=int((verdicts == "violation").sum()),
            near_misses=int((verdicts == "near_miss").sum()),
            unverifiable=int((verdicts == "unverifiable").sum()),
            excepted=sum(each.excepted for each in self._judgements),
        )

    @property
    def errors(self) -> list[Problem]:
        return [*self.input_problems, *self.failures.values()]

    @cached_property
    def account(self) -> Account:
        return Account(self.policy, added_up(each.counts for each in self.results))

    @cached_property
    def challenges(self) -> pl.DataFrame:
        """Return a row for each run under a challenge, with its outcome."""
        if not (runs := [run for each in self.results for run in each.challenged]):
            return NO_RUNS
        return outcomes_of(runs, self.policy, self.findings, self.failures, self.account.blind_rules)

    @property
    def unchallenged(self) -> pl.DataFrame:
        return unchallenged(self.challenges, self.policy)

    @cached_property
    def gaps(self) -> list[Gap]:
        spots = reduce(add, (each.blind_spots for each in self.results))
        nothing = []
        if not self.summary.calls and not self.account.suspected_calls and not self.is_in_set:
            nothing = [self._nothing_to_judge(spots["events",])]
        if self.calls_without_environment and not nothing:
            calls = counted(self.calls_without_environment, "call")
            nothing = [Gap(f"{calls} of its services went unjudged, for lack of an environment", SET_ENVIRONMENT)]
        unread = [] if self.is_in_set else unfetched(self.input_problems)  # a set says it once
        found = find_gaps(self.account, spots, self.findings)
        return [
            *nothing,
            *unread,
            *found,
            *cut_episodes(spots, self.fetched_from),
            *late_start(spots, self.scope.since),
        ]

    @property
    def calls_without_environment(self) -> int:
        """The number of calls that the policy would judge if they turned out to be in its environment."""
        applies_to = self.policy.applies_to
        return self.traffic.without_environment(applies_to) if applies_to and self.traffic else 0

    @property
    def calls_without_service(self) -> int:
        """The number of calls that may be of the policy's services, since a trace store did not keep whose they are."""
        return sum(each.blind_spots["serviceless",] for each in self.results)

    def _nothing_to_judge(self, events: int) -> Gap:
        if self.policy.applies_to and self.traffic and len(self.traffic.services):
            return self.traffic.nothing_of(self.policy.applies_to)
        return nothing_to_judge(self.summary.spans, events, is_scoped=self.scope != ReportScope())

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.policy_warnings, *self.account.warnings, *self.uncovered_warnings, *self.notes]

    @property
    def policy_warnings(self) -> list[str]:
        """Return the warnings about the policy's includes and its `applies_to`."""
        said, applies_to = list(map(in_words, self.policy.source.warnings)), self.policy.applies_to
        if applies_to and self.traffic and self.summary.calls:
            said += self.traffic.misspelt(applies_to)
        elif applies_to and self.traffic and self.is_in_set and not self.account.suspected_calls:
            nothing = self.traffic.nothing_of(applies_to)
            said.append(f"{nothing.what}; {nothing.remedy}")
        return said

    @property
    def uncovered(self) -> pl.DataFrame:
        """Return the services whose calls no policy judged, with the columns of `SERVICES`."""
        return self.traffic.uncovered if self.traffic and not self.is_in_set else SERVICES.to_frame()

    @property
    def uncovered_warnings(self) -> list[str]:
        policies = [each.policy for each in self.members]
        return list(self.traffic.warnings(policies)) if self.traffic and len(self.uncovered) else []

    @property
    def is_idle(self) -> bool:
        """Whether all that keeps it from passing is that it had no call to judge."""
        is_unsure = self.account.suspected_calls or len(self.findings.filter(verdict="unverifiable", shadow=False))
        is_unsure = is_unsure or self.calls_without_environment or self.calls_without_service
        return not self.summary.calls and self.exit_status == UNVERIFIED and not is_unsure

    @property
    def fails_strictly(self) -> bool:
        """Whether it is strict, and has something that would otherwise only be mentioned."""
        return self.strict and bool(self.warnings or self.gaps)

    @property
    def shortfalls(self) -> list[str]:
        """Return what keeps it from passing besides its findings and errors, each in a few words."""
        account, said = self.account, []
        if account.suspected_calls:
            said.append(counted(account.suspected_calls, "suspected call"))
        if account.enforced_blind_rules:
            said.append(counted(len(account.enforced_blind_rules), "blind rule"))
        if self.calls_without_environment:
            said.append(f"{counted(self.calls_without_environment, 'call')} with no environment")
        if self.calls_without_service:
            said.append(f"{counted(self.calls_without_service, 'call')} with no service")
        if len(self.challenges) and (uncaught := len(self.challenges.filter(IS_UNCAUGHT))):
            said.append(counted(uncaught, "uncaught challenge"))
        return said or [STRICTLY] * self.fails_strictly

    @property
    def is_accounted_for(self) -> bool:
        """Whether calls were found, none is only suspected, no enforced rule is blind, and `strict` is met."""
        return bool(self.summary.calls) and not self.shortfalls

    @property
    def unjudged_traces(self) -> int:
        """The number of traces that a sidecar has stored and not yet judged."""
        return 0

    @property
    def false_alarms(self) -> list[str]:
        """The ids of the findings that were triaged as false alarms, which only a store has."""
        return []

    @property
    def excused(self) -> list[str]:
        """The false alarms that count for nothing. What could not be checked stays so, whatever a person says of it."""
        if not (marked := self.false_alarms):
            return []
        return self.findings.filter(pl.col("id").is_in(marked), pl.col("verdict") != "unverifiable")["id"].to_list()

    @property
    def counted_findings(self) -> pl.DataFrame:
        """The findings that are not `excused`. The exit status and the rates rest on these."""
        return self.findings.filter(~pl.col("id").is_in(excused)) if (excused := self.excused) else self.findings

    @property
    def exit_status(self) -> int:
        findings = self.counted_findings
        verdicts = set(findings["verdict"].filter(~findings["shadow"]).unique())
        enforced = {rule.id for rule in self.policy.rules if rule.mode != "shadow"}
        return exit_status(
            failed="violation" in verdicts,
            damaged=self.input_problems or enforced & self.failures.keys(),
            unverified="unverifiable" in verdicts or not self.is_accounted_for or self.unjudged_traces,
        )
