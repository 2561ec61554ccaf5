"""What would have fired, for a report."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tracepolicy.model.decisions import Decision, rfc3339
from tracepolicy.model.text import counted
from tracepolicy.reports.document import Block, Cell, EpisodeLink, Item, Section, Toned

_SHOWN = 20


def triggers_section(decisions: Sequence[Decision], *, everything: bool = False) -> Section:
    blocks: list[Block] = [f"{counted(len(decisions), 'page')} would have opened. Nothing was sent."]
    shown = decisions if everything else decisions[:_SHOWN]
    if shown:
        blocks.append(list(map(_item, shown)))
    if len(shown) < len(decisions):
        blocks.append(Toned("faint", f"and {len(decisions) - len(shown):,} more"))
    return Section("Triggers", blocks)


def _item(decision: Decision) -> Item:
    first = decision.findings[0]
    details: list[Cell] = [decision.summary]
    if decision.episodes > 1:
        details.append(f"{counted(decision.episodes, 'episode')} in all")
    if versions := [str(release) for release in decision.blames if release.service_version]:
        details.append(f"blames {', '.join(versions)}")
    details.append(EpisodeLink(first.episode, first.id))
    return Item(f"{rfc3339(decision.time_ns)}  {decision.trigger} -> {', '.join(decision.targets)}", details)


def triggers_data(decisions: Sequence[Decision]) -> list[dict[str, Any]]:
    return [
        {
            "trigger": decision.trigger,
            "time": rfc3339(decision.time_ns),
            "targets": list(decision.targets),
            "severity": decision.severity,
            "summary": decision.summary,
            "episodes": decision.episodes,
            "findings": [finding.id for finding in decision.findings],
            "blames": list(map(asdict, decision.blames)),
        }
        for decision in decisions
    ]
