"""This module rules on one call, given the spans before it and its own span as if it had begun."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

import polars as pl

from tracepolicy.engine import Judgement, judge
from tracepolicy.engine.cross_episode import spans_episodes
from tracepolicy.engine.missing_history import MISSING_UNTIL
from tracepolicy.engine.rendering import Tense
from tracepolicy.events import Events, Needs, build_events
from tracepolicy.events.coverage import IS_JUDGED
from tracepolicy.events.kept import Kept
from tracepolicy.guard.coverage import uncovered
from tracepolicy.guard.own_events import own_event
from tracepolicy.guard.refusals import Finding, ruling_from
from tracepolicy.guard.rules import (
    Reach,
    counts_a_run,
    reach_of,
    reads_episode,
    reads_history,
    reads_own_result,
    rules_before,
)
from tracepolicy.guard.unreported import with_latest_ends
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.model.rulings import Ruling, unchecked
from tracepolicy.model.span_records import STILL_OPEN, SpanKey
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.evaluations import rests_on_evaluation
from tracepolicy.sql.frames import repeated, side_by_side

_MOST_TOOLS = 4096  # names may come from a model, so there is no end to them


@dataclass(frozen=True)
class CallPlan:
    """The rules to judge before a call of one tool, and what they need. With no rules, every call of it is allowed."""

    rules: tuple[Rule, ...]
    needs: Needs
    reads_history: bool
    reads_episode: bool
    reach: Reach | None
    keeps_to_episode: bool  # whether the episode that its spans name settles a call, whatever is in any other
    awaiting_result: frozenset[str]  # the ids of the rules that read the call's own result, or an evaluation


class Groups(Protocol):
    """The groups of the limits across episodes, for a caller that keeps them apart from the spans."""

    def judge(self, rules: Collection[Rule], events: Events, seq: int, *, as_blocked: bool) -> list[Judgement]:
        """Judge the call `seq` and the later events of its groups, as they would be if it ran or was blocked."""


class CallEvaluator:
    """The evaluator of one policy, which both the in-process guard and the sidecar use."""

    def __init__(self, policy: Policy, needs: Needs | None = None) -> None:
        """`needs` are what the caller reads of the events, beside what the rules on a call do."""
        self.policy, self._needs = policy, needs
        self.plan = lru_cache(_MOST_TOOLS)(self._plan)

    def _plan(self, tool: str) -> CallPlan:
        rules = rules_before(self.policy, tool)
        needs = Needs.of(self.policy.model_copy(update={"rules": rules}))
        return CallPlan(
            rules=rules,
            needs=needs | self._needs if self._needs else needs,
            reads_history=any(map(reads_history, rules)),
            reads_episode=any(map(reads_episode, rules)),
            reach=reach_of(self.policy, rules),
            keeps_to_episode=self.policy.episode is None and not any(map(spans_episodes, rules)),
            awaiting_result=frozenset(rule.id for rule in rules if reads_own_result(rule) or rests_on_evaluation(rule)),
        )

    def rule_on(
        self,
        rows: pl.DataFrame,
        tool: str,
        call: SpanKey,
        *,
        waiting: Collection[str] = (),
        unreported: Collection[SpanKey] = (),
        fail_open: bool = False,
        reports_outcomes: bool = True,
        doubt: Callable[[Events], Events] | None = None,
        groups: Groups | None = None,
        kept: Kept | None = None,
    ) -> Ruling:
        """Return whether the call may run. `rows` is a span table that holds its span, `call`.

        `waiting` has the ids of open spans under which no call was allowed. Each may be a call still to be ruled on.
        `unreported` has the open spans that may have ended by now. For a caller that never `reports_outcomes`, a run
        of retries or repeats that only they could prove stops nothing, or it could never run one command again.
        `doubt` gives the events the column `MISSING_UNTIL`, if the rows lack some history. With `groups`, the rows need
        hold no other episode.
        """
        events = build_events(
            rows, self.policy, self.plan(tool).needs, deciding=[call], unreported=unreported, kept=kept
        )
        if (seq := own_event(rows, _calls_of(events), call, events.folded)) is None:
            raise ValueError("its span is not read as a tool call")
        is_own_span = (rows["span_id"] == call[1]) & (rows["trace_id"] == call[0]) & (rows["record"] == "span")
        return self.rule_on_event(
            events,
            tool,
            seq,
            rows["start"].filter(is_own_span)[0],
            waiting=waiting,
            unreported=unreported,
            fail_open=fail_open,
            reports_outcomes=reports_outcomes,
            doubt=doubt,
            groups=groups,
        )

    def rule_on_event(
        self,
        events: Events,
        tool: str,
        seq: int,
        start: int,
        *,
        waiting: Collection[str] = (),
        unreported: Collection[SpanKey] = (),
        fail_open: bool = False,
        reports_outcomes: bool = True,
        doubt: Callable[[Events], Events] | None = None,
        groups: Groups | None = None,
        already_found: list[Finding] | None = None,
    ) -> Ruling:
        """Do as `rule_on`, for a caller that has the events. The call is `seq`, and its own span began at `start`.

        `already_found` has the findings on this call and on the later ones, if the caller has had them judged.
        """
        plan = self.plan(tool)
        rules = {rule.id: rule for rule in plan.rules}
        if (applies_to := self.policy.applies_to) and not events.table[IS_JUDGED][seq]:
            service, environment = events.table["service", "environment"].row(seq)
            return uncovered(tool, service, environment, [applies_to], fail_open=fail_open)
        known = with_latest_ends(events, seq, unreported)
        events = doubt(known) if doubt else known
        is_lenient = not reports_outcomes and _any_in_episode(events, seq, events.table["outcome"] == UNKNOWN)
        runs = {rule.id for rule in plan.rules if is_lenient and counts_a_run(rule)}
        across = [rule for rule in plan.rules if groups and spans_episodes(rule)]
        # Whether a limit selects a call is still for its episode to say, so a gap in that leaves the limit in doubt.
        has_gap = MISSING_UNTIL in events.table
        here = [rule for rule in plan.rules if rule not in across or (has_gap and reads_episode(rule))]
        plan = replace(plan, rules=tuple(here))
        judged = [self.judge(here, events, _with_later(events, seq, waiting))] if here and already_found is None else []
        findings = _in_the_way(plan, already_found or _findings(judged))
        found = [each for each in findings if each["seq"] == seq]
        doubts, found = _split_doubts(found, runs)
        indirect: list[Finding] = []
        if not found:
            indirect = self._caused(plan, events, seq, findings) or self._stopped_since(plan, events, seq, start)
        if groups and across:
            judged += (in_groups := groups.judge(across, known, seq, as_blocked=False))
            own, others = _own_and_later(_in_the_way(plan, _findings(in_groups)), known, seq, waiting)
            more_doubts, own = _split_doubts(own, runs)
            doubts += more_doubts
            doubted = {each["rule"] for each in own}
            found = [each for each in found if each["rule"] not in doubted] + own
            if others and not found:
                indirect += _not_in(groups.judge(across, known, seq, as_blocked=True), others)
        in_the_way = found or _split_doubts(indirect, runs)[1]
        ruling = ruling_from(in_the_way, rules, fail_open) if in_the_way else ruling_from(doubts, rules, fail_open=True)
        return _with_failures(ruling, judged, tool, fail_open=fail_open)

    def judge(self, rules: Sequence[Rule], events: Events, reported: pl.Series | None) -> Judgement:
        """Judge events by some of a plan's rules, and word the findings as what would happen."""
        return judge(self.policy, events, rules=rules, reported=reported, prepared=True, tense=Tense.CONDITIONAL)

    def _stopped_since(self, plan: CallPlan, events: Events, seq: int, now: int) -> list[Finding]:
        """Return the violations that the call has if it starts now, where a stop came after its recorded start.

        A framework's span dates a call from before the wait for a person, and a stop during that wait still holds.
        """
        table = events.table
        if not _any_in_episode(events, seq, (table["kind"] == "stop") & (table["end_ns"] > table["start_ns"][seq])):
            return []
        if seq in events.ancestors["call"]:  # it was held for a person under this very span, so it starts only now
            is_own = table["kind"].is_in(["stop", "resume"]) & (table["episode"] == table["episode"][seq])
            known = table["end_ns"].filter(is_own & (table["end_ns"] < STILL_OPEN))
            now = max([now, *known])
        redated = replace(events, table=table.with_columns(table["start_ns"].clone().scatter(seq, now)))
        found = self.judge(plan.rules, redated, table["seq"] == seq).findings
        return found.filter(verdict="violation").rows(named=True)

    def _caused(self, plan: CallPlan, events: Events, seq: int, of_others: list[Finding]) -> list[Finding]:
        """Return the findings on other calls that would not be there if this one were blocked."""
        if not of_others:
            return []
        without = replace(
            events, table=events.table.with_columns(events.table["outcome"].clone().scatter(seq, "blocked"))
        )
        return _not_in([self.judge(plan.rules, without, None)], of_others)


def _with_failures(ruling: Ruling, judged: Sequence[Judgement], tool: str, *, fail_open: bool) -> Ruling:
    """Return the ruling on a call that could not be checked if a rule failed to run, unless `ruling` is stricter."""
    failures = {rule: problem for each in judged for rule, problem in each.failures.items()}
    if not failures or ruling.decision == "deny" or (fail_open and not ruling.allowed):
        return ruling
    cause = "; ".join(map(str, failures.values()))
    return replace(unchecked(tool, cause, fail_open=fail_open), rules=tuple(failures))


def _calls_of(events: Events) -> pl.DataFrame:
    is_call = events.table["kind"] == "call"
    return side_by_side(events.table[name].filter(is_call) for name in ("seq", "row", "trace_id", "span_id"))


def _any_in_episode(events: Events, seq: int, marked: pl.Series) -> bool:
    return marked.any() and (marked & (events.table["episode"] == events.table["episode"][seq])).any()


def _with_later(events: Events, seq: int, waiting: Collection[str]) -> pl.Series:
    """Mark a call, and the later calls that were allowed.

    Parallel calls are not ruled on in the order in which they began. This one must not take what a later one has.
    """
    after = events.table["seq", "kind", "span_id"][seq + 1 :].rows()
    later = [at for at, kind, span_id in after if kind == "call" and span_id not in waiting]
    return repeated(False, len(events.table)).scatter([seq, *later], True)


def _findings(judged: Sequence[Judgement]) -> list[Finding]:
    return [finding for each in judged for finding in each.findings.rows(named=True)]


def _in_the_way(plan: CallPlan, findings: list[Finding]) -> list[Finding]:
    return [
        finding
        for finding in findings
        if finding["verdict"] == "violation"
        or (finding["verdict"] == "unverifiable" and finding["rule"] not in plan.awaiting_result)
    ]


def _split_doubts(findings: list[Finding], rules: Collection[str]) -> tuple[list[Finding], list[Finding]]:
    """Split the findings into the unverifiable ones of these rules, and the rest."""
    doubts = [each for each in findings if each["verdict"] == "unverifiable" and each["rule"] in rules]
    return doubts, [each for each in findings if each not in doubts]


def _own_and_later(
    findings: list[Finding], events: Events, seq: int, waiting: Collection[str]
) -> tuple[list[Finding], list[Finding]]:
    """Split the findings in a call's groups into its own, and those on other calls that were allowed."""
    call = events.table["kind", "trace_id", "span_id"].row(seq)
    own = [each for each in findings if (each["kind"], each["trace_id"], each["span_id"]) == call]
    return own, [each for each in findings if each["kind"] == "call" and each["span_id"] not in (call[2], *waiting)]


def _not_in(without_the_call: Sequence[Judgement], of_others: list[Finding]) -> list[Finding]:
    """Return those of the findings on other calls that this one brings about."""
    anyway = {found for each in without_the_call for found in each.findings["id", "verdict"].rows()}
    return [
        each | {"message": f"a call beside it was allowed first, and with this one {each['message']}"}
        for each in of_others
        if (each["id"], each["verdict"]) not in anyway
    ]
