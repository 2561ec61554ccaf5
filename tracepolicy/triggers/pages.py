"""This module opens a page, adds findings to it and resolves it. Each of those steps yields a decision."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tracepolicy.model.decisions import Decision, Finding, State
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
    """Split findings into as many as a decision carries.

    Each episode's first finding comes first, so that one long loop does not crowd the others off a page.
    """
    episodes = grouped(findings, lambda finding: finding.episode).values()
    ordered = [each[0] for each in episodes] + [finding for each in episodes for finding in each[1:]]
    return [tuple(ordered[at : at + _FINDINGS_A_DECISION]) for at in range(0, len(ordered), _FINDINGS_A_DECISION)]


class Pages:
    """One trigger's pages."""

    def __init__(self, trigger: Trigger, key: str, policy: str, rules: Mapping[str, Rule], state: TriggerState) -> None:
        """`key` is the trigger's name in `state`, and `policy` is the name of its policy."""
        self._trigger, self._key, self._policy, self._rules, self._state = trigger, key, policy, rules, state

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
        """Open a page, and return its `firing` decision, then updates with the findings that did not fit."""
        page = self._state.open_page(self._key, kind, grouping, needed, findings[0].id, now)
        episodes = self._state.add_members(page, findings, now)
        self._state.blame(page, blames)
        first, *rest = _pieces(findings)
        template = replace(self._template(findings, summary, now), page=page.id, episodes=episodes)
        firing = replace(template, id=self._state.next_decision_id(page), findings=first, blames=tuple(blames))
        if kind == "drift":
            firing, rest = replace(firing, findings=(), episodes=0, notes=tuple(each.message for each in first)), []
        self._state.keep_firing(page, firing)
        return [firing, *(self._update(page, template, piece) for piece in rest)]

    def join(self, page: Page, findings: Sequence[Finding], blames: Blames, now: int) -> list[Decision]:
        """Add findings to a page. `blames` are the releases to ask the targets about, for the first time or again."""
        episodes = self._state.add_members(page, findings, now)
        self._state.blame(page, blames)
        template = replace(
            self._state.firing(page), time_ns=now, episodes=episodes, targets=self._trigger.do, blames=()
        )
        first, *rest = _pieces(findings) or [()]
        return [
            self._update(page, replace(template, blames=tuple(blames)), first),
            *(self._update(page, template, piece) for piece in rest),
        ]

    def too_late(self, findings: Sequence[Finding], now: int) -> Iterator[Decision]:
        """Yield `late` decisions, which record findings that are older than `max_age` and open no page."""
        for piece in _pieces(findings):
            name = digest(self._key, "late", now, [finding.id for finding in piece])
            template = self._template(piece, wording.of_late(piece, self._trigger.max_age), now)
            episodes = len({finding.episode for finding in piece})
            yield replace(template, id=name, page=name, state="late", findings=piece, episodes=episodes)

    def _update(self, page: Page, template: Decision, findings: tuple[Finding, ...]) -> Decision:
        return replace(template, id=self._state.next_decision_id(page), state="updated", findings=findings)

    def _template(self, findings: Sequence[Finding], summary: str, now: int) -> Decision:
        # A rule's runbook says what to do about a breach, which neither a blocked call nor a doubtful one is.
        ruled = ((self._rules[each.rule], each.verdict) for each in findings if each.rule in self._rules)
        runbooks = (rule.runbook for rule, verdict in ruled if verdict == rule.report_as)
        return Decision(
            id="",
            page="",
            trigger=self._trigger.id,
            policy=self._policy,
            state="firing",
            time_ns=now,
            summary=summary,
            severity=wording.worst_severity(findings),
            targets=self._trigger.do,
            where=wording.in_common(findings),
            runbook=self._trigger.runbook or next(filter(None, runbooks), None),
        )


def withdraw(state: TriggerState, findings: Iterable[str], now: int, only: str | None = None) -> list[Decision]:
    """Take findings off their pages, and return the resolutions that follow. `only` names a single trigger.

    It takes no policy, so that the page of a trigger that has since been removed is resolved too.
    """
    touched, closed = [], []
    for finding in findings:
        for trigger in [only] if only else state.triggers_of(finding):
            touched += state.pages_with(trigger, finding)
            closed += state.closed_pages_with(trigger, finding)
            state.drop_hit(trigger, finding)
    for page in closed:
        _lift_blames(state, page)
    return list(reconsider(state, touched, now))


def reconsider(state: TriggerState, pages: Iterable[Page], now: int) -> Iterator[Decision]:
    """Resolve the pages, and lift the blames, that have too few episodes left."""
    for page in dict.fromkeys(pages):
        if state.has_episodes(page, page.needed):
            _lift_blames(state, page)
        else:
            state.close(page)
            yield next_decision(state, page, "resolved", now)


def _lift_blames(state: TriggerState, page: Page) -> None:
    blames = state.blames(page).items()
    state.lift_blames(page, [release for release, needed in blames if not state.has_episodes(page, needed, release)])


def next_decision(state: TriggerState, page: Page, new_state: State, now: int) -> Decision:
    """Return a decision that repeats a page's first in another state."""
    return replace(state.firing(page), id=state.next_decision_id(page), state=new_state, time_ns=now, blames=())
