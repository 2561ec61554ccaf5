"""This module prepares episodes for the page's script: their masked events, and where in them each finding lies."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl

from tracepolicy.engine.findings import evidence_items
from tracepolicy.engine.rendering import describe, shortened
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.policy import Policy, Rule
from tracepolicy.redaction.display import DisplayRedactor, RedactedEvents
from tracepolicy.scan.detectors import hide
from tracepolicy.support.caches import sized_cache

_LONGEST_TEXT = 2000
_MOST_FIELDS = 100
_MOST_VALUES_A_FACT = 5
_FACTS = ("service", "service_version", "environment", "agent", "model", "user", "tenant", "scenario")
_SHOWN = (
    *("kind", "time", "lasted", "span_id", "tool", "call_id", "effect", "outcome", "blocked_by", "error", "result"),
    *("args_state", "text", "decision", "approver", "role", "method", "model", "input_tokens", "output_tokens"),
    "inferred",
)
_IDENTITY = ("trace_id", "span_id", "start_ns", "kind", "tool", "call_id")

Row = dict[str, Any]
Fields = list[tuple[str, str]]
Citation = tuple[str | None, str | None]  # a span's id, and the description of an event on it


def timelines(events: RedactedEvents, findings: pl.DataFrame, policy: Policy, *others: Policy) -> Iterator[Row]:
    """Yield the data of each episode in `events`, which `policy` has redacted. Findings may be of `others` too."""
    own = findings.join(events.select("episode").unique(), on="episode", how="semi")
    own = own.with_columns(start_ns=pl.col("time").dt.epoch("ns")).select(
        "id", "policy", "rule", "episode", "evidence", "evidence_data", *_IDENTITY
    )
    own = DisplayRedactor(policy).columns(own, ("tool", "call_id"))  # as in the events that they are matched with
    by_episode: dict[str, list[Row]] = defaultdict(list)
    for finding in own.iter_rows(named=True):
        by_episode[finding["episode"]].append(finding)
    # A rule goes by its id alone where one policy stands for several, as in an audit of them all.
    tested = {(each.name, rule.id): _tested_fields(rule) for each in others for rule in each.rules}
    tested |= {("", rule.id): _tested_fields(rule) for rule in policy.rules}
    for episode, group in groupby(_readable(events).iter_rows(named=True), key=itemgetter("episode")):
        rows = list(group)
        marks = dict(_marks(rows, by_episode[episode], tested))
        marked: dict[int | None, set[str]] = defaultdict(set)
        for mark in marks.values():
            for at in (mark["event"], mark.get("related")):
                marked[at].update(mark["fields"])
        shown = [_shown(row, marked[at]) for at, row in enumerate(rows)]
        yield {"episode": hide(episode), "facts": _facts(rows), "events": shown, "marks": marks}


def _readable(events: RedactedEvents) -> pl.DataFrame:
    as_text = pl.when(pl.col("result").str.starts_with('"')).then(pl.col("result").str.json_path_match("$"))
    return (
        events.with_columns(description=describe(events), result=pl.coalesce(as_text, "result", "result_text"))
        .with_columns(
            *(shortened(pl.col(name), _LONGEST_TEXT).alias(name) for name in ("result", "text", "error")),
            time=pl.when("has_time").then(pl.col("start_ns") // 10**6),
            lasted=pl.when("has_time").then((pl.col("end_ns") - pl.col("start_ns")) // 10**6),
        )
        .sort("episode", "seq")
        .select(*dict.fromkeys((*_SHOWN, *_IDENTITY, *_FACTS)), "episode", "args", "description")
    )


def _facts(rows: list[Row]) -> list[tuple[str, str]]:
    values = {
        name.removeprefix("service_"): list(dict.fromkeys(filter(None, map(itemgetter(name), rows)))) for name in _FACTS
    }
    return [(label, ", ".join(found[:_MOST_VALUES_A_FACT])) for label, found in values.items() if found]


def _shown(row: Row, marked: set[str]) -> Row:
    event = {name: row[name] for name in _SHOWN if row[name] is not None and row[name] is not False}
    if row["args"] is not None:
        fields = _fields(row["args"])
        kept = [field for at, field in enumerate(fields) if at < _MOST_FIELDS or field[0] in marked]
        event["fields"] = [(name, _cut(value, whole=name in marked)) for name, value in kept]
        if len(kept) < len(fields):
            event["fields"].append(("…", f"{len(fields) - len(kept):,} more"))
    return event


def _cut(value: str, *, whole: bool) -> str:
    """Shorten a value. A marked one gets more room, since what differs may be at its end."""
    longest = _LONGEST_TEXT * (10 if whole else 1)
    return value if len(value) <= longest else f"{value[:longest]}… ({len(value):,} characters)"


@sized_cache(megabytes=8)
def _fields(args: str) -> Fields:
    """Return dotted names, as a finding's evidence spells them, and values as JSON text, so that no digit is lost."""
    fields, pending = [], list(reversed(decode_json(args).items()))
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict) and value:
            pending += [(f"{name}.{key}", item) for key, item in reversed(value.items())]
        else:
            fields.append((name, canonical(value)))
    return fields


def _marks(rows: list[Row], findings: list[Row], tested: dict[tuple[str, str], list[str]]) -> Iterator[tuple[str, Row]]:
    """Yield each finding's id with its event, its related event and the fields at fault.

    A finding is matched by its event's identity, since a stored one outlives the numbering of events.
    """
    identity = itemgetter(*_IDENTITY)
    places = {identity(row): at for at, row in enumerate(rows)}
    # One span may hold several decisions, and a denial is the one that has findings.
    places |= {identity(row): at for at, row in enumerate(rows) if row["decision"] == "denied"}
    cited: dict[Citation, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        for description in (row["description"], None):
            cited[row["span_id"], description].append(at)
    for finding in findings:
        if (place := places.get(identity(finding))) is not None:
            evidence = evidence_items(finding)
            mark: Row = {"event": place, **_related_event(evidence, place, cited)}
            own = tested.get((finding["policy"], finding["rule"]), tested.get(("", finding["rule"]), []))
            fields = _at_fault(rows[place]["args"], evidence, own)
            if "related" in mark:  # a field that was approved and then left out is at fault too
                fields += _at_fault(rows[mark["related"]]["args"], evidence, [])
            yield finding["id"], mark | {"fields": list(dict.fromkeys(fields))}


def _related_event(evidence: list[Row], place: int, cited: dict[Citation, list[int]]) -> Row:
    """Return the other event that decided a finding. The evidence describes it, and names its span if any."""
    for item in evidence:
        span, description = item["span_id"], item["value"]
        # A finding that was stored without data still names the span.
        if item["kind"] != "event" and not span:
            continue
        # Evidence that must not show content describes the event differently, so then the span alone must do.
        if candidates := cited.get((span, description)) or (span and cited.get((span, None))):
            nearest = candidates[max(bisect_left(candidates, place) - 1, 0)]
            if nearest != place:
                return {"related": nearest, "role": item["field"] or "related"}
    return {}


def _tested_fields(rule: Rule) -> list[str]:
    test = rule.condition
    return [".".join(path) for root, *path in (test.fields if test else ()) if root == "args" and path]


def _at_fault(args: str | None, evidence: list[Row], tested: list[str]) -> list[str]:
    """Return the fields that the evidence names, that hold a destination which it names, or that the rule tests."""
    named = {item["field"] for item in evidence if item["kind"] == "argument"}
    unlisted = [item["value"].casefold() for item in evidence if item["kind"] == "destination"]
    if not args or not (named or unlisted or tested):
        return []
    return [
        name
        for name, value in _fields(args)
        if name in named
        or any(destination in value.casefold() for destination in unlisted)
        or any(f"{path}.".startswith(f"{name}.") or name.startswith(f"{path}.") for path in tested)
    ]
