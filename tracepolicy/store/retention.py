"""This module decides what a store drops to keep within its age and its size, one short step at a time."""

import sqlite3
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Literal

from tracepolicy.store import (
    approvals,
    audit_log,
    disk_use,
    forwards,
    horizon,
    index,
    old_files,
    old_pages,
    reservations,
    services,
    silences,
)
from tracepolicy.store.disk_reserve import RESERVE_BYTES
from tracepolicy.store.segments import Segment
from tracepolicy.store.sql import FOREVER
from tracepolicy.store.writer import Store

Dropped = Literal["records", "decisions", "hits", "reservations", "forwards", "unjudged_traces", "updates", "pages"]
# These leave a violation unreported, so the store must not pass for clean after them.
PROBLEMS: dict[Dropped, str] = {
    "unjudged_traces": "spans were dropped before they had their verdicts; raise --retention-size",
    "pages": "pages were dropped before they were delivered; raise --retention-size",
}
SMALLEST_SIZE = 768 << 10  # an empty store takes about half of this
MOST_HEADROOM = 64 << 20  # for SQLite's log and free pages, and for what comes between two steps
_MOST_FREE_PAGES = 32 << 20  # bytes; new spans soon use as many again
_SLACK_IN_PAGES = 1.25  # rows leave the ends of their pages empty

Dropping = Callable[[sqlite3.Connection], int]


class Retention:
    """One store's retention. `age` counts from arrival, and `size` is that of the folder on disk.

    The audit log is never dropped. So that it cannot crowd out spans and pages, only a `share` of it counts.

    `flush` moves the tail into a file, and returns whether it held anything. `on_drop` is told of each file that goes.
    """

    def __init__(
        self, store: Store, age: int, size: int, flush: Callable[[], bool], on_drop: Callable[[Segment], None]
    ) -> None:
        self._store, self._age, self._size, self._flush, self._on_drop = store, age, size, flush, on_drop
        self.share = size // 10  # the most that goes at once, and what one kind of thing may keep while others go
        self._most = max(size - min(self.share, MOST_HEADROOM) - RESERVE_BYTES, size * 3 // 4, SMALLEST_SIZE)
        self.cache = disk_use.Cache(store.folder)
        self.dropped: Counter[Dropped] = Counter()  # the caller takes these
        self._after_file: list[Callable[[], bool]] = []
        self._last_measured, self._audit_log_size = 0, 0.0

    def size(self) -> int:
        """Return the bytes in use, less those that only wait for a sweep or for SQLite to use them again."""
        return disk_use.measure(self._store).data + self.cache.size

    def audit_log_excess(self) -> int:
        """Return the bytes of the audit log beyond its share, by which the folder may exceed its size."""
        with self._store.reading() as database:
            self._last_measured, more = audit_log.size_after(database, self._last_measured)
        self._audit_log_size += more * _SLACK_IN_PAGES
        return max(0, int(self._audit_log_size) - self.share)

    def _is_too_large(self) -> bool:
        return (over := self.size() - self._most) > 0 and over > self.audit_log_excess()

    def step(self) -> bool:
        """Drop a little of what has to go, and return whether anything did."""
        return self.go_on() or self._by_age() or (self._is_too_large() and self._by_size()) or self._shrink()

    def go_on(self) -> bool:
        """Go on with a file that has begun to go, and then with what is as old. Returns False once that is done."""
        with self._store.reading() as database:
            file = old_files.oldest(database)
            has_begun = file and old_files.is_being_dropped(database, file)
        if file and has_begun:
            return self._drop_file(file)
        while self._after_file and not self._after_file[0]():
            del self._after_file[0]
        return bool(self._after_file)

    def _by_age(self) -> bool:
        before = self._store.clock.ago(self._age)
        with self._store.transaction() as database:
            old_files.drop_problems(database, before)
            services.expire(database, before)
            silences.expire(database, self._store.clock.timeline.to_wall(before))
            approvals.expire(database, self._store.clock.timeline.to_wall(before))
            file = old_files.oldest(database)
            is_due = file and file.last_arrived < before and old_files.is_judged(database, file)
        if file and is_due:
            return self._drop_file(file)
        return self._drop("forwards", partial(forwards.expire, before=before))

    def _by_size(self) -> bool:
        """Drop what is of the least worth.

        History keeps a share at first, so that a target or an endpoint that is down does not stop the judging.
        """
        with self._store.reading() as database:
            file = old_files.oldest(database)
            has_more_history = file and old_files.memory_after(database, file) >= self.share
            history_begins = file.first_arrived if file else index.tail_since(database) or FOREVER
        offset, all_forwards = self._store.clock.timeline.offset, partial(forwards.expire, before=FOREVER)
        updates = partial(old_pages.drop_updates, offset=offset)
        return bool(
            (self.cache.size > self._size // 4 and self.cache.drop_oldest())
            or self._drop("decisions", partial(updates, before=history_begins, undelivered=False))
            or self._drop(None, partial(approvals.expire_beyond, now=self._store.clock.wall(), most=self.share))
            or (file and has_more_history and self._drop_file(file))
            or self._drop("forwards", lambda database: forwards.size(database) > self.share and all_forwards(database))
            or self._drop("reservations", partial(reservations.expire, before=history_begins))
            or self._drop("updates", partial(updates, before=history_begins, undelivered=True))
            or self.cache.drop_oldest()
            or (self._drop_file(file) if file else self._flush())
            or self._drop("decisions", partial(old_pages.drop_quiet, before=FOREVER, offset=offset))
            or self._drop("hits", partial(old_pages.drop_hits, before=FOREVER, offset=offset))
            or self._drop(None, horizon.drop_furthest)
            or self._drop("decisions", old_pages.drop_repeated)
            or self._drop("forwards", all_forwards)
            or self._drop("pages", old_pages.drop_undelivered)
        )

    def _drop_file(self, file: Segment) -> bool:
        with self._store.transaction() as database:
            unjudged, has_gone = old_files.drop_some(database, file)
            self._count("unjudged_traces", unjudged)
            self._count("records", file.count * has_gone)
        if has_gone:
            self._on_drop(file)
            self.cache.leave_out(file.name)
            before, offset = file.last_arrived, self._store.clock.timeline.offset
            self._after_file = [
                partial(self._drop, "decisions", partial(old_pages.drop_quiet, before=before, offset=offset)),
                partial(self._drop, "hits", partial(old_pages.drop_hits, before=before, offset=offset)),
                partial(self._drop, "reservations", partial(reservations.expire, before=file.first_arrived)),
            ]
        return True

    def _drop(self, what: Dropped | None, dropping: Dropping) -> bool:
        with self._store.transaction() as database:
            count = dropping(database)
            if what:
                self._count(what, count)
        return bool(count)

    def _count(self, what: Dropped, count: int) -> None:
        """Count what the open transaction drops, and note in it a loss that hides a violation."""
        if count:
            self._store.after_commit(partial(self.dropped.update, {what: count}))
            if what in PROBLEMS:
                self._store.note_problem(old_files.PLACE, PROBLEMS[what])

    def _shrink(self) -> bool:
        """Give SQLite's log and free pages back, if the folder is over its size or many pages are free."""
        use = disk_use.measure(self._store)
        over = sum(use) + self.cache.size + RESERVE_BYTES - self._size * 0.99  # the rest is for the small files
        is_over = over > 0 and over > self.audit_log_excess()
        # While a reader keeps the log, to free pages would only make that longer.
        if is_over and use.log:
            return self._store.empty_log()
        return use.free_pages > (0 if is_over else _MOST_FREE_PAGES) and disk_use.free_pages(self._store)
