"""This module writes the output of `tracepolicy explain`: one finding, its rule, and its episode's timeline."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.authoring.explaining import Explanation
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.text import counted, cut_short
from tracepolicy.policy import Policy, Rule, english
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.walk import parts
from tracepolicy.redaction.display import RedactedEvents
from tracepolicy.reports.terminal import Lines, Part, line, verdict_label
from tracepolicy.reports.timeline import timeline
from tracepolicy.scan.destinations import values_at

_MOST_EVENTS = 40
_NEARBY = 5
_LONGEST_VALUE = 300


def explanation_lines(explained: Explanation, *, everything: bool = False) -> Lines:
    finding, rule, events = explained.finding, explained.rule, explained.events
    marks: dict[int, Part] = dict.fromkeys(explained.deciding, ("strong", "*"))
    if finding and rule:
        marks[finding["seq"]] = (finding["verdict"], ">")
        yield from _finding(finding, rule, events.filter(seq=finding["seq"]).row(0, named=True))
        yield ""
        yield from rule_lines(rule, explained.policy, with_runbook=finding["verdict"] == rule.report_as)
        yield ""
    own = finding["seq"] if finding else None
    shown = events if everything else RedactedEvents(_abridged(events, explained.deciding, own))
    yield from timeline(shown, marks)
    legend = ["> the finding's event"] * bool(finding) + ["* decided it"] * bool(explained.deciding)
    if len(shown) < len(events):
        legend.append(f"{counted(len(events) - len(shown), 'event')} not shown; --all shows them")
    yield line(("faint", "    ".join(legend if finding else ["This episode has no finding.", *legend])))
    others = explained.findings.filter(pl.col("id") != (finding["id"] if finding else ""))
    for (name, verdict), theirs in others.group_by("rule", "verdict", maintain_order=True):
        more = f" and {len(theirs) - 1:,} more" if len(theirs) > 1 else ""
        yield line("Also in this episode: ", verdict_label(verdict), f" {name}, finding {theirs['id'][0]}{more}")


def _finding(finding: dict[str, Any], rule: Rule, event: dict[str, Any]) -> Lines:
    shadow = ", shadow" if finding["shadow"] else ""
    yield line(verdict_label(finding["verdict"]), "  ", ("strong", rule.id), f" ({rule.severity}{shadow})")
    yield line(finding["message"], indent=2)
    yield from (line(item["text"], indent=4) for item in finding["evidence"] if item["text"] not in finding["message"])
    yield from (line(value, indent=4) for value in _tested_values(rule, event))
    if finding["incomplete"]:
        yield line("Spans of this episode may be missing.", indent=2)
    ids = f"finding {finding['id']}  reason {finding['reason']}  trace {finding['trace_id']}  span {finding['span_id']}"
    yield line(("faint", ids), indent=2)


def _tested_values(rule: Rule, event: dict[str, Any]) -> Iterator[str]:
    """Yield the event's values of the fields that the rule names, since the timeline cuts arguments short."""
    for root, *path in sorted({path for expression in parts(rule, Expression) for path in expression.fields}):
        if root in ("args", "result", "evaluations") and event[root] is not None:
            held = decode_json(event[root])
            if root == "evaluations":  # whose names may hold dots
                found = [value] if (value := held.get(path[0], {}).get(path[1])) is not None else []
            else:
                found = list(values_at(held, ".".join(path)))
            values = ", ".join(map(canonical, found))
            if values:
                yield f"{'.'.join([root, *path])} = {cut_short(values, _LONGEST_VALUE)}"


def rule_lines(rule: Rule, policy: Policy, *, with_runbook: bool = True) -> Lines:
    """Yield the rule's place, its description, and what it demands."""
    yield line(("strong", "The rule"), ("faint", f"  {policy.source.rule_places.get(rule.id, '')}"))
    if rule.description:
        yield line(" ".join(rule.description.split()), indent=2)
    yield line(english.read_back(rule), indent=2)
    if (grouping := rule.declared.grouping) and grouping.per != "trace":
        yield line(f"Other episodes with the same {grouping.per} count too, and are not shown.", indent=2)
    if rule.runbook and with_runbook:
        yield line("Runbook: ", " ".join(rule.runbook.split()), indent=2)


def _abridged(events: pl.DataFrame, deciding: list[int], own: int | None) -> pl.DataFrame:
    """Drop the model calls that decided nothing.

    Of a long episode, keep only the start, the events near the finding, and the latest that decided it.
    """
    is_marked = pl.col("seq").is_in([*deciding, own])
    events = events.filter(is_marked | (pl.col("kind") != "model") | (pl.col("seq") == pl.col("seq").min()))
    if len(events) <= _MOST_EVENTS:
        return events
    at = pl.int_range(pl.len())
    is_near = (at - (events["seq"].index_of(own) or 0)).abs() <= _NEARBY
    return events.filter((at < _NEARBY) | is_near | pl.col("seq").is_in(deciding[-_MOST_EVENTS // 2 :]))
