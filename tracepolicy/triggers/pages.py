"""Open a page, add findings to it and resolve it. Each step is a decision."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tracepolicy.model.decisions import Decision, Finding
from tracepolicy.policy import Rule
from tracepolicy.policy.triggers import Trigger
from tracepolicy.store.trigger_state import Blames, Kind, Page, TriggerState, digest
from tracepolicy.triggers import wording

_FINDINGS_A_DECISION = 20
T = TypeVar("T")
K = TypeVar("K")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _pieces(findings: Sequence[Finding]) -> list[tuple[Finding, ...]]:
    """Each episode's first finding comes first, so that one long loop does not crowd the others off a page."""
    episodes = grouped(findings, lambda finding: finding.episode).values()
    ordered = [each[0] for each in episodes] + [finding for each in episodes for finding in each[1:]]
    return [tuple(ordered[at : at + _FINDINGS_A_DECISION]) for at in range(0, len(ordered), _FINDINGS_A_DECISION)]


class Pages:
    """One trigger's pages."""

    def __init__(self, trigger: Trigger, rules: Mapping[str, Rule], memory: TriggerState) -> None:
        self._trigger, self._rules, self._memory = trigger, rules, memory

    def open(
        self,
        kind: Kind,
        grouping: str,
        findings: Sequence[Finding],
        summary: str,
        blames: Blames,
        now: int,
        needed: int = 1,
    ) -> list[Decision]:
        page = self._memory.open_page(self._trigger.id, kind, grouping, needed, findings[0].id, now)
        episodes = self._memory.add_members(page, findings, now)
        self._memory.blame(page, blames)
        first, *rest = _pieces(findings)
        heading = replace(self._heading(findings, summary, now), page=page.id, episodes=episodes)
        firing = replace(heading, id=self._memory.next_decision_id(page), findings=first, blames=tuple(blames))
        if kind == "drift":
            firing, rest = replace(firing, findings=(), episodes=0, notes=tuple(each.message for each in first)), []
        self._memory.keep_firing(page, firing)
        return [firing, *(self._update(page, heading, piece) for piece in rest)]

    def join(self, page: Page, findings: Sequence[Finding], blames: Blames, now: int) -> list[Decision]:
        """`blames` are the releases that targets are to be asked about, for the first time or again."""
        episodes = self._memory.add_members(page, findings, now)
        self._memory.blame(page, blames)
        heading = replace(
            self._memory.firing(page), time_ns=now, episodes=episodes, targets=self._trigger.do, blames=()
        )
        first, *rest = _pieces(findings) or [()]
        return [
            self._update(page, replace(heading, blames=tuple(blames)), first),
            *(self._update(page, heading, piece) for piece in rest),
        ]

    def too_late(self, findings: Sequence[Finding], now: int) -> Iterator[Decision]:
        for piece in _pieces(findings):
            name = digest(self._trigger.id, "late", now, [finding.id for finding in piece])
            heading = self._heading(piece, wording.of_late(piece, self._trigger.max_age), now)
            episodes = len({finding.episode for finding in piece})
            yield replace(heading, id=name, page=name, state="late", findings=piece, episodes=episodes)

    def _update(self, page: Page, heading: Decision, findings: tuple[Finding, ...]) -> Decision:
        return replace(heading, id=self._memory.next_decision_id(page), state="updated", findings=findings)

    def _heading(self, findings: Sequence[Finding], summary: str, now: int) -> Decision:
        runbooks = (self._rules[each.rule].runbook for each in findings if each.rule in self._rules)
        return Decision(
            id="",
            page="",
            trigger=self._trigger.id,
            state="firing",
            time_ns=now,
            summary=summary,
            severity=wording.worst_severity(findings),
            targets=self._trigger.do,
            where=wording.in_common(findings),
            runbook=self._trigger.runbook or next(filter(None, runbooks), None),
        )


def withdraw(memory: TriggerState, findings: Iterable[str], now: int, only: str | None = None) -> list[Decision]:
    """It takes no policy, so that the page of a trigger that has since been removed is resolved too."""
    touched = []
    for finding in findings:
        for trigger in [only] if only else memory.hit_by(finding):
            touched += memory.pages_with(trigger, finding)
            memory.drop_hit(trigger, finding)
    return list(reconsider(memory, touched, now))


def reconsider(memory: TriggerState, pages: Iterable[Page], now: int) -> Iterator[Decision]:
    """Resolve the pages, and lift the blames, that too few episodes are left to uphold."""
    for page in dict.fromkeys(pages):
        if memory.has_episodes(page, page.needed):
            blames = memory.blames(page).items()
            memory.acquit(
                page, [release for release, needed in blames if not memory.has_episodes(page, needed, release)]
            )
        else:
            memory.close(page)
            firing = memory.firing(page)
            yield replace(firing, id=memory.next_decision_id(page), state="resolved", time_ns=now, blames=())
