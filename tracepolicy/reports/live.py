"""This module makes the reports that only a sidecar shows: what its triggers did, and its review queue."""

import sqlite3
from collections import Counter, defaultdict
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.evidence.review.labels import LABEL
from tracepolicy.evidence.review.sampling import Quota, draw_queue, items
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.reports.audit_summary import stamp
from tracepolicy.reports.document import Block, Cell, Document, EpisodeLink, Item, Section, Table, Tone, Toned
from tracepolicy.store.notifications import Delivery, Notification, Status, is_prepared, read_record
from tracepolicy.store.outbox import Outbox, noted_targets

_MOST_DECISIONS = 200
_MOST_UPDATES = 5000  # searched for the findings that joined a page
_MOST_EPISODES_A_DECISION = 3
_MOST_QUEUED = 200
_STATUSES: dict[str, tuple[Tone, str]] = {
    "delivered": ("good", "delivered"),
    "pending": ("near_miss", "pending"),
    "dry_run": ("near_miss", "dry run, so nothing changed"),
    "held": ("near_miss", "held"),
    "skipped": ("faint", "skipped"),
    "failed": ("violation", "failed"),
}
_UNDELIVERED: tuple[Status, ...] = ("failed", "pending")
_STATES = {"firing": "fired", "updated": "gained findings", "late": "came too late to page"}
_SHEET = ("item", LABEL, "note", "reason", "rule", "verdict", "severity", "message", "episode", "finding")
_HOW_TO_LABEL = (
    f"To label the queue, download it and write yes, no or unsure under {LABEL}. "
    "Then run: tracepolicy review --policy POLICY --labels queue.csv DATA"
)


def _happened(entry: Notification) -> str:
    decision = entry.decision
    return f"{decision.trigger} {_STATES.get(decision.state, decision.state)} at {stamp(decision.time_ns)}"


def _outcome(delivery: Delivery) -> Toned:
    tone, words = _STATUSES[delivery.status]
    return Toned(tone, f"{delivery.target}: {words}" + (f" ({delivery.detail})" if delivery.detail else ""))


def actions_on(database: sqlite3.Connection, episode: str) -> list[dict[str, Any]]:
    """Return the decisions on an episode's pages, oldest first, each with the ids of all its page's findings."""
    on_page: dict[str, set[str]] = defaultdict(set)
    for entry in read_record(database, episode=episode, everything=True, limit=_MOST_UPDATES):
        on_page[entry.decision.page].update(each.id for each in entry.decision.findings)
    return [
        {
            "text": _happened(entry),
            "outcomes": list(map(_outcome, entry.deliveries)),
            "findings": sorted(on_page[entry.decision.page]),
        }
        for entry in reversed(read_record(database, episode=episode, limit=_MOST_DECISIONS))
    ]


def triggers_document(database: sqlite3.Connection, policy: Policy) -> Document:
    """Return the report of each target's state and of the latest decisions."""
    entries = read_record(database, limit=_MOST_DECISIONS + 1)
    shown = entries[:_MOST_DECISIONS]
    sections = [Section("Targets", [table])] if (table := _targets(database)).rows else []
    if shown:
        more = [Toned("faint", "For older ones, run: tracepolicy targets record")] if len(entries) > len(shown) else []
        sections.append(Section("Decisions, newest first", [list(map(_decision, shown)), *more]))
    return Document(f"Triggers of {policy.name}", *_verdict_and_headline(shown, policy), sections)


def _verdict_and_headline(entries: list[Notification], policy: Policy) -> tuple[Toned, str]:
    if not entries:
        cause = "no trigger has fired" if policy.triggers else "the policy has no triggers, so nothing can fire"
        return Toned("faint", "QUIET"), cause
    statuses = Counter(delivery.status for entry in entries for delivery in entry.deliveries)
    headline = f"{counted(len(entries), 'decision')} since {stamp(entries[-1].decision.time_ns)}"
    if any(statuses[each] for each in _UNDELIVERED):
        troubles = (
            f"{counted(statuses[each], 'delivery', 'deliveries')} {each}" for each in _UNDELIVERED if statuses[each]
        )
        tone: Tone = "violation" if statuses["failed"] else "near_miss"
        return Toned(tone, "UNDELIVERED"), "; ".join([headline, *troubles])
    return Toned("strong", "FIRED"), headline


def _targets(database: sqlite3.Connection) -> Table:
    rows: list[list[Cell]] = []
    for name, (kind, mode) in (noted_targets(database) if is_prepared(database) else {}).items():
        outbox = Outbox(database, name)
        state = mode if (reason := outbox.pause_reason()) is None else Toned("near_miss", f"paused: {reason}")
        rows.append([name, kind, state, outbox.backlog()[0], ", ".join(sorted(map(str, outbox.bad_releases())))])
    return Table(["target", "kind", "state", "pending", "known bad"], rows)


def _decision(entry: Notification) -> Item:
    first_of = {each.episode: each.id for each in reversed(entry.decision.findings)}
    links = [EpisodeLink(*each) for each in reversed(first_of.items())][:_MOST_EPISODES_A_DECISION]
    return Item(Toned("strong", _happened(entry)), [entry.decision.summary, *map(_outcome, entry.deliveries), *links])


def queue_sheet(audit: Audit) -> pl.DataFrame:
    """Draw a review queue from what the sidecar has judged.

    The store does not know workflows or task scores, so the draw is by service, and holds no disagreements.
    """
    if audit.episodes.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(_SHEET, pl.String))
    drawn = draw_queue(items(audit.episodes.select("episode", workflow="service"), audit.findings), Quota())
    return drawn.with_columns(pl.lit(None, pl.String).alias(name) for name in (LABEL, "note")).select(_SHEET)


def queue_document(audit: Audit) -> Document:
    queue, title = queue_sheet(audit), f"Review of {audit.policy.name}"
    if queue.is_empty():
        return Document(title, Toned("faint", "EMPTY"), "no episode was judged in this period")
    shown = list(map(_queued, queue.head(_MOST_QUEUED).iter_rows(named=True)))
    blocks: list[Block] = [Toned("faint", _HOW_TO_LABEL), shown]
    if len(shown) < len(queue):
        blocks.append(Toned("faint", f"The download has {len(queue) - len(shown):,} more."))
    episodes = f"{queue['episode'].n_unique():,} of {counted(audit.summary.episodes, 'episode')}"
    headline = f"{counted(len(queue), 'item')} to label, from {episodes}"
    return Document(title, Toned("strong", "DRAWN"), headline, [Section("Queue", blocks)])


def _queued(row: dict[str, Any]) -> Item:
    found = (
        [Toned(row["verdict"], f"{row['verdict'].replace('_', ' ')}: {row['rule']}"), row["message"]]
        if row["rule"]
        else ["no finding"]
    )
    return Item(EpisodeLink(row["episode"], row["finding"]), found)
