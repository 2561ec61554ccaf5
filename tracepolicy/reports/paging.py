"""This module words a trigger's decisions for the sidecar's web pages, and reports one page with all its episodes."""

import sqlite3
from collections.abc import Sequence
from urllib.parse import urlencode

from tracepolicy.model.decisions import Decision
from tracepolicy.model.text import counted
from tracepolicy.reports.audit_summary import stamp
from tracepolicy.reports.document import Block, Cell, Document, EpisodeLink, Item, Section, Tone, Toned, WebLink
from tracepolicy.store import page_episodes
from tracepolicy.store.notifications import Delivery, ServiceTest, read_record

_MOST_EPISODES_A_DECISION = 3
_EPISODES_AT_ONCE = 100
_MOST_DECISIONS = 200
_LONGEST_NUMBER = 12
_STATUSES: dict[str, tuple[Tone, str]] = {
    "delivered": ("good", "delivered"),
    "pending": ("near_miss", "pending"),
    "dry_run": ("near_miss", "dry run, so nothing changed"),
    "held": ("near_miss", "held"),
    "skipped": ("faint", "skipped"),
    "failed": ("violation", "failed"),
}
_STATES = {
    "firing": "fired",
    "updated": "gained findings",
    "acknowledged": "was acknowledged",
    "resolved": "was resolved",
    "late": "came too late to page",
}
_STANDINGS = {"resolved": Toned("good", "RESOLVED"), "acknowledged": Toned("near_miss", "ACKNOWLEDGED")}


def page_link(page: str, skip: int = 0) -> str:
    """Return the relative link to a page's episodes, after the first `skip` of them."""
    return "triggers?" + urlencode({"page": page} | ({"from": skip} if skip else {}))


def happened(decision: Decision) -> str:
    """Say what a decision was, such as `storm was acknowledged by ann at ... (policy billing)`."""
    by, policy = f" by {decision.by}" if decision.by else "", f" (policy {decision.policy})" if decision.policy else ""
    return f"{decision.trigger} {_STATES.get(decision.state, decision.state)}{by} at {stamp(decision.time_ns)}{policy}"


def outcome(delivery: Delivery) -> Toned:
    tone, words = _STATUSES[delivery.status]
    return Toned(tone, f"{delivery.target}: {words}" + (f" ({delivery.detail})" if delivery.detail else ""))


def decision_item(
    database: sqlite3.Connection, decision: Decision, deliveries: Sequence[Delivery], may_see: ServiceTest | None
) -> Item:
    """Return a decision with links to its first episodes, and to all of its page's if those are more."""
    first_of: dict[str, str] = {}
    for finding in decision.findings:
        first_of.setdefault(finding.episode, finding.id)
    links: list[Cell] = [EpisodeLink(*each) for each in first_of.items()]
    if decision.state != "late":  # that opens no page, so its few findings are listed nowhere else
        del links[_MOST_EPISODES_A_DECISION:]
    if (episodes := page_episodes.count_episodes(database, decision.page, may_see)) > len(links):
        links.append(WebLink(f"All {counted(episodes, 'episode')} of this page", page_link(decision.page)))
    item = _item(decision, deliveries)
    return Item(item.text, [*item.details, *links])


def _item(decision: Decision, deliveries: Sequence[Delivery]) -> Item:
    said = decision.notes if decision.by else ()
    return Item(Toned("strong", happened(decision)), [decision.summary, *said, *map(outcome, deliveries)])


def page_document(database: sqlite3.Connection, page: str, start: str, may_see: ServiceTest | None) -> Document:
    """Return the report of one page. `start` is from an address, and says how many of its episodes to skip."""
    entries = read_record(database, page=page, limit=_MOST_DECISIONS, may_see=may_see)
    if not entries:
        cause = "This sidecar has no such page. It may have passed its retention."
        return Document("A trigger's page", Toned("faint", "NOT FOUND"), cause)
    first, total = entries[-1].decision, page_episodes.count_episodes(database, page, may_see)
    states = {entry.decision.state for entry in entries}
    verdict = next((said for state, said in _STANDINGS.items() if state in states), Toned("violation", "FIRING"))
    skip = int(start) if start.isdecimal() and len(start) <= _LONGEST_NUMBER else 0
    skip = min(skip, max(total - 1, 0)) // _EPISODES_AT_ONCE * _EPISODES_AT_ONCE
    sections = [
        Section("Episodes, oldest first", _episodes(database, page, may_see, skip, total)),
        Section("Decisions, newest first", [[_item(entry.decision, entry.deliveries) for entry in entries]]),
    ]
    return Document(
        f"A page from the trigger {first.trigger}", verdict, counted(total, "episode"), sections, first.summary
    )


def _episodes(
    database: sqlite3.Connection, page: str, may_see: ServiceTest | None, skip: int, total: int
) -> list[Block]:
    rows = page_episodes.read_episodes(database, page, may_see, skip=skip, limit=_EPISODES_AT_ONCE)
    if not rows:
        return ["None is left: its findings were withdrawn, were false alarms, or have passed their retention."]
    listed = [Item(EpisodeLink(row.episode, row.finding), [_facts(row)]) for row in rows]
    if len(rows) == total:
        return [listed]
    steps = {"Previous episodes": skip - _EPISODES_AT_ONCE, "Next episodes": skip + _EPISODES_AT_ONCE}
    links = [Item(WebLink(text, page_link(page, at))) for text, at in steps.items() if 0 <= at < total]
    return [f"Episodes {skip + 1:,} to {skip + len(rows):,} of {total:,}.", listed, links]


def _facts(row: page_episodes.PageEpisode) -> str:
    several = counted(row.findings, "finding") if row.findings > 1 else None
    triage = None if row.triage == "open" else row.triage.replace("_", " ")
    return " · ".join(filter(None, (stamp(row.time_ns), row.rule, row.service, several, triage)))
