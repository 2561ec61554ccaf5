"""This module reports the pages that a policy's triggers would have opened on recorded traces."""

from collections.abc import Sequence
from typing import Any

from tracepolicy.evidence.replay import blamed_releases
from tracepolicy.model.decisions import Decision, rfc3339
from tracepolicy.model.text import counted
from tracepolicy.reports.document import Block, Cell, EpisodeLink, Section, Table, Toned

_SHOWN = 5


def triggers_section(decisions: Sequence[Decision], *, everything: bool = False) -> Section:
    blocks: list[Block] = [f"{counted(len(decisions), 'page')} would have opened. Nothing was sent."]
    if not decisions:
        return Section("Triggers", blocks)
    by_trigger: dict[str, list[Decision]] = {}
    for decision in decisions:
        by_trigger.setdefault(decision.trigger, []).append(decision)
    blocks.append(Table(["trigger", "targets", "pages", "first", "blames"], list(map(_total, by_trigger.values()))))
    shown = decisions if everything else decisions[:_SHOWN]
    blocks.append(Table(["time", "trigger", "episode", "page"], list(map(_row, shown))))
    if len(shown) < len(decisions):
        blocks.append(Toned("faint", f"and {len(decisions) - len(shown):,} more"))
    return Section("Triggers", blocks)


def _total(pages: Sequence[Decision]) -> list[Cell]:
    versions = dict.fromkeys(map(str, blamed_releases(pages)))
    return [pages[0].trigger, ", ".join(pages[0].targets), len(pages), rfc3339(pages[0].time_ns), ", ".join(versions)]


def _row(page: Decision) -> list[Cell]:
    first = page.findings[0]
    return [rfc3339(page.time_ns), page.trigger, EpisodeLink(first.episode, first.id), page.summary]


def triggers_data(decisions: Sequence[Decision]) -> list[dict[str, Any]]:
    """Return the pages as JSON data. Findings are given by id, since the report holds them in full."""
    return [each.as_data() | {"findings": [finding.id for finding in each.findings]} for each in decisions]
