"""This module writes the report of `tracepolicy replay`: what a new policy changes, for a pull request and for CI."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import polars as pl

from tracepolicy.auditing.sets import QUALIFIED_RULE
from tracepolicy.evidence.replay import Replay, Spending
from tracepolicy.evidence.replay_sets import ReplayOfSets
from tracepolicy.model.statuses import BAD_INPUT, UNVERIFIED, VIOLATION
from tracepolicy.model.text import counted
from tracepolicy.policy.english import purpose
from tracepolicy.reports.audit_summary import Tally
from tracepolicy.reports.document import (
    INCOMPLETE,
    NOT_VERIFIED,
    Cell,
    Document,
    EpisodeLink,
    Item,
    Section,
    Table,
    Toned,
)
from tracepolicy.reports.evidence_parts import first_items, first_rows, traffic_in_words
from tracepolicy.reports.json_report import audit_head, json_object
from tracepolicy.reports.notes import note_sections
from tracepolicy.reports.provenance import Provenance, title_of
from tracepolicy.reports.sets import data_by_policy
from tracepolicy.reports.triggers import triggers_data

_MOST_EXAMPLES_A_RULE = 3
_MOST_EXAMPLES = 18  # of each list, so that the Markdown fits a pull request's comment
_MOST_RULES = 100
_TROUBLE = {
    VIOLATION: Toned("violation", "OVER BUDGET"),
    BAD_INPUT: INCOMPLETE,
    UNVERIFIED: NOT_VERIFIED,
}
_SPENT_ON = {
    "max_added": "findings added or made worse",
    "max_removed": "findings removed or made milder",
    "max_pages": "more pages",
}


def replay_document(replay: Replay, *, everything: bool = False) -> Document:
    new, old = (", ".join(each.policy.source.name for each in side.members) for side in (replay.new, replay.old))
    sections = [Section("Replayed", [f"{new} against {old}, on {traffic_in_words(replay.new)}."])]
    if isinstance(replay, ReplayOfSets):
        counts = (counted(len(side.members), "policy", "policies") for side in (replay.new, replay.old))
        what = f"{' against '.join(counts)}, on {traffic_in_words(replay.new)}."
        sections = [Section("Replayed", [what, Table(["policy", "change"], _policy_rows(replay))])]
    if len(replay.by_rule):
        headings = [*replay.rule_keys, "before", "after", "added", "removed", "changed", "episodes affected"]
        sections.append(
            Section(
                "Findings by rule", first_rows(headings, replay.by_rule.rows(), None if everything else _MOST_RULES)
            )
        )
        sections += _what_rules_say(replay, everything)
    for title, findings in (("Added", replay.added), ("Removed", replay.removed), ("Changed", replay.changed)):
        if len(findings):
            named = findings.with_columns(QUALIFIED_RULE) if isinstance(replay, ReplayOfSets) else findings
            sections.append(_examples(title, named, everything))
    if len(replay.triggers):
        sections.append(_triggers(replay.triggers))
    if replay.spending:
        sections.append(
            Section("Budget", [Table(["limit", "spent", "allowed"], list(map(_spending_row, replay.spending)))])
        )
    if of_old := replay.old_errors:
        sections.append(Section("Errors of the old policy", [[Item(str(error)) for error in of_old]]))
    sections += note_sections(replay.new, everything=everything)
    return Document(f"Replay of {title_of(replay.new.policy)}", _verdict(replay), _headline(replay), sections)


def _what_rules_say(replay: Replay, everything: bool) -> list[Section]:
    """Read back the new rules whose findings differ, for a reader who has the report and not the policy."""
    named = replay.by_rule.with_columns(QUALIFIED_RULE) if isinstance(replay, ReplayOfSets) else replay.by_rule
    differing = set(named["rule"])
    rules = [rule for rule in replay.new.policy.rules if rule.id in differing]
    items = [Item(rule.id, [purpose(rule)]) for rule in (rules if everything else rules[:_MOST_EXAMPLES])]
    return [Section("What the new rules say", first_items(items, len(rules), "rule"))] if rules else []


def _policy_rows(replay: ReplayOfSets) -> list[list[Cell]]:
    rows = replay.policies["name", "was", "change"].rows()
    return [[name, f"renamed from {was}" if change == "renamed" else change] for name, was, change in rows]


def _of_sets(replay: Replay) -> dict[str, Any]:
    """Return the keys of the JSON that differ where a side has several policies."""
    if not isinstance(replay, ReplayOfSets):
        return {}
    pages = {
        side: data_by_policy({name: {"pages": triggers_data(each)} for name, each in own.items()})["pages"]
        for side, own in replay.pages_by_policy.items()
    }
    return {"policies": replay.policies, "pages": pages}


def replay_json(replay: Replay) -> Iterator[str]:
    lists = {"added": replay.added, "removed": replay.removed, "changed": replay.changed}
    summary = {name: len(findings) for name, findings in lists.items()}
    return json_object(
        {
            **audit_head(replay.new),
            "provenance": Provenance.of(replay.new, replay.old).as_data(),
            "summary": summary | {"old": asdict(replay.old.summary), "new": asdict(replay.new.summary)},
            "errors": list(map(asdict, replay.errors)),
            "budget": [each._asdict() for each in replay.spending],
            "rules": replay.by_rule,
            "triggers": replay.triggers,
            "pages": {side: triggers_data(pages) for side, pages in replay.pages.items()},
            **_of_sets(replay),
            **lists,
        }
    )


def _verdict(replay: Replay) -> Toned:
    if trouble := _TROUBLE.get(replay.exit_status):
        return trouble
    if replay.spending:
        return Toned("good", "WITHIN BUDGET")
    fired = replay.triggers.filter(pl.col("pages") > 0).drop("policy")
    is_changed = len(replay.by_rule) or fired.is_unique().any()
    return Toned("near_miss", "CHANGED") if is_changed else Toned("good", "NO CHANGE")


def _headline(replay: Replay) -> str:
    if not replay.new.summary.calls:
        return "no tool call was found, so nothing was compared"
    text = (
        f"{counted(len(replay.added), 'finding')} added, {len(replay.removed):,} removed and "
        f"{len(replay.changed):,} changed in {counted(replay.new.summary.episodes, 'episode')}"
    )
    if len(replay.triggers):
        text += (
            f"; {counted(len(replay.pages['new']), 'page')}, where the old policy opens {len(replay.pages['old']):,}"
        )
    return "; ".join([text, *replay.new.shortfalls])


def _examples(title: str, findings: pl.DataFrame, everything: bool) -> Section:
    shown = findings
    if not everything:
        place = pl.int_range(pl.len()).over("rule")
        # Every rule gets one example before any gets a second.
        ranked = findings.with_row_index().with_columns(place=place).filter(pl.col("place") < _MOST_EXAMPLES_A_RULE)
        shown = ranked.sort("place", "index").head(_MOST_EXAMPLES).sort(pl.col("index").min().over("rule"), "index")
    examples = first_items(list(map(_example, shown.iter_rows(named=True))), len(findings), "finding")
    return Section(title, [f"{Tally(**dict(findings['verdict'].value_counts().rows()))}.", *examples])


def _example(finding: dict[str, Any]) -> Item:
    details: list[Cell] = [finding["message"]]
    if before := finding.get("before"):
        details.append(
            f"was: {_grading(before)}" + (f": {before['message']}" if "message" in finding["changes"] else "")
        )
    details.append(EpisodeLink(finding["episode"], finding["id"]))
    return Item(Toned(finding["verdict"], f"{finding['rule']}: {_grading(finding)}"), details)


def _grading(finding: dict[str, Any]) -> str:
    return f"{finding['verdict'].replace('_', ' ')}, {finding['severity']}" + (", shadow" if finding["shadow"] else "")


def _triggers(triggers: pl.DataFrame) -> Section:
    rows = [
        ["/".join([*owner, name]), side, ", ".join(targets), pages, ", ".join(blames)]
        for name, side, targets, pages, blames, *owner in triggers.iter_rows()
    ]
    table = Table(["trigger", "policy", "targets", "pages", "releases blamed"], rows)
    return Section(
        "Pages and rollbacks", [table, "A target that rolls back acts once on each release blamed. Nothing was sent."]
    )


def _spending_row(spending: Spending) -> list[Cell]:
    spent = Toned("violation" if spending.spent > spending.allowed else "good", f"{spending.spent:,}")
    return [_SPENT_ON[spending.limit], spent, spending.allowed]
