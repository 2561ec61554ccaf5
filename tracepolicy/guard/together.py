"""This module rules on calls of different episodes with one build of events and one run of the engine.

Each call gets the ruling that it would get alone. Wherever that is not certain, nothing is ruled on.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import polars as pl

from tracepolicy.events import Events, build_events
from tracepolicy.guard.evaluator import CallEvaluator, Groups
from tracepolicy.guard.own_events import own_event
from tracepolicy.guard.refusals import Finding
from tracepolicy.guard.unreported import with_latest_ends
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.model.rulings import Ruling
from tracepolicy.model.span_records import SpanKey
from tracepolicy.sql.frames import repeated, with_series


class NotApart(Exception):
    """Some calls may bear on each other, or one of them fails, so they have to be ruled on in smaller sets."""


@dataclass(frozen=True)
class CallToRuleOn:
    """A call that waits for its ruling. `CallEvaluator.rule_on` describes most of these fields."""

    tool: str
    call: SpanKey
    start: int
    traces: Collection[str]  # those of its own span, and of the other open spans that came with it
    waiting: Collection[str]
    fail_open: bool
    reports_outcomes: bool


def rule_on_each(
    evaluator: CallEvaluator,
    rows: pl.DataFrame,
    asked_calls: Sequence[CallToRuleOn],
    unreported: Collection[SpanKey],
    doubt: Callable[[Events], Events],
    groups: Groups,
) -> list[Ruling]:
    """Return the ruling on each call. `rows` hold the spans of all of them. Raises `NotApart` if they are several."""
    if len(asked_calls) > 1:
        return _rule_together(evaluator, rows, asked_calls, unreported, doubt)
    (only,) = asked_calls
    ruling = evaluator.rule_on(
        rows,
        only.tool,
        only.call,
        waiting=only.waiting,
        unreported=unreported,
        fail_open=only.fail_open,
        reports_outcomes=only.reports_outcomes,
        doubt=doubt,
        groups=groups,
    )
    return [ruling]


def _rule_together(
    evaluator: CallEvaluator,
    rows: pl.DataFrame,
    asked_calls: Sequence[CallToRuleOn],
    unreported: Collection[SpanKey],
    doubt: Callable[[Events], Events],
) -> list[Ruling]:
    plans = [evaluator.plan(each.tool) for each in asked_calls]
    if not all(each.keeps_to_episode for each in plans):
        raise NotApart
    needs, deciding = reduce(or_, (each.needs for each in plans)), [each.call for each in asked_calls]
    events = build_events(rows, evaluator.policy, needs, deciding=deciding, unreported=unreported)
    calls = events.table["seq", "row", "trace_id", "span_id", "episode"].filter(events.table["kind"] == "call")
    seqs = _own_events(rows, calls, events, deciding)
    episodes = events.table["episode"].gather(seqs).to_list()
    if doubt(events) is not events or not _are_apart(events, asked_calls, episodes):
        raise NotApart
    asked = {episode: (seq, each.waiting) for episode, seq, each in zip(episodes, seqs, asked_calls, strict=True)}
    later = [
        seq
        for seq, span_id, episode in calls["seq", "span_id", "episode"].rows()
        if episode in asked and seq > asked[episode][0] and span_id not in asked[episode][1]
    ]
    rules = {rule.id: rule for plan in plans for rule in plan.rules}
    in_order = [rules[rule.id] for rule in evaluator.policy.rules if rule.id in rules]
    reported = repeated(False, len(events.table)).scatter([*seqs, *later], True)
    judged = evaluator.judge(in_order, _with_latest_ends(events, seqs, unreported), reported)
    if judged.failures:
        raise NotApart
    found = defaultdict[str, list[Finding]](list)
    for finding in judged.findings.rows(named=True):
        found[finding["episode"]].append(finding)
    return [
        evaluator.rule_on_event(
            events,
            each.tool,
            seq,
            each.start,
            waiting=each.waiting,
            unreported=unreported,
            fail_open=each.fail_open,
            reports_outcomes=each.reports_outcomes,
            already_found=[one for one in found[episode] if any(rule.id == one["rule"] for rule in plan.rules)],
        )
        for each, plan, seq, episode in zip(asked_calls, plans, seqs, episodes, strict=True)
    ]


def _own_events(rows: pl.DataFrame, calls: pl.DataFrame, events: Events, spans: Sequence[SpanKey]) -> list[int]:
    named = calls.filter(calls["span_id"].is_in([span_id for _, span_id in spans]))
    unfolded = {(trace_id, span_id): seq for trace_id, span_id, seq in named["trace_id", "span_id", "seq"].rows()}
    seqs = [unfolded[each] if each in unfolded else own_event(rows, calls, each, events.folded) for each in spans]
    if None in seqs:
        raise NotApart
    return [each for each in seqs if each is not None]


def _are_apart(events: Events, asked_calls: Sequence[CallToRuleOn], episodes: Sequence[str]) -> bool:
    """Tell whether no episode has spans of the traces that two of the calls brought."""
    episodes_of = defaultdict[str, set[str]](set)
    for trace_id, episode in {*events.records["trace_id", "episode"].rows()}:
        episodes_of[trace_id].add(episode)
    touched = [
        {own}.union(*(episodes_of[trace_id] for trace_id in each.traces))
        for each, own in zip(asked_calls, episodes, strict=True)
    ]
    return sum(map(len, touched)) == len(set[str]().union(*touched))


def _with_latest_ends(events: Events, seqs: Sequence[int], unreported: Collection[SpanKey]) -> Events:
    """Return the events with each episode as the decision on its own call must see it."""
    table, episodes = events.table, events.table["episode"]
    with_unknown = set(episodes.filter(table["outcome"].eq_missing(UNKNOWN)))
    for seq in (each for each in seqs if episodes[each] in with_unknown):
        seen, is_own = with_latest_ends(events, seq, unreported).table, episodes == episodes[seq]
        table = with_series(table, *(seen[name].zip_with(is_own, table[name]) for name in ("end_ns", "outcome")))
    return replace(events, table=table)
