"""This module decides what one trigger does about new findings and drift.

The clock is an argument and nothing is sent, so a replay decides as the sidecar does.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace

import msgspec

from tracepolicy.model.decisions import Decision, Drift, Finding, Release
from tracepolicy.policy import Policy
from tracepolicy.policy.triggers import Threshold, Trigger
from tracepolicy.store.trigger_state import Blames, Page, TriggerHit, TriggerState, digest, encode
from tracepolicy.support.globs import matches
from tracepolicy.triggers import wording
from tracepolicy.triggers.pages import Pages, grouped, reconsider, withdraw
from tracepolicy.triggers.thresholds import EpisodeCount, crossing


class TriggerEvaluator:
    """The evaluator of one trigger, which keeps what it has seen and decided in `state`.

    There it goes by `key`, which is its id behind a `prefix` that tells it from other policies' triggers.
    """

    def __init__(
        self, trigger: Trigger, policy: Policy, state: TriggerState, count: EpisodeCount, prefix: str = ""
    ) -> None:
        self.trigger, self.key, self._state, self._count = trigger, prefix + trigger.id, state, count
        self._policy, self._origins = policy, trigger.when.origins
        selected = set() if trigger.when.drift else set(trigger.when.rule_ids(policy.rules))
        self.rules = {rule.id: rule for rule in policy.rules if rule.id in selected}
        self._follow_ups = {name: rule.declared.looks_ahead for name, rule in self.rules.items()}
        self._pages = Pages(trigger, self.key, policy.name, self.rules, state)

    def selects(self, finding: Finding) -> bool:
        when = self.trigger.when
        in_scope = when.scope is None or finding.scope in when.scope
        return (
            finding.rule in self.rules
            and finding.verdict in when.verdict
            and in_scope
            and self._is_for(finding.release)
        )

    def _is_for(self, release: Release | Drift) -> bool:
        return not self._origins or self._origins.covers(release.service, release.environment)

    def settle(self, findings: Sequence[Finding], now: int, doubted: int = 0) -> list[Decision]:
        """Decide on findings that are new or have changed. One that it has seen before pages nobody again.

        `doubted` is how far `now` may be ahead of the true time. That makes no finding late.
        """
        fresh, late, touched = [], [], []
        for finding in sorted(findings, key=lambda finding: (finding.time_ns, finding.id)):
            before = self._state.hit(self.key, finding.id)
            if before and _counted_by(before) != _counted_by(finding):
                touched += self._state.pages_with(self.key, finding.id)
            if not self.selects(finding):
                # If only the policy has changed, the finding stays on its page.
                if before and (before.verdict, before.scope) != (finding.verdict, finding.scope):
                    self._state.drop_hit(self.key, finding.id)
                continue
            is_late = self.known_at(finding) < now - doubted - self.trigger.max_age
            if before or not is_late:
                # A clock that runs ahead must not keep a finding inside the window for longer.
                time_ns = min(self.known_at(finding), now)
                self._state.keep_hit(self.key, self._grouping(finding), finding, time_ns)
            if not before and is_late:
                late.append(finding)
            elif not before or (finding.is_certain and not before.is_certain and not is_late):
                fresh.append(finding)
        threshold = self.trigger.threshold
        return [
            *reconsider(self._state, touched, now),
            *(self._count_toward(threshold, fresh, now) if threshold else self._page_incidents(fresh, now)),
            *self._pages.too_late(late, now),
        ]

    def review(self, now: int) -> list[Decision]:
        """Check a threshold on a share again, since its sample can grow large enough with no new finding."""
        threshold = self.trigger.threshold
        if not threshold or not threshold.share:
            return []
        return [
            decision
            for grouping in self._state.groupings(self.key, now - threshold.within)
            for decision in self._check_threshold(threshold, grouping, [], now)
        ]

    def drifted(
        self, drifts: Iterable[Drift], now: int, is_silenced: Callable[[Finding], object] = lambda _: False
    ) -> list[Decision]:
        """Decide on all the drift that holds now. What appears together on one release is one page.

        Drift that `is_silenced` pages once it no longer is, if it still holds.
        """
        kinds = self.trigger.when.drift
        if not kinds:
            return []
        own = (each for each in drifts if self._is_for(each) and self._policy.covers(each.service, each.environment))
        current = {digest(drift.key): drift for drift in own if any(matches(kind, drift.kind) for kind in kinds)}
        known = self._state.hit_ids(self.key)
        decisions = withdraw(self._state, sorted(known - current.keys()), now, only=self.key)
        fresh = [_as_member(name, drift, now) for name, drift in current.items() if name not in known]
        fresh = [each for each in fresh if not is_silenced(replace(each, policy=self._policy.name))]
        for release, members in grouped(fresh, lambda member: member.release).items():
            for member in members:
                self._state.keep_hit(self.key, "", member, now)
            more = f", and {len(members) - 1} more" if len(members) > 1 else ""
            summary = f"drift on {release}: {members[0].message}{more}"
            decisions += self._pages.open("drift", "", members, summary, {release: 1}, now)
        return decisions

    def known_at(self, finding: Finding) -> int:
        """Return when a finding could first be known. That nothing followed a call is known only at its deadline."""
        wait = self._follow_ups[finding.rule]
        return finding.time_ns + (wait if wait and finding.verdict != "unverifiable" else 0)

    def _grouping(self, finding: Finding) -> str:
        if not self.trigger.threshold:
            return encode((finding.rule, finding.release))
        holders = (finding.release, finding)
        keys = self.trigger.threshold.keys
        return encode({key: next(getattr(each, key) for each in holders if hasattr(each, key)) for key in keys})

    def _page_incidents(self, fresh: Sequence[Finding], now: int) -> Iterator[Decision]:
        storm = self.trigger.storm
        joining: dict[Page, list[Finding]] = {}
        for (rule, episode), findings in grouped(fresh, lambda finding: (finding.rule, finding.episode)).items():
            first, grouping, blames = findings[0], self._grouping(findings[0]), _certain(findings)
            if page := self._state.page_of_incident(self.key, rule, episode) or self._storm_in_force(grouping, now):
                joining.setdefault(page, []).extend(findings)
            elif storm and self._state.is_stormy(self.key, grouping, now - storm.within, storm.pages):
                yield from self._pages.open("storm", grouping, findings, wording.of_storm(storm, first), blames, now)
            else:
                yield from self._pages.open("incident", grouping, findings, wording.of_incident(first), blames, now)
        for page, findings in joining.items():
            yield from self._pages.join(page, findings, _certain(findings), now)

    def _storm_in_force(self, grouping: str, now: int) -> Page | None:
        """Return the storm's page, unless nothing has joined it for its `within`.

        Then incidents page one by one again.
        """
        if self.trigger.storm is None:
            return None
        quiet_since = now - self.trigger.storm.within
        return self._state.latest_page(self.key, "storm", grouping, now - self.trigger.repeat_after, quiet_since)

    def _count_toward(self, threshold: Threshold, fresh: Sequence[Finding], now: int) -> Iterator[Decision]:
        for grouping, findings in grouped(fresh, self._grouping).items():
            yield from self._check_threshold(threshold, grouping, findings, now)

    def _check_threshold(
        self, threshold: Threshold, grouping: str, fresh: Sequence[Finding], now: int
    ) -> Iterator[Decision]:
        page = self._state.latest_page(self.key, "threshold", grouping, now - self.trigger.repeat_after)
        blamed = self._state.blames(page) if page else {}
        repeated = {release: blamed[release] for release in _certain(fresh) if release in blamed}
        if page and fresh and _certain(fresh).keys() <= blamed.keys():  # the usual case in a long incident, and cheap
            yield from self._pages.join(page, fresh, repeated, now)
            return
        times = [min(self.known_at(finding), now) for finding in fresh] or [now]
        until = now if threshold.share else max(times) + threshold.within
        hits = self._state.hits(self.key, grouping, min(times) - threshold.within, until, threshold.within)
        group = msgspec.json.decode(grouping)
        if page:
            added = {each: n for each, n in self._to_blame(threshold, hits, group, now).items() if each not in blamed}
            if fresh or added:
                yield from self._pages.join(page, fresh, repeated | added, now)
        elif crossed := crossing(threshold, hits, group, self._count, now):
            if not fresh and all(self._state.has_paged(self.key, hit.finding) for hit in crossed.hits):
                return  # nothing has happened since the last page
            findings = [found for hit in crossed.hits if (found := self._state.hit(self.key, hit.finding))]
            summary = wording.of_threshold(threshold, crossed, findings)
            blames = self._to_blame(threshold, crossed.hits, group, now)
            yield from self._pages.open("threshold", grouping, findings, summary, blames, now, crossed.needed)

    def _to_blame(
        self, threshold: Threshold, hits: Sequence[TriggerHit], group: Mapping[str, str | None], now: int
    ) -> Blames:
        """Return the releases whose own hits cross the threshold.

        Two bad episodes of the old version and one of the new are a page, but no reason to roll back.
        """
        blames = {}
        for encoded, own in grouped((hit for hit in hits if hit.is_certain), lambda hit: hit.release).items():
            release = msgspec.json.decode(encoded, type=Release)
            if crossed := crossing(threshold, own, {**group, **asdict(release)}, self._count, now):
                blames[release] = crossed.needed
        return blames


def _counted_by(finding: Finding) -> tuple[object, ...]:
    """Return all of a finding that bears on whether its pages stay open, and on what they blame."""
    return finding.verdict, finding.scope, finding.episode, finding.release, finding.is_certain


def _certain(findings: Iterable[Finding]) -> Blames:
    """Return the releases that have a certain finding, each of which one episode is enough to blame."""
    return {finding.release: 1 for finding in findings if finding.is_certain}


def _as_member(name: str, drift: Drift, now: int) -> Finding:
    """Return drift as a finding in an episode of its own, so that a page can hold it as it holds findings."""
    release = Release(drift.service, drift.service_version, drift.environment)
    return Finding(name, "", "violation", "medium", drift.message, name, None, None, now, release=release)
