"""This module finds what keeps the sidecar from checking everything, as far as a caller may know of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from tracepolicy.accounting import Account
from tracepolicy.accounting.counts import NO_COUNTS
from tracepolicy.accounting.stored import unpacked
from tracepolicy.accounting.suspects import suspect_gaps
from tracepolicy.model.errors import Gap, Problem
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.sets import lacks_environment
from tracepolicy.sidecar.evaluate.account_watch import ACCOUNTS
from tracepolicy.sidecar.policy_files import Failure
from tracepolicy.sidecar.web.console.view import ViewPeriod
from tracepolicy.sidecar.web.console.visit import Visit
from tracepolicy.store import accounts
from tracepolicy.store.episode_queries import count_unjudged
from tracepolicy.store.problems import read_problems
from tracepolicy.store.services import Service, read_services
from tracepolicy.store.undelivered import undelivered

_MOST_TRACES = 2000  # read for the account of a period, by all policies together
_ASK_FOR_ALL = "ask someone whose token is for every service to open this page"
_PROTOCOLS = {"otlp_http": "OTLP/HTTP", "otlp_grpc": "OTLP/gRPC"}


class Covered(NamedTuple):
    """A service in one environment, with the policies that judge it."""

    service: Service
    policies: list[Policy]
    lacks_environment: bool = False  # an agent that its own policy cannot judge, since it names none

    @property
    def is_gap(self) -> bool:
        """Whether it is an agent that nothing judges. A service that only records decisions needs no policy."""
        return self.service.last_call is not None and not self.policies


class Health:
    """The gaps, failures and errors of a period, for one visit. Each is read when a page first asks for it."""

    def __init__(self, visit: Visit, period: ViewPeriod) -> None:
        self._visit, self._database = visit, visit.snapshot.database
        self._since = visit.server.store.clock.timeline.from_wall(period.since) if period.since else 0

    @cached_property
    def services(self) -> list[Covered]:
        own = (each for each in read_services(self._database) if self._visit.caller.has(each.service))
        policies = self._visit.policies
        return [
            Covered(
                each,
                [one for one in policies if one.covers(*each[:2])],
                each.last_call is not None and lacks_environment(policies, *each[:2]),
            )
            for each in own
        ]

    @cached_property
    def unjudged(self) -> int:
        return count_unjudged(self._database, self._visit.scope.services)

    @property
    def is_new(self) -> bool:
        return not self.services and not self.unjudged

    @property
    def endpoints(self) -> list[tuple[str, str]]:
        """Each protocol that the sidecar receives, with the URL to send to."""
        server, found = self._visit.server, []
        for name, protocol in _PROTOCOLS.items():
            if bound := server.addresses.get(name):
                if bound.is_wildcard:  # nobody can send to that, but the browser's host leads here
                    bound = bound._replace(host=self._visit.request.url.host or "localhost")
                found.append((protocol, server.config.url_of(bound)))
        return found

    @cached_property
    def failures(self) -> list[Failure]:
        """The files that do not load. One that has never loaded could be any team's."""
        scope, failures = self._visit.scope, self._visit.server.policy_files.loaded.failures
        return [each for each in failures if scope.is_whole or any(map(scope.sees, each.kept.values()))]

    @cached_property
    def problems(self) -> list[Problem]:
        """What went wrong, from receiving spans to delivering pages."""
        failed = Counter(
            each.delivery.target for each in undelivered(self._database, "failed", self._visit.scope.may_see)
        )
        unheard = (
            Problem(f"the target {target}", f"{counted(count, 'page')} did not reach it; see Triggers")
            for target, count in failed.items()
        )
        return [*unheard, *self._unjudged_input()]

    def _unjudged_input(self) -> list[Problem]:
        """Return what was refused, lost or could not be judged. The store does not know whose each of those was."""
        stored = read_problems(self._database, self._since)
        if self._visit.scope.is_whole:
            found = [Problem(each.place, f"{each.cause} ({counted(each.times, 'time')})") for each in stored]
            return [*found, *self._visit.snapshot.damage()]
        failed = [
            Problem(f"the rule {each.rule} of {policy.name}", f"it could not be run; {_ASK_FOR_ALL}")
            for policy in self._visit.policies
            for each in read_problems(self._database, self._since, policy.name)
            if each.rule
        ]
        has_more = any(not each.rule for each in stored) or self._visit.snapshot.damage()
        lost = Problem("the sidecar", f"it has refused or lost spans, which may be yours; {_ASK_FOR_ALL}")
        return [*dict.fromkeys(failed), *([lost] if has_more else [])]

    @cached_property
    def accounts(self) -> list[Account]:
        return list(map(self._account, self._visit.policies))

    def _account(self, policy: Policy) -> Account:
        """Return the watched account of the last hour, or that of the period's latest traces if it tells more.

        A rule that was blind all evening must not look sound because the night was quiet.
        """
        server = self._visit.server
        watched = server.app[ACCOUNTS].accounts.get(policy.name)
        watched = watched if watched and watched.policy is policy else Account(policy, NO_COUNTS)
        if len(watched.counts) and self.gaps_of(watched):
            return watched
        overdue = server.store.clock() - server.config.max_wait
        latest = accounts.latest(self._database, policy.name, _MOST_TRACES, self._since)
        if not (old := [each for each in latest if each.arrived <= overdue]):
            return watched
        earlier = Account(policy, unpacked(self._database, old, policy, None))
        return max(watched, earlier, key=lambda each: int(each.counts["count"].sum()))

    def suspects_of(self, account: Account) -> pl.DataFrame:
        if (services := self._visit.scope.services) is None:
            return account.suspects
        return replace(account, counts=account.counts.filter(pl.col("service").fill_null("").is_in(services))).suspects

    def blind_gaps_of(self, account: Account) -> Iterator[Gap]:
        """Yield why rules are blind. The counts behind that are of all the policy's services."""
        for rule, gaps in account.blind_rules.items():
            yield from gaps if self._visit.scope.owns(account.policy) else [Gap(f"{rule} is blind", _ASK_FOR_ALL)]

    def gaps_of(self, account: Account) -> list[Gap]:
        return [*suspect_gaps(self.suspects_of(account)), *self.blind_gaps_of(account)]

    @cached_property
    def doubts(self) -> list[str]:
        """Each reason why a lack of findings is no pass, in a few words."""
        uncovered = {each.service.service for each in self.services if each.is_gap}
        unplaced = {each.service.service for each in self.services if each.lacks_environment} - uncovered
        blind = sum(len(each.enforced_blind_rules) for each in self.accounts)
        reasons = {
            f"{counted(len(uncovered), 'agent')} that no policy covers": uncovered,
            f"{counted(len(unplaced), 'agent')} with no environment": unplaced,
            f"{counted(self.unjudged, 'trace')} still to be judged": self.unjudged,
            f"{counted(len(self.failures), 'policy file')} that failed to load": self.failures,
            counted(len(self.problems), "error"): self.problems,
            counted(blind, "blind rule"): blind,
            "suspected calls that were not understood": any(len(self.suspects_of(each)) for each in self.accounts),
        }
        return [reason for reason, applies in reasons.items() if applies]
