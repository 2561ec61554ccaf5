"""This module keeps what triggers remember, in SQLite: in the store for the sidecar, and in memory for an audit.

A *hit* is a finding that a trigger selected. Hits are the *members* of the pages that they opened or joined. A
*grouping* says which hits are counted together.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, product
from typing import Literal, NamedTuple

import msgspec

from tracepolicy.model.decisions import Decision, Finding, Release
from tracepolicy.store import schema
from tracepolicy.store.sql import each_of, listed

Kind = Literal["incident", "storm", "threshold", "drift"]
Blames = dict[Release, int]  # each with the number of its own certain episodes that the blame needs
_MOST_HITS_AN_EPISODE = 1000  # that are read for one check of a threshold
_MEMBERS = "trigger_members m CROSS JOIN trigger_hits h ON h.finding = m.finding AND h.trigger = :trigger"


def encode(value: object) -> str:
    """Return a release or a grouping as the JSON by which the tables know it."""
    return msgspec.json.encode(value).decode()


def digest(*parts: object) -> str:
    """Return a stable id for some values."""
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:20]


class TriggerHit(NamedTuple):
    """A finding that a trigger has selected, as much of it as a threshold needs."""

    time_ns: int
    episode: str
    finding: str
    release: str  # encoded
    is_certain: bool


@dataclass(frozen=True)
class Page:
    """An alert that a trigger has opened."""

    id: str
    trigger: str
    needed: int  # with fewer episodes than this among its members, it is resolved


class TriggerState:
    """The triggers' hits, pages and blames. It opens no transaction, so they commit with the findings.

    It is given times by the wall clock. Those of pages it keeps by the store's clock, which is `offset` behind.
    """

    def __init__(self, database: sqlite3.Connection, offset: int = 0) -> None:
        self._database, self._offset = database, offset

    def hit(self, trigger: str, finding: str) -> Finding | None:
        row = self._database.execute(
            "SELECT body FROM trigger_hits WHERE finding = ? AND trigger = ?", (finding, trigger)
        )
        return next((msgspec.json.decode(body, type=Finding) for (body,) in row.fetchall()), None)

    def keep_hit(self, trigger: str, grouping: str, finding: Finding, time_ns: int) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO trigger_hits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(finding.id, trigger, grouping, finding.rule, finding.episode, time_ns),
                *(encode(finding.release), finding.is_certain, msgspec.json.encode(finding)),
            ),
        )

    def drop_hit(self, trigger: str, finding: str) -> None:
        self._database.execute("DELETE FROM trigger_hits WHERE finding = ? AND trigger = ?", (finding, trigger))
        self._database.execute(
            """DELETE FROM trigger_members
            WHERE finding = ? AND (SELECT trigger FROM trigger_pages p WHERE p.page = trigger_members.page) = ?""",
            (finding, trigger),
        )

    def triggers_of(self, finding: str) -> list[str]:
        """Return the triggers that selected a finding, which need not be in the policy any more."""
        return [
            name for (name,) in self._database.execute("SELECT trigger FROM trigger_hits WHERE finding = ?", (finding,))
        ]

    def hits(self, trigger: str, grouping: str, since: int, until: int, window: int) -> list[TriggerHit]:
        """Return a grouping's hits in a period, in order of time.

        Of an episode with very many, it returns the first and the last in each stretch as long as `window`. A window
        that holds any hit of that episode holds one of those.
        """
        named = {"trigger": trigger, "grouping": grouping, "since": since, "until": until}
        by_episode: dict[str, set[TriggerHit]] = {}
        flooding: list[str] = []
        start: int | None = since
        while start is not None:
            where = f"episode NOT IN {each_of('flooding')} ORDER BY time_ns"
            with closing(self._hits(where, named | {"since": start, "flooding": listed(flooding)})) as rows:
                start = None
                for hit in map(TriggerHit._make, rows):
                    (own := by_episode.setdefault(hit.episode, set())).add(hit)
                    if len(own) > _MOST_HITS_AN_EPISODE:
                        flooding.append(hit.episode)
                        start = hit.time_ns
                        break
        for episode in flooding:
            by_episode[episode] = set(self._outermost_hits(named | {"episode": episode}, since, until, window))
        return sorted(chain(*by_episode.values()), key=lambda hit: (hit.time_ns, hit.finding))

    def _outermost_hits(self, named: dict[str, object], since: int, until: int, window: int) -> Iterator[TriggerHit]:
        """Yield an episode's first and last hit in each stretch, and its first and last certain one."""
        stretches = range(since, until + 1, window + 1)
        for start, which, order in product(stretches, ("true", "is_certain"), ("ASC", "DESC")):
            where = f"episode = :episode AND {which} ORDER BY time_ns {order} LIMIT 1"
            rows = self._hits(where, named | {"since": start, "until": min(start + window, until)})
            yield from map(TriggerHit._make, rows)

    def _hits(self, where: str, named: Mapping[str, object]) -> sqlite3.Cursor:
        query = f"""SELECT time_ns, episode, finding, release, is_certain
            FROM trigger_hits INDEXED BY trigger_hits_by_time
            WHERE trigger = :trigger AND time_ns BETWEEN :since AND :until AND grouping = :grouping AND {where}"""
        return self._database.execute(query, named)

    def has_hits(self) -> bool:
        return self._database.execute("SELECT 1 FROM trigger_hits LIMIT 1").fetchone() is not None

    def hit_ids(self, trigger: str) -> set[str]:
        return {
            name for (name,) in self._database.execute("SELECT finding FROM trigger_hits WHERE trigger = ?", (trigger,))
        }

    def groupings(self, trigger: str, since: int) -> list[str]:
        query = "SELECT DISTINCT grouping FROM trigger_hits WHERE trigger = ? AND time_ns >= ? ORDER BY 1"
        return [grouping for (grouping,) in self._database.execute(query, (trigger, since))]

    def open_page(self, trigger: str, kind: Kind, grouping: str, needed: int, first: str, now: int) -> Page:
        """Open a page. Its id comes from its `first` finding, so a pager can join the pages of two instances."""
        page = digest(trigger, kind, first)
        while self._database.execute("SELECT 1 FROM trigger_pages WHERE page = ?", (page,)).fetchone():
            page = digest(page)
        row = (page, trigger, kind, grouping, now - self._offset, now - self._offset, needed)
        self._database.execute("INSERT INTO trigger_pages VALUES (?, ?, ?, ?, ?, ?, 1, ?, 0, 0, '')", row)
        return Page(page, trigger, needed)

    def latest_page(
        self, trigger: str, kind: Kind, grouping: str, opened_after: int, joined_after: int = 0
    ) -> Page | None:
        row = self._database.execute(
            """SELECT page, trigger, needed FROM trigger_pages
            WHERE trigger = ? AND kind = ? AND grouping = ? AND opened_ns > ? AND joined_ns >= ? AND is_open
            ORDER BY opened_ns DESC LIMIT 1""",
            (trigger, kind, grouping, *(since and since - self._offset for since in (opened_after, joined_after))),
        ).fetchone()
        return Page(*row) if row else None

    def is_stormy(self, trigger: str, grouping: str, since: int, pages: int) -> bool:
        """Return whether that many incidents have paged since then, or an older storm has gone on."""
        query = """SELECT count(*) FROM trigger_pages WHERE trigger = ? AND kind = 'incident' AND grouping = ?
            AND opened_ns > ?"""
        (count,) = self._database.execute(query, (trigger, grouping, since - self._offset)).fetchone()
        return bool(count >= pages or self.latest_page(trigger, "storm", grouping, 0, since))

    def pages_with(self, trigger: str, finding: str) -> list[Page]:
        rows = self._database.execute(
            """SELECT page, trigger, needed FROM trigger_members CROSS JOIN trigger_pages USING (page)
            WHERE finding = ? AND trigger = ? AND is_open""",
            (finding, trigger),
        )
        return [Page(*row) for row in rows]

    def has_paged(self, trigger: str, finding: str) -> bool:
        """Tell whether a finding is on a page that is open, or on one that a person has resolved."""
        query = """SELECT 1 FROM trigger_members CROSS JOIN trigger_pages USING (page)
            WHERE finding = ? AND trigger = ? AND (is_open OR needed = 0) LIMIT 1"""
        return self._database.execute(query, (finding, trigger)).fetchone() is not None

    def closed_pages_with(self, trigger: str, finding: str) -> list[Page]:
        """Return a finding's pages that were resolved and still blame a release, as those that a person resolved do."""
        query = """SELECT page, trigger, needed FROM trigger_members CROSS JOIN trigger_pages p USING (page)
            WHERE finding = ? AND trigger = ? AND NOT is_open
                AND EXISTS (SELECT 1 FROM trigger_blames WHERE page = p.page)"""
        return [Page(*row) for row in self._database.execute(query, (finding, trigger))]

    def page_of_incident(self, trigger: str, rule: str, episode: str) -> Page | None:
        """Return an incident's open page. It is found by its members, which a late span may move to another episode."""
        row = self._database.execute(
            """SELECT p.page, p.trigger, needed FROM trigger_hits h INDEXED BY trigger_hits_by_incident
            CROSS JOIN trigger_members m ON m.finding = h.finding
            CROSS JOIN trigger_pages p ON p.page = m.page AND p.trigger = h.trigger
            WHERE episode = ? AND rule = ? AND h.trigger = ? AND is_open LIMIT 1""",
            (episode, rule, trigger),
        ).fetchone()
        return Page(*row) if row else None

    def add_members(self, page: Page, findings: Sequence[Finding], now: int) -> int:
        """Put findings on a page, and return the number of episodes that it has had by now."""
        rules = {finding.episode: finding.rule for finding in findings}
        added = sum(not self._has_member_in(page, *each) for each in rules.items())
        rows = ((page.id, finding.id) for finding in findings)
        self._database.executemany("INSERT OR IGNORE INTO trigger_members VALUES (?, ?)", rows)
        query = "UPDATE trigger_pages SET episodes = episodes + ?, joined_ns = ? WHERE page = ? RETURNING episodes"
        return int(self._database.execute(query, (added, now - self._offset, page.id)).fetchall()[0][0])

    def _has_member_in(self, page: Page, episode: str, rule: str) -> bool:
        """Tell whether a page has an episode. In a long one, the latest hits of `rule` show that soonest."""
        query = """SELECT 1 FROM trigger_hits h INDEXED BY trigger_hits_by_incident
            CROSS JOIN trigger_members m ON m.finding = h.finding AND m.page = ?1
            WHERE episode = ?2 AND trigger = ?3 AND {} LIMIT 1"""
        return any(
            self._database.execute(query.format(which), (page.id, episode, page.trigger, rule)).fetchone()
            for which in ("rule = ?4 ORDER BY h.rowid DESC", "rule != ?4")
        )

    def has_episodes(self, page: Page, needed: int, release: Release | None = None) -> bool:
        """Return whether enough episodes are left on the page; or, for a release, enough certain ones of its own."""
        query = f"""
            WITH on_the_page AS (
                SELECT DISTINCT episode FROM {_MEMBERS}
                WHERE page = :page AND (:release IS NULL OR (release = :release AND is_certain)) LIMIT :needed)
            SELECT count(*) FROM on_the_page"""
        named = {"page": page.id, "trigger": page.trigger, "needed": needed}
        (count,) = self._database.execute(query, named | {"release": release and encode(release)}).fetchone()
        return bool(count >= needed)

    def blames(self, page: Page) -> Blames:
        rows = self._database.execute("SELECT release, needed FROM trigger_blames WHERE page = ?", (page.id,))
        return {msgspec.json.decode(release, type=Release): needed for release, needed in rows}

    def blame(self, page: Page, blames: Blames) -> None:
        rows = [(page.id, encode(release), needed) for release, needed in blames.items()]
        self._database.executemany("INSERT OR IGNORE INTO trigger_blames VALUES (?, ?, ?)", rows)

    def lift_blames(self, page: Page, releases: Sequence[Release]) -> None:
        rows = [(page.id, encode(release)) for release in releases]
        self._database.executemany("DELETE FROM trigger_blames WHERE page = ? AND release = ?", rows)

    def next_decision_id(self, page: Page) -> str:
        query = "UPDATE trigger_pages SET decisions = decisions + 1 WHERE page = ? RETURNING decisions"
        return f"{page.id}-{self._database.execute(query, (page.id,)).fetchall()[0][0]}"

    def firing(self, page: Page) -> Decision:
        """Return the decision that opened the page."""
        (body,) = self._database.execute("SELECT firing FROM trigger_pages WHERE page = ?", (page.id,)).fetchone()
        return msgspec.json.decode(body, type=Decision)

    def keep_firing(self, page: Page, decision: Decision) -> None:
        self._database.execute(
            "UPDATE trigger_pages SET firing = ? WHERE page = ?", (msgspec.json.encode(decision), page.id)
        )

    def close(self, page: Page) -> None:
        """Close a page whose findings are gone, and lift its blames."""
        self._database.execute(
            "UPDATE trigger_pages SET is_open = 0, needed = max(needed, 1) WHERE page = ?", (page.id,)
        )
        self._database.execute("DELETE FROM trigger_blames WHERE page = ?", (page.id,))

    def close_as_dealt_with(self, page: Page) -> None:
        """Close a page whose findings were real and are resolved. The releases that it blames stay bad."""
        self._database.execute("UPDATE trigger_pages SET is_open = 0, needed = 0 WHERE page = ?", (page.id,))


@contextmanager
def in_memory() -> Iterator[TriggerState]:
    """Yield an empty state that belongs to no store."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(schema.TRIGGER_STATE)
        yield TriggerState(database)
