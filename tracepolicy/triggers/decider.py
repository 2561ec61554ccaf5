"""Findings to decisions. The clock is an argument and nothing is sent, so a replay decides as the sidecar does."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TypeVar

import msgspec

from tracepolicy.model.decisions import Decision, Drift, Finding, Release
from tracepolicy.model.durations import format_duration
from tracepolicy.model.globs import matches
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.triggers import Threshold, Trigger
from tracepolicy.triggers import wording
from tracepolicy.triggers.memory import Hit, Kind, Memory, Page, digest, encode
from tracepolicy.triggers.thresholds import EpisodeCount, crossing

FINDINGS_A_DECISION = 20
T = TypeVar("T")
K = TypeVar("K")


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _pieces(findings: Sequence[Finding]) -> list[tuple[Finding, ...]]:
    """Each episode's first finding comes first, so that one long loop does not crowd the others off a page."""
    episodes = _grouped(findings, lambda finding: finding.episode).values()
    ordered = [each[0] for each in episodes] + [finding for each in episodes for finding in each[1:]]
    return [tuple(ordered[at : at + FINDINGS_A_DECISION]) for at in range(0, len(ordered), FINDINGS_A_DECISION)]


class Decider:
    """One trigger's decisions."""

    def __init__(self, trigger: Trigger, policy: Policy, memory: Memory, count: EpisodeCount) -> None:
        self.trigger, self._memory, self._count = trigger, memory, count
        selected = set() if trigger.when.drift else set(trigger.when.rule_ids(policy.rules))
        self.rules = {rule.id: rule for rule in policy.rules if rule.id in selected}

    def selects(self, finding: Finding) -> bool:
        when = self.trigger.when
        in_scope = when.scope is None or finding.scope in when.scope
        return finding.rule in self.rules and finding.verdict in when.verdict and in_scope

    def settle(self, findings: Sequence[Finding], now: int) -> list[Decision]:
        """Take findings that are new or have changed. One that it has seen before decides nothing again."""
        fresh, late, touched = [], [], []
        for finding in sorted(findings, key=lambda finding: (finding.time_ns, finding.id)):
            before = self._memory.hit(self.trigger.id, finding.id)
            if before:
                touched += self._memory.pages_with(self.trigger.id, finding.id)
            if not self.selects(finding):
                if before:
                    self._memory.drop_hit(self.trigger.id, finding.id)
                continue
            is_late = self.known_at(finding) < now - self.trigger.max_age
            if before or not is_late:
                # A clock that runs ahead must not keep a finding inside the window for longer.
                time_ns = min(self.known_at(finding), now)
                self._memory.keep_hit(self.trigger.id, self._grouping(finding), finding, time_ns)
            if not before and is_late:
                late.append(finding)
            elif not before or (finding.is_certain and not before.is_certain and not is_late):
                fresh.append(finding)
        threshold = self.trigger.threshold
        return [
            *reconsider(self._memory, touched, now),
            *(self._count_toward(threshold, fresh, now) if threshold else self._page_incidents(fresh, now)),
            *self._too_late(late, now),
        ]

    def review(self, now: int) -> list[Decision]:
        """A share can be crossed with no new finding, when its sample grows large enough."""
        threshold = self.trigger.threshold
        if not threshold or not threshold.share:
            return []
        return [
            decision
            for grouping in self._memory.groupings(self.trigger.id, now - threshold.within)
            for decision in self._weigh(threshold, grouping, [], now)
        ]

    def drifted(self, drifts: Iterable[Drift], now: int) -> list[Decision]:
        """Take all the drift that holds now. What appears together on one release is one page."""
        kinds = self.trigger.when.drift
        if not kinds:
            return []
        holding = {digest(drift.key): drift for drift in drifts if any(matches(kind, drift.kind) for kind in kinds)}
        known = self._memory.hit_ids(self.trigger.id)
        decisions = withdraw(self._memory, sorted(known - holding.keys()), now, only=self.trigger.id)
        fresh = [_as_member(name, drift, now) for name, drift in holding.items() if name not in known]
        for release, members in _grouped(fresh, lambda member: member.release).items():
            for member in members:
                self._memory.keep_hit(self.trigger.id, "", member, now)
            more = f", and {len(members) - 1} more" if len(members) > 1 else ""
            summary = f"drift on {release}: {members[0].message}{more}"
            decisions += self._open("drift", "", members, summary, [release], now)
        return decisions

    def known_at(self, finding: Finding) -> int:
        """That nothing followed a call can be known only at its deadline."""
        awaited = self.rules[finding.rule].require_after
        return finding.time_ns + (awaited.within if awaited and finding.verdict != "unverifiable" else 0)

    def _grouping(self, finding: Finding) -> str:
        if not self.trigger.threshold:
            return encode((finding.rule, finding.release))
        holders = (finding.release, finding)
        keys = self.trigger.threshold.keys
        return encode({key: next(getattr(each, key) for each in holders if hasattr(each, key)) for key in keys})

    def _page_incidents(self, fresh: Sequence[Finding], now: int) -> Iterator[Decision]:
        trigger, storm = self.trigger, self.trigger.storm
        joining: dict[Page, list[Finding]] = {}
        for (rule, episode), findings in _grouped(fresh, lambda finding: (finding.rule, finding.episode)).items():
            first, grouping = findings[0], self._grouping(findings[0])
            page = self._memory.page_of_incident(trigger.id, rule, episode) or self._storm_in_force(grouping, now)
            if page:
                joining.setdefault(page, []).extend(findings)
            elif storm is None or not self._memory.is_stormy(trigger.id, grouping, now - storm.within, storm.pages):
                yield from self._open(
                    "incident", grouping, findings, wording.of_incident(first), _certain(findings), now
                )
            else:
                yield from self._open(
                    "storm", grouping, findings, wording.of_storm(storm, first), _certain(findings), now
                )
        for page, findings in joining.items():
            yield from self._join(page, findings, _certain(findings), now)

    def _storm_in_force(self, grouping: str, now: int) -> Page | None:
        """A storm is over once nothing has joined it for its `within`. Then incidents page one by one again."""
        if self.trigger.storm is None:
            return None
        quiet_since = now - self.trigger.storm.within
        return self._memory.latest_page(
            self.trigger.id, "storm", grouping, now - self.trigger.repeat_after, quiet_since
        )

    def _count_toward(self, threshold: Threshold, fresh: Sequence[Finding], now: int) -> Iterator[Decision]:
        for grouping, findings in _grouped(fresh, self._grouping).items():
            yield from self._weigh(threshold, grouping, findings, now)

    def _weigh(self, threshold: Threshold, grouping: str, fresh: Sequence[Finding], now: int) -> Iterator[Decision]:
        page = self._memory.latest_page(self.trigger.id, "threshold", grouping, now - self.trigger.repeat_after)
        blamed = self._memory.blames(page) if page else []
        repeated = [release for release in _certain(fresh) if release in blamed]
        if page and fresh and repeated == _certain(fresh):  # the common case in a long incident, and a cheap one
            yield from self._join(page, fresh, repeated, now)
            return
        times = [min(self.known_at(finding), now) for finding in fresh] or [now]
        until = now if threshold.share else max(times) + threshold.within
        hits = self._memory.hits(self.trigger.id, grouping, min(times) - threshold.within, until)
        group = msgspec.json.decode(grouping)
        if page:
            added = [each for each in self._to_blame(threshold, hits, group, now) if each not in blamed]
            if fresh or added:
                yield from self._join(page, fresh, repeated + added, now)
        elif crossed := crossing(threshold, hits, group, self._count, now):
            if not fresh and all(self._memory.pages_with(self.trigger.id, hit.finding) for hit in crossed.hits):
                return  # nothing has happened since the last page
            findings = [found for hit in crossed.hits if (found := self._memory.hit(self.trigger.id, hit.finding))]
            summary = wording.of_threshold(threshold, crossed, findings)
            blames = self._to_blame(threshold, crossed.hits, group, now)
            yield from self._open("threshold", grouping, findings, summary, blames, now, crossed.needed)

    def _to_blame(
        self, threshold: Threshold, hits: Sequence[Hit], group: Mapping[str, str | None], now: int
    ) -> list[Release]:
        """Two bad episodes of the old version and one of the new are a page, but no reason to roll back."""
        blames = []
        for encoded, own in _grouped((hit for hit in hits if hit.is_certain), lambda hit: hit.release).items():
            release = msgspec.json.decode(encoded, type=Release)
            if crossing(threshold, own, {**group, **asdict(release)}, self._count, now):
                blames.append(release)
        return blames

    def _open(
        self,
        kind: Kind,
        grouping: str,
        findings: Sequence[Finding],
        summary: str,
        blames: Sequence[Release],
        now: int,
        needed: int = 1,
    ) -> list[Decision]:
        page = self._memory.open_page(self.trigger.id, kind, grouping, needed, findings[0].id, now)
        episodes = self._memory.add_members(page, findings, now)
        self._memory.blame(page, blames)
        first, *rest = _pieces(findings)
        firing = replace(
            self._about(findings, summary, now),
            id=self._memory.next_decision_id(page),
            page=page.id,
            findings=first,
            episodes=episodes,
            blames=tuple(blames),
        )
        if kind == "drift":
            return [self._keep(page, replace(firing, findings=(), episodes=0, notes=tuple(f.message for f in first)))]
        self._keep(page, firing)
        return [firing, *(self._update(page, replace(firing, blames=()), piece) for piece in rest)]

    def _keep(self, page: Page, firing: Decision) -> Decision:
        self._memory.keep_firing(page, firing)
        return firing

    def _join(self, page: Page, findings: Sequence[Finding], blames: Sequence[Release], now: int) -> list[Decision]:
        episodes = self._memory.add_members(page, findings, now)
        self._memory.blame(page, blames)
        heading = replace(self._memory.firing(page), time_ns=now, episodes=episodes, targets=self.trigger.do)
        first, *rest = _pieces(findings) or [()]
        return [
            self._update(page, replace(heading, blames=tuple(blames)), first),
            *(self._update(page, replace(heading, blames=()), piece) for piece in rest),
        ]

    def _update(self, page: Page, heading: Decision, findings: tuple[Finding, ...]) -> Decision:
        return replace(heading, id=self._memory.next_decision_id(page), state="updated", findings=findings)

    def _too_late(self, findings: Sequence[Finding], now: int) -> Iterator[Decision]:
        for piece in _pieces(findings):
            name = digest(self.trigger.id, "late", now, [finding.id for finding in piece])
            summary = f"{counted(len(piece), 'finding')} older than {format_duration(self.trigger.max_age)}"
            episodes = len({finding.episode for finding in piece})
            about = self._about(piece, summary, now)
            yield replace(about, id=name, page=name, state="late", findings=piece, episodes=episodes)

    def _about(self, findings: Sequence[Finding], summary: str, now: int) -> Decision:
        runbooks = (self.rules[each.rule].runbook for each in findings if each.rule in self.rules)
        return Decision(
            id="",
            page="",
            trigger=self.trigger.id,
            state="firing",
            time_ns=now,
            summary=summary,
            severity=wording.worst_severity(findings),
            targets=self.trigger.do,
            where=wording.in_common(findings),
            runbook=self.trigger.runbook or next(filter(None, runbooks), None),
        )


def withdraw(memory: Memory, findings: Iterable[str], now: int, only: str | None = None) -> list[Decision]:
    """It takes no policy, so that the page of a trigger that has since been removed is resolved too."""
    touched = []
    for finding in findings:
        for trigger in [only] if only else memory.hit_by(finding):
            touched += memory.pages_with(trigger, finding)
            memory.drop_hit(trigger, finding)
    return list(reconsider(memory, touched, now))


def reconsider(memory: Memory, pages: Iterable[Page], now: int) -> Iterator[Decision]:
    for page in dict.fromkeys(pages):
        if memory.is_upheld(page):
            memory.acquit(page, [release for release in memory.blames(page) if not memory.is_upheld(page, release)])
        else:
            memory.close(page)
            yield replace(
                memory.firing(page), id=memory.next_decision_id(page), state="resolved", time_ns=now, blames=()
            )


def _certain(findings: Iterable[Finding]) -> list[Release]:
    return list(dict.fromkeys(finding.release for finding in findings if finding.is_certain))


def _as_member(name: str, drift: Drift, now: int) -> Finding:
    """A page holds drift as it holds findings, each in an episode of its own."""
    release = Release(drift.service, drift.service_version, drift.environment)
    return Finding(name, "", "violation", "medium", drift.message, name, None, None, now, release=release)
