"""This module audits traces against several policies, and holds the result as one audit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from tracepolicy.accounting import Account
from tracepolicy.accounting.counts import KEYS, added_up
from tracepolicy.auditing.audit import STRICTLY, Audit, Summary
from tracepolicy.auditing.gaps import unfetched
from tracepolicy.auditing.overlaps import with_own_ids, without_others_secrets
from tracepolicy.auditing.parts import Extract
from tracepolicy.auditing.running import audit_groups
from tracepolicy.auditing.traces import Traces
from tracepolicy.engine.findings import in_order
from tracepolicy.events import Needs
from tracepolicy.events.coverage import IS_JUDGED
from tracepolicy.model.errors import Gap, Problem
from tracepolicy.model.statuses import CLEAN, UNVERIFIED
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.models import PolicySource

QUALIFIED_RULE = pl.format("{}/{}", "policy", "rule").alias("rule")
_OF_THE_INPUT = pl.col("measure").is_in(["records", "calls", "suspects"])
_EVENT = ["episode", "kind", "trace_id", "span_id", "start_ns", "call_id"]


def qualified(policy: str, rule: str) -> str:
    """Return what a report on several policies calls a rule, since two of them may use one id."""
    return f"{policy}/{rule}"


def of_policy(policy: str, text: str) -> str:
    return f"policy {policy}: {text}"


def by_policy(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Join each policy's table into one. Its first column is `policy`, or `policy_name` if that one is taken."""
    column = policy_column(name for table in tables.values() for name in table.columns)
    named = (table.with_columns(pl.lit(name).alias(column)) for name, table in tables.items())
    return pl.concat(named, how="diagonal_relaxed").select(column, pl.exclude(column))


def policy_column(taken: Iterable[str]) -> str:
    return "policy_name" if "policy" in taken else "policy"


@dataclass(frozen=True)
class _Accounts(Account):
    """The accounts of several policies together. A rule goes by its qualified id, but in `rules`."""

    parts: Sequence[Account] = ()
    is_qualified: bool = False

    @cached_property
    def rules(self) -> pl.DataFrame:
        rules = by_policy({each.policy.name: each.rules for each in self.parts})
        return rules.with_columns(QUALIFIED_RULE).drop("policy") if self.is_qualified else rules

    @cached_property
    def blind_rules(self) -> dict[str, list[Gap]]:
        return {
            qualified(each.policy.name, rule): gaps for each in self.parts for rule, gaps in each.blind_rules.items()
        }


@dataclass(frozen=True, kw_only=True)
class AuditSet(Audit):
    """The audits of several policies on the same traces. Its `policy` has all their rules, under qualified ids."""

    audits: Sequence[Audit]
    first_ids: Mapping[str, str] = field(default_factory=dict)  # by `second_id`, the id that it stands in for
    is_qualified: bool = False

    @classmethod
    def of(cls, audits: Sequence[Audit], notes: list[str], **more: Any) -> Self:
        """Put together audits that are `in_order` and have distinct ids. `notes` are those about the input."""
        first, audits = audits[0], without_others_secrets(audits)
        return cls(
            _as_one([each.policy for each in audits]),
            first.scope,
            [result for each in audits for result in each.results],
            first.input_problems,
            notes,
            lambda episodes: _events_of(audits, episodes),
            strict=first.strict,
            traffic=first.traffic,
            inputs=first.inputs,
            audits=audits,
            **more,
        )

    @property
    def members(self) -> Sequence[Audit]:
        return self.audits

    @cached_property
    def for_people(self) -> Audit:
        return replace(self, is_qualified=True)

    @cached_property
    def findings(self) -> pl.DataFrame:
        # A `seq` depends on how its policy's input was cut, so it must not decide between two policies' findings.
        findings = pl.concat(each.findings for each in self.audits)
        findings = findings[in_order([findings.with_columns(seq=pl.int_range(pl.len()))])["seq"]]
        return findings.with_columns(QUALIFIED_RULE) if self.is_qualified else findings

    @cached_property
    def episodes(self) -> pl.DataFrame:
        """Return a row for each policy and episode, or for people one for each episode."""
        episodes = by_policy({each.policy.name: each.episodes for each in self.audits})
        episodes = episodes.sort("start", "episode", maintain_order=True)
        return episodes.unique("episode", keep="first", maintain_order=True) if self.is_qualified else episodes

    @cached_property
    def challenges(self) -> pl.DataFrame:
        return by_policy({each.policy.name: each.challenges for each in self.audits})

    @property
    def unchallenged(self) -> pl.DataFrame:
        return by_policy({each.policy.name: each.unchallenged for each in self.audits})

    @cached_property
    def failures(self) -> dict[str, Problem]:
        return {
            qualified(each.policy.name, rule): Problem(of_policy(each.policy.name, problem.place), problem.cause)
            for each in self.audits
            for rule, problem in each.failures.items()
        }

    @cached_property
    def summary(self) -> Summary:
        own = [each.summary for each in self.audits]
        return Summary(
            spans=max(each.spans for each in own),
            episodes=self.episodes["episode"].n_unique(),
            calls=self.traffic.judged_calls if self.traffic else max(each.calls for each in own),
            violations=sum(each.violations for each in own),
            near_misses=sum(each.near_misses for each in own),
            unverifiable=sum(each.unverifiable for each in own),
            excepted=sum(each.excepted for each in own),
        )

    @cached_property
    def account(self) -> Account:
        accounts = [each.account for each in self.audits]
        counts = by_policy({each.policy.name: each.counts for each in accounts}).with_columns(QUALIFIED_RULE)
        read = counts.filter(_OF_THE_INPUT).group_by(KEYS).agg(pl.col("example").min(), pl.col("count").max())
        return _Accounts(
            self.policy, added_up([read, counts.filter(~_OF_THE_INPUT).drop("policy")]), accounts, self.is_qualified
        )

    @cached_property
    def gaps(self) -> list[Gap]:
        nothing = Gap(
            f"no policy had a tool call to judge in {counted(self.summary.spans, 'span')}",
            "check the period, each policy's `applies_to`, and that the agents' tools are instrumented",
        )
        own = [Gap(of_policy(each.policy.name, gap.what), gap.remedy) for each in self.audits for gap in each.gaps]
        return [nothing] * (not self.summary.calls) + unfetched(self.input_problems) + own

    @cached_property
    def warnings(self) -> list[str]:
        own = (of_policy(each.policy.name, warning) for each in self.audits for warning in each.warnings)
        return [*self.uncovered_warnings, *own, *self.notes]

    @property
    def fails_strictly(self) -> bool:
        is_doubted = self.uncovered_warnings or self.notes
        return (self.strict and bool(is_doubted)) or any(each.fails_strictly for each in self.audits)

    @property
    def shortfalls(self) -> list[str]:
        said = [f"{text} of {each.policy.name}" for each in self.audits for text in each.shortfalls if text != STRICTLY]
        return said or [STRICTLY] * self.fails_strictly

    @property
    def unjudged_traces(self) -> int:
        return max(each.unjudged_traces for each in self.audits)

    @property
    def false_alarms(self) -> list[str]:
        return [finding for each in self.audits for finding in each.false_alarms]

    @property
    def exit_status(self) -> int:
        own = CLEAN if self.is_accounted_for and not self.unjudged_traces else UNVERIFIED
        statuses = [own, *(each.exit_status for each in self.audits if not each.is_idle)]
        return min(filter(None, statuses), default=CLEAN)


def audit_sets(
    traces: Traces, sets: Sequence[Sequence[Policy]], *, needs: Needs | None = None, extract: Extract | None = None
) -> list[Audit]:
    """Audit the traces against each set of policies, and read them only once. A set of one gives a plain audit."""
    done: list[Audit] = []
    for audits in audit_groups(traces, sets, needs=needs, extract=extract):
        if len(audits) == 1:
            done += audits
        else:
            distinct, first_ids = with_own_ids([replace(each, notes=[]) for each in audits])
            done.append(AuditSet.of(distinct, audits[0].notes, first_ids=first_ids))
    return done


def audit_policies(
    traces: Traces, policies: Sequence[Policy], *, needs: Needs | None = None, extract: Extract | None = None
) -> Audit:
    """Audit the traces against one policy or several, as `load_policies` gave them."""
    return audit_sets(traces, [policies], needs=needs, extract=extract)[0]


def _as_one(policies: Sequence[Policy]) -> Policy:
    """Return a policy that stands for them all in a report, and so hides what any of their patterns match."""
    rules = [rule.model_copy(update={"id": qualified(each.name, rule.id)}) for each in policies for rule in each.rules]
    whole = Policy.model_construct(name=counted(len(policies), "policy", "policies"), rules=tuple(rules))
    places = {qualified(each.name, rule): at for each in policies for rule, at in each.source.rule_places.items()}
    whole.source = PolicySource(rule_places=places, name=whole.name)
    return whole


def _events_of(audits: Sequence[Audit], episodes: Collection[str]) -> pl.DataFrame:
    """Return the events that any policy sees in these episodes, each once, as a policy that judges it read it."""
    tables = []
    for each in audits:
        if own := set(episodes) & set(each.episodes["episode"]):
            events = each.raw_events_of(own).sort("seq")
            events = events if IS_JUDGED in events else events.with_columns(pl.lit(True).alias(IS_JUDGED))
            tables.append(events.with_columns(ordinal=pl.int_range(pl.len()).over(_EVENT)))
    if not tables:
        return audits[0].raw_events_of(())
    events = pl.concat(tables, how="diagonal_relaxed").sort(IS_JUDGED, descending=True, maintain_order=True)
    events = events.unique([*_EVENT, "ordinal"], keep="first", maintain_order=True).drop("ordinal", IS_JUDGED)
    return events.sort("start_ns", "end_ns", "span_id", "seq").with_columns(seq=pl.int_range(pl.len()))
