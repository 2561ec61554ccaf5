"""This module reports, for the sidecar's web pages, what its triggers did and what was not delivered.

`may_see` is for a reader who has only some services: pass `Caller.has` if `Caller.services` is set, and else None. Such
a reader gets only the decisions all of whose findings are of those services, and no other service's releases.
"""

import sqlite3
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.reports.audit_summary import stamp
from tracepolicy.reports.document import Block, Document, Item, Section, Table, Toned
from tracepolicy.reports.paging import decision_item, happened, outcome, page_document, page_link
from tracepolicy.reports.sets import policies_in_words
from tracepolicy.store import page_episodes
from tracepolicy.store.notifications import Notification, ServiceTest, read_record
from tracepolicy.store.outbox import Outbox, noted_targets
from tracepolicy.store.undelivered import Undelivered, undelivered

_MOST_DECISIONS = 200
_MOST_UNDELIVERED = 50
_HOW_A_FAILURE_ENDS = (
    "A failed delivery is not tried again. It stays here until its page is acknowledged or resolved. "
    "A failed change stays until it is made, or its page is resolved."
)


def actions_on(
    database: sqlite3.Connection, episode: str, *, may_see: ServiceTest | None = None
) -> list[dict[str, Any]]:
    """Return the decisions on an episode's pages, oldest first, to pass to `episode_page` as its `actions`.

    Each has the ids of the episode's `findings` on its page, the number of the page's `episodes`, and a `link` to them.
    """
    entries = read_record(database, episode=episode, limit=_MOST_DECISIONS, may_see=may_see)[::-1]
    pages = {
        page: {
            "findings": page_episodes.findings_in(database, page, episode),
            "episodes": page_episodes.count_episodes(database, page, may_see),
            "link": page_link(page),
        }
        for page in {entry.decision.page for entry in entries}
    }
    return [
        {"trigger": entry.decision.trigger, "text": happened(entry.decision)}
        | {"outcomes": list(map(outcome, entry.deliveries)), **pages[entry.decision.page]}
        for entry in entries
    ]


def triggers_document(
    database: sqlite3.Connection,
    policy: Policy | Sequence[Policy],
    *,
    may_see: ServiceTest | None = None,
    query: Mapping[str, str] | None = None,
) -> Document:
    """Return the report of what was not delivered, of each target's state and of the latest decisions.

    `policy` is all the policies that the reader may see. `query` is the request's query, and must be passed: the pages
    link to `triggers?page=ID&from=N` for the episodes of a storm or a threshold, and the report is then of that page.
    """
    if query and "page" in query:
        return page_document(database, query["page"], query.get("from", ""), may_see)
    policies = [policy] if isinstance(policy, Policy) else policy
    entries = read_record(database, limit=_MOST_DECISIONS + 1, may_see=may_see)
    failed, pending = undelivered(database, "failed", may_see), undelivered(database, "pending", may_see)
    sections = [_undelivered(database, failed, pending, may_see)] if failed or pending else []
    if (table := _targets(database, failed, pending, may_see)).rows:
        sections.append(Section("Targets", [table]))
    if shown := entries[:_MOST_DECISIONS]:
        older = f"These are the latest {len(shown):,}. For older ones, run: tracepolicy targets record --limit 1000"
        listed = [decision_item(database, each.decision, each.deliveries, may_see) for each in shown]
        sections.append(
            Section("Decisions, newest first", [listed, Toned("faint", older)] if entries != shown else [listed])
        )
    title = f"Triggers of {policies_in_words(policies)}" if policies else "Triggers"
    return Document(title, *_verdict_and_headline(shown, failed, pending, policies), sections)


def _verdict_and_headline(
    entries: list[Notification], failed: list[Undelivered], pending: list[Undelivered], policies: Sequence[Policy]
) -> tuple[Toned, str]:
    said = [
        f"{counted(sum(each.count for each in own), 'delivery', 'deliveries')} {status}"
        for status, own in (("failed", failed), ("pending", pending))
        if own
    ]
    if entries:
        said.append(f"{counted(len(entries), 'decision')} since {stamp(entries[-1].decision.time_ns)}")
    if failed or pending:
        return Toned("violation" if failed else "near_miss", "UNDELIVERED"), "; ".join(said)
    if entries:
        return Toned("strong", "FIRED"), said[0]
    if any(each.triggers for each in policies):
        return Toned("faint", "QUIET"), "no trigger has fired"
    lack = "the policy has no triggers" if len(policies) == 1 else "no policy has triggers"
    return Toned("faint", "QUIET"), f"{lack}, so nothing can fire"


def _undelivered(
    database: sqlite3.Connection, failed: list[Undelivered], pending: list[Undelivered], may_see: ServiceTest | None
) -> Section:
    listed, troubles = [], [*failed, *pending]
    for each in troubles[:_MOST_UNDELIVERED]:
        item = decision_item(database, each.decision, [each.delivery], may_see)
        later = f"The same holds for {counted(each.count - 1, 'later delivery', 'later deliveries')} of this page."
        listed.append(Item(item.text, [*item.details, later]) if each.count > 1 else item)
    blocks: list[Block] = [listed]
    if len(listed) < len(troubles):
        blocks.append(Toned("faint", f"These are the first {len(listed):,} of {len(troubles):,}, failures first."))
    return Section("Not delivered", [*blocks, Toned("faint", _HOW_A_FAILURE_ENDS)] if failed else blocks)


def _targets(
    database: sqlite3.Connection, failed: list[Undelivered], pending: list[Undelivered], may_see: ServiceTest | None
) -> Table:
    counts: Counter[tuple[str, str]] = Counter()
    for each in (*failed, *pending):
        counts[each.delivery.target, each.delivery.status] += each.count
    rows = []
    for name, (kind, mode) in noted_targets(database).items():
        outbox, failures = Outbox(database, name), counts[name, "failed"]
        reason = outbox.pause_reason()
        # The reason may be a target's answer about another service.
        state = mode if reason is None else Toned("near_miss", "paused" if may_see else f"paused: {reason}")
        bad = sorted(str(each) for each in outbox.bad_releases() if may_see is None or may_see(each.service))
        failing = Toned("violation", f"{failures:,}") if failures else 0
        rows.append((name, kind, state, counts[name, "pending"], failing, ", ".join(bad)))
    return Table(["target", "kind", "state", "pending", "failed", "known bad"], rows)
