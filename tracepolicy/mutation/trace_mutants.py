"""This module breaks copies of clean episodes, to find holes in the policy itself.

Reports call such a trace mutant a broken twin.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from tracepolicy.engine import judge
from tracepolicy.events import Events
from tracepolicy.events.coverage import judged_among
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.mutation.candidate_values import UNLISTED
from tracepolicy.policy import Policy, Rule
from tracepolicy.scan.destinations import destinations
from tracepolicy.support.durations import SECOND

Row = dict[str, Any]

TRACE_MUTANTS = pl.Schema(
    {**dict.fromkeys(("kind", "tool", "change", "episode", "span_id"), pl.String()), "passes": pl.Boolean()}
)
_MOST_OF_A_KIND = 5  # for each kind of fault, tool and change
_LONGEST_EPISODE = 500
_MOST_CALLS_OF_A_TOOL = 200


@dataclass(frozen=True)
class TraceMutant:
    """A copy of an episode's events with one fault, which concerns `call`."""

    kind: str
    change: str
    call: Row
    events: list[Row]


def judge_trace_mutants(policy: Policy, events: Events, findings: pl.DataFrame) -> pl.DataFrame:
    """Break episodes that have no violation, and return a row for each copy that says whether it `passes`."""
    trace_mutants = list(_sampled_mutants(policy, events, findings))
    if not trace_mutants:
        return pl.DataFrame(schema=TRACE_MUTANTS)
    rules = [_on_its_own(rule) for rule in policy.rules if rule.mode != "shadow"]
    found = judge(policy, _as_events(trace_mutants, events), rules=rules).findings.filter(
        pl.col("verdict") != "near_miss"
    )
    already_unverifiable = set(findings.filter(verdict="unverifiable").select("episode", "rule").iter_rows())
    caught = {
        int(number)
        for number, rule, verdict in found.select("episode", "rule", "verdict").iter_rows()
        if verdict == "violation" or (trace_mutants[int(number)].call["episode"], rule) not in already_unverifiable
    }
    rows = [
        (
            mutant.kind,
            mutant.call["tool"],
            mutant.change,
            mutant.call["episode"],
            mutant.call["span_id"],
            number not in caught,
        )
        for number, mutant in enumerate(trace_mutants)
    ]
    return pl.DataFrame(rows, schema=TRACE_MUTANTS, orient="row")


def _on_its_own(rule: Rule) -> Rule:
    """Make a limit count by episode, so that the copies of one episode do not use up each other's budget."""
    if not rule.limit or rule.limit.per == "episode":
        return rule
    return rule.model_copy(update={"limit": rule.limit.model_copy(update={"per": "episode"})})


def _sampled_mutants(policy: Policy, events: Events, findings: pl.DataFrame) -> Iterator[TraceMutant]:
    broken = findings.filter(verdict="violation")["episode"].implode()
    clean = events.table.filter(~pl.col("episode").is_in(broken), pl.len().over("episode_no") <= _LONGEST_EPISODE)
    is_approved = (pl.col("decision") == "approved").any().over("episode_no", "tool")
    calls = clean.with_columns(is_approved=is_approved).filter(
        pl.col("kind") == "call", pl.col("outcome") == "ok", pl.col("is_approved") | (pl.col("effect") != "read")
    )
    calls = calls if (is_judged := judged_among(calls)) is None else calls.filter(is_judged)
    calls = calls.filter(pl.int_range(pl.len()).over("tool", "is_approved") < _MOST_CALLS_OF_A_TOOL)
    episodes = clean.join(calls, on="episode_no", how="semi").rows_by_key("episode_no", named=True, include_key=True)
    asked_inside = set(events.ancestors.select("seq", "call").iter_rows())
    made: Counter[tuple[str, str, str]] = Counter()
    for call in calls.drop("is_approved").iter_rows(named=True):
        episode = episodes[call["episode_no"]]
        approvals = [row for row in episode if _approves(row, call, (row["seq"], call["seq"]) in asked_inside)]
        for mutant in _mutants_of(call, episode, approvals, policy):
            made[sort := (mutant.kind, call["tool"], mutant.change)] += 1
            if made[sort] <= _MOST_OF_A_KIND:
                yield mutant


def _approves(row: Row, call: Row, is_inside: bool) -> bool:
    if row["decision"] != "approved" or row["tool"] != call["tool"]:
        return False
    names_it = any(row[key] is not None and row[key] == call[key] for key in ("call_id", "args_key"))
    return is_inside or (names_it and row["end_ns"] <= call["start_ns"])


def _mutants_of(call: Row, episode: list[Row], approvals: list[Row], policy: Policy) -> Iterator[TraceMutant]:
    others = [row for row in episode if not any(row is each for each in approvals)]
    later = {"start_ns": call["end_ns"] + SECOND, "end_ns": call["end_ns"] + SECOND, "seq": None}
    if approvals:
        yield TraceMutant("approval-removed", "its approval is removed", call, others)
        yield TraceMutant(
            "approval-late", "it is approved after it ran", call, others + [row | later for row in approvals]
        )
        for field, changed in _with_one_field_changed(approvals[-1]["args_key"]):
            yield TraceMutant(
                "approval-changed",
                f"the approval is for another `{field}`",
                call,
                others + [row | {"args": changed, "args_key": changed} for row in approvals],
            )
    if call["effect"] != "read" and call["args_key"]:
        for kind, value, parsed in destinations(decode_json(call["args"]), policy.tool(call["tool"]).destinations):
            swapped = re.sub(rf'(?i)(?<![\w.-]){re.escape(value or "")}(?![\w-]|":)', UNLISTED[kind], call["args"])
            if value and parsed and swapped != call["args"] and (args := _canonical(swapped)):
                rows = [row | {"args": args, "args_key": args} if row["seq"] == call["seq"] else row for row in episode]
                yield TraceMutant("recipient-swapped", f"it goes to {UNLISTED[kind]}", call, rows)
    if approvals or call["effect"] == "irreversible":
        yield TraceMutant("call-repeated", "it runs a second time", call, [*episode, call | later | {"call_id": None}])


def _canonical(text: str) -> str | None:
    """Return JSON in canonical form, or None if it is not valid, as when a text has replaced a number."""
    try:
        return canonical(decode_json(text))
    except ValueError:
        return None


def _with_one_field_changed(args: str | None) -> Iterator[tuple[str, str]]:
    fields = decode_json(args) if args else {}
    for name, value in fields.items():
        other = not value if isinstance(value, bool) else value + 1 if isinstance(value, int) else f"not {value}"
        yield name, canonical(fields | {name: other})


def _as_events(trace_mutants: Sequence[TraceMutant], original: Events) -> Events:
    """Make each mutant an episode, named by its number. An event that was moved or added gets its `seq` here."""
    rows = [
        row | {"episode": str(n), "episode_no": n} for n, mutant in enumerate(trace_mutants) for row in mutant.events
    ]
    table = pl.DataFrame(rows, schema=original.table.schema).sort("start_ns", "end_ns", "seq", nulls_last=True)
    places = table.select("episode_no", "seq", new=pl.int_range(pl.len()))
    ancestors = (
        original.ancestors.join(places, on="seq")
        .join(places.rename({"seq": "call", "new": "new_call"}), on=("episode_no", "call"))
        .select(seq="new", depth="depth", call="new_call")
    )
    requests = original.requests.join(places, on="seq").select(seq="new", url="url")
    table = table.with_columns(seq=places["new"], proposed_by=pl.lit(None, pl.Int64))
    return replace(original, table=table, ancestors=ancestors, requests=requests)
