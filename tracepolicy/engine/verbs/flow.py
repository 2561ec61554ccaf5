"""This module judges `forbid_flow`: nothing in a call may have come out of an earlier result of a certain kind."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tracepolicy.engine.context import NO_OUTCOMES, OUTCOMES, RuleContext, with_constants
from tracepolicy.engine.entries import calls_with_entries
from tracepolicy.engine.evidence import EvidenceLine
from tracepolicy.engine.verbs.destinations import allowlists_of, readable_arguments
from tracepolicy.engine.verbs.flow_texts import Holders, in_messages, in_results, results, said
from tracepolicy.engine.verbs.flow_words import WantedValues, words_of
from tracepolicy.engine.verbs.named_people import of_named_people
from tracepolicy.model.masks import MASKS
from tracepolicy.model.text import counted
from tracepolicy.model.tokens import CONTEXT_TOKEN
from tracepolicy.policy import phrases
from tracepolicy.policy.verbs import ForbidFlow
from tracepolicy.scan.destinations import destinations
from tracepolicy.scan.matchers import matcher
from tracepolicy.sql.rows import Rows
from tracepolicy.sql.search import in_episodes_of
from tracepolicy.sql.selectors import Selection, matches
from tracepolicy.sql.sorts import of_kinds

_SHORTEST_VALUE = 6
_PARTICULAR = re.compile(r"[\d@]")


class _FlowCall(NamedTuple):
    seq: int
    selected: bool | None
    episode_no: int
    start_ns: int
    has_messages: bool
    values: frozenset[str]  # those that are known
    has_unknown: bool


class _Flow(NamedTuple):
    """A value of a call that came, or may have come, from a source."""

    call: _FlowCall
    value: str | None  # None stands for those that are unknown
    source: int
    is_sure: bool


def forbid_flow(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.forbid_flow
    assert spec
    if not _sources(context, spec, context.reported_selection().rows):
        return NO_OUTCOMES
    calls = [call for call in _calls(context, spec) if call.values or call.has_unknown]
    flows = list(_from_sources(context, spec, calls)) if calls else []
    if flows and spec.unless_from_user:
        flows = list(_not_from_the_user(context, spec, flows))
    return _outcomes(context, spec, flows) if flows else NO_OUTCOMES


def grounds_of_forbid_flow(context: RuleContext) -> pl.DataFrame:
    """Return the values of each call that were looked for, and how many sources came before it."""
    spec = context.rule.declared.settings
    what, rows = "destination" if spec.into == "destinations" else "value", []
    for call in _calls(context, spec):
        sources, own = _sources(context, spec, _events(context, [call])).rows, sorted(call.values)
        earlier = int(np.count_nonzero(sources.numbers("end_ns") <= call.start_ns))
        rows.append((call.seq, f"`from` selects {counted(earlier, 'earlier event')}"))
        rows.append((call.seq, f"looked for: {phrases.joined(own, 'and')}" if own else f"it has no {what} to look for"))
    return pl.DataFrame(rows, schema={"seq": pl.Int64, "text": pl.String}, orient="row")


def _events(context: RuleContext, calls: Iterable[_FlowCall]) -> Rows:
    return context.space.events.only(np.array([call.seq for call in calls], np.intp))


def _sources(context: RuleContext, spec: ForbidFlow, calls: Rows) -> Selection:
    """Return the sources in the episodes of these calls."""
    events = context.space.events
    nearby = events.only(in_episodes_of(events, calls))
    return matches(context.space, spec.source, spec.source_kinds, nearby, ok_only=True, assumes_ok=True)


def _wanted(values: Iterable[tuple[_FlowCall, Iterable[str]]]) -> dict[int, WantedValues]:
    by_episode: defaultdict[int, set[str]] = defaultdict(set)
    for call, own in values:
        by_episode[call.episode_no].update(own)
    return {episode_no: WantedValues(own) for episode_no, own in by_episode.items()}


def _from_sources(context: RuleContext, spec: ForbidFlow, calls: list[_FlowCall]) -> Iterator[_Flow]:
    sources, wanted = _sources(context, spec, _events(context, calls)), _wanted((call, call.values) for call in calls)
    holders, any_source = in_results(context.space, sources, wanted, tokens_hide=spec.into == "args"), Holders()
    if any(call.has_unknown for call in calls):
        any_source.add_for_any_value(sources.rows)
    for call in calls:
        for value in (*call.values, *[None] * call.has_unknown):
            source, is_sure = (holders if value else any_source).before(call.episode_no, value, call.start_ns, call.seq)
            if value is None and source is not None:
                hidden, _ = holders.before(call.episode_no, None, call.start_ns, call.seq)
                source = source if hidden is None else min(source, hidden)
            if source is not None:
                yield _Flow(call, value, source, is_sure)


def _not_from_the_user(context: RuleContext, spec: ForbidFlow, flows: list[_Flow]) -> Iterator[_Flow]:
    """Drop the flows of values that the user gave, and make those unsure that they may have."""
    events, calls = context.space.events, _events(context, (flow.call for flow in flows))
    messages = events.only(of_kinds(context.space, ("message",)) & in_episodes_of(events, calls))
    wanted = _wanted((flow.call, filter(None, [flow.value])) for flow in flows)
    holders = in_messages(messages, wanted, tokens_hide=spec.into == "args", confirmed=spec.unless_confirmed)
    left = []
    for flow in flows:
        call = flow.call
        message, is_given = holders.before(call.episode_no, flow.value, call.start_ns, call.seq)
        if not is_given:
            left.append(flow._replace(is_sure=flow.is_sure and message is None and call.has_messages))
    excused = set()
    addresses = [(call.episode_no, value, call.start_ns) for call, value, _, _ in left if value and "@" in value]
    if spec.unless_named and addresses:
        excused = of_named_people(addresses, list(said(messages)), lambda: results(_sources(context, spec, calls)))
    return (flow for flow in left if (flow.call.episode_no, flow.value, flow.call.start_ns) not in excused)


def _outcomes(context: RuleContext, spec: ForbidFlow, flows: list[_Flow]) -> pl.DataFrame:
    by_call: defaultdict[_FlowCall, list[_Flow]] = defaultdict(list)
    for flow in flows:
        by_call[flow.call].append(flow)
    named, retrieval = (
        f" from the result of {phrases.with_article(phrases.selector(spec.source, kinds))}"
        for kinds in (spec.source.kinds, ("retrieval",))
    )
    is_retrieval = of_kinds(context.space, ("retrieval",))
    why = " was not given by the user" if spec.unless_from_user else " was in it"
    rows = []
    for call, own in by_call.items():
        sure = [flow for flow in own if flow.is_sure]
        source, values = min(flow.source for flow in sure or own), sorted(str(flow.value) for flow in sure)
        detail = f"with {', '.join(values)}{retrieval if is_retrieval[source] else named}" if sure else None
        evidence = [EvidenceLine(value + why)._asdict() for value in values] or None
        rows.append((call.seq, call.selected, bool(sure) or None, detail, evidence, source))
    names = ("seq", "selected", "broken", "detail", "evidence", "related_seq")
    found = pl.DataFrame(
        [pl.Series(name, own, OUTCOMES[name]) for name, own in zip(names, zip(*rows, strict=True), strict=True)]
    )
    return with_constants(found, reason="flow", related_role="source", on_absence=spec.unless_from_user)


def _calls(context: RuleContext, spec: ForbidFlow) -> list[_FlowCall]:
    """Return the calls that can have a value to look for."""
    calls, entries = calls_with_entries(context, "episode_no", "start_ns", "has_messages", "resource")
    programs, listed = context.policy.program_table, spec.unless_listed

    @cache
    def read(
        entry: str, args: str | None, state: str, text: str | None, resource: str | None
    ) -> tuple[frozenset[str], bool]:
        readable = readable_arguments(args, state, text)
        if spec.into == "args":
            leaves = list(_leaves(text if state == "unparsed" else readable))
            words = (word for leaf in leaves if leaf not in MASKS for word in words_of(leaf))
            is_hidden = args is None or any(leaf in MASKS for leaf in leaves) or matcher(CONTEXT_TOKEN)(args)
            return frozenset(w for w in words if len(w) >= _SHORTEST_VALUE and _PARTICULAR.search(w)), is_hidden
        lists = allowlists_of(listed, resource) if listed else {}
        found = [
            value
            for kind, value, parsed in destinations(readable, entries[entry].destinations, programs)
            if not (value and parsed and kind in lists and lists[kind].allows(value))
        ]
        return frozenset(value for value in found if value and words_of(value)), args is None or None in found

    fitting = {key for key, entry in entries.items() if spec.into == "args" or entry.destination_kinds}
    names = ("seq", "selected", "episode_no", "start_ns", "has_messages", "entry", "args", "args_state", "args_text")
    rows = calls[*names, "resource"].iter_rows()
    return [_FlowCall._make(row[:5] + read(*row[5:])) for row in rows if row[5] in fitting]


def _leaves(value: Any) -> Iterator[str]:
    """Yield every string and number in a value. Keys are left out, since they are the tool's words and not data."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending.extend(item.values() if isinstance(item, dict) else item)
        elif item is not None and not isinstance(item, bool):
            yield str(item)
