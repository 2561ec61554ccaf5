"""This module takes the records that were chosen out of the files, and all that was worked out from them."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.store import (
    accounts,
    audit_log,
    forgotten,
    history,
    index,
    judging_queue,
    limit_groups,
    reservations,
)
from tracepolicy.store.erasure import forwarded
from tracepolicy.store.erasure.approvals import erase_approvals
from tracepolicy.store.erasure.decisions import erase_from_decisions
from tracepolicy.store.erasure.notes import Mentions, erase_notes, quoted_findings
from tracepolicy.store.erasure.quoting import QuotingFindings
from tracepolicy.store.erasure.selection import ErasureSelection, Spellings
from tracepolicy.store.judging_queue import BACKLOG
from tracepolicy.store.layout import CACHE, SPANS
from tracepolicy.store.row_sizes import row_sizes
from tracepolicy.store.segments import UNREADABLE, Segment, read_file, write_file
from tracepolicy.store.sql import EACH, listed
from tracepolicy.store.writer import Store


@dataclass(frozen=True)
class Erased:
    """What a request deleted. The sidecar of an earlier release gives none of the fields that have a default."""

    episodes: list[str]  # those that lost records
    traces: int
    records: int
    findings: int
    unmatched: list[str]  # the episodes and users that the store does not know
    shared: list[str] = field(default_factory=list)  # those of `episodes` of which other records stay
    unowned: int = 0  # the records that stay in those although they name no user
    forwarded: int = 0  # the records that waited to be forwarded
    missing: list[str] = field(default_factory=list)  # the files that were to be gone through, and are not there
    damaged: list[str] = field(default_factory=list)  # those that are there and cannot be read
    notes: int = 0  # the entries of the audit log that lost what a person wrote
    silences: int = 0  # those that were removed, since they were only for these ids


@dataclass
class _RowCounts:
    """What the files held of each trace that may have a chosen record."""

    deleted: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)
    kept_memory: Counter[str] = field(default_factory=Counter)


def erase(store: Store, episodes: Spellings, users: Spellings, *, dry_run: bool, by: str) -> Erased:
    """Delete these episodes and users from a store whose tail is empty, and log that, in one transaction."""
    with store.transaction() as database:
        selection = ErasureSelection(database, store.folder, episodes, users)
        selection.add_forwarded()
        selection.count_unowned_traces()
        quoting = QuotingFindings(database, selection.traces, selection.episodes)
        counts = _rewrite_files(store, selection, quoting, dry_run=dry_run)
        # A trace that was to go whole does so, even if its rows are in a file that cannot be read.
        gone = {*counts.deleted, *selection.whole} - counts.kept.keys()
        cut = counts.deleted.keys() & counts.kept.keys()
        findings = quoting.findings(gone, cut)
        touched = index.likely_episodes(database, gone | cut)
        remaining = {name for name in touched - selection.episodes if index.likely_traces(database, [name]) - gone}
        mentions, now = Mentions(selection.users | selection.episodes), store.clock.wall()
        quoted = findings | quoted_findings(database, selection.users, selection.episodes)
        if dry_run:
            database.execute("SAVEPOINT trial")
            erase_approvals(database, selection.episodes, selection.users, mentions, now)
            notes = erase_notes(database, mentions, quoted, by=by, now=now)
            database.execute("ROLLBACK TO trial")
            queued = sum(int(selection.goes(rows).sum()) for rows in forwarded.as_rows(database))
        else:
            forgotten.note_names(database, selection.users, selection.episodes, now)
            queued = forwarded.erase(database, selection.goes)
            # A call that was allowed may have no span yet.
            reservations.erase(database, selection.episodes, selection.users)
            erase_approvals(database, selection.episodes, selection.users, mentions, now)
            erase_from_decisions(database, quoted)
            database.execute(f"DELETE FROM findings WHERE id IN {EACH}", [listed(findings)])
            notes = erase_notes(database, mentions, quoted, by=by, now=now)
            history.mark_trimmed(database, gone | cut)
            history.drop_traces(database, gone)
            _reindex(database, selection, {key: (counts.kept[key], counts.kept_memory[key]) for key in cut})
            judging_queue.add(database, index.traces_of(database, remaining) - cut, store.clock())
            accounts.drop_unused_keys(database)
            for name in selection.lost:
                shutil.rmtree((store.folder / CACHE / name).with_suffix(""), ignore_errors=True)
            amounts = {"users": len(users), "episodes": len(touched), "traces": len(gone | cut)}
            amounts |= {"records": counts.deleted.total(), "findings": len(findings), "forwarded": queued}
            audit_log.append(database, now, by, "forget", "store", {**amounts, "erased_entries": notes.entries})
    asked = ((episodes, selection.found_episodes | mentions.found), (users, selection.found_users | mentions.found))
    damaged = {name for name in selection.lost if (store.folder / SPANS / name).exists()}
    return Erased(
        episodes=sorted(touched),
        traces=len(gone | cut),
        records=counts.deleted.total(),
        findings=len(findings),
        unmatched=[name for names, found in asked for name, spellings in names.items() if not spellings & found],
        shared=sorted(remaining),
        unowned=selection.unowned,
        forwarded=queued,
        missing=sorted(selection.lost.keys() - damaged),
        damaged=sorted(damaged),
        notes=len(notes.entries),
        silences=notes.ended_silences,
    )


def _files_with(database: sqlite3.Connection, traces: Collection[str]) -> Iterator[Segment]:
    query = f"SELECT DISTINCT first_batch, last_batch FROM traces WHERE trace_key IN {EACH}"
    ranges = pl.DataFrame(
        database.execute(query, [listed(traces)]), {"first": pl.Int64, "last": pl.Int64}, orient="row"
    )
    for file in index.files(database):
        if ((ranges["first"] <= file.last_batch) & (ranges["last"] >= file.first_batch)).any():
            yield file


def _rewrite_files(store: Store, selection: ErasureSelection, quoting: QuotingFindings, *, dry_run: bool) -> _RowCounts:
    """Put in place of each file that has chosen rows one that has not. Only one is in memory at a time."""
    folder, counts = store.folder / SPANS, _RowCounts()
    with store.transaction() as database:
        for file in _files_with(database, selection.traces):
            try:
                rows = read_file(folder / file.name)
            except UNREADABLE:
                selection.lost.setdefault(file.name, [])
                continue
            keys = pl.Series([key for key in rows["trace_key"].unique() if key in selection.traces], dtype=pl.String)
            if (places := rows["trace_key"].is_in(keys.implode()).arg_true()).is_empty():
                continue
            own = rows[places]
            goes = selection.goes(own, counts=True)
            deleted, kept = own.filter(goes), own.filter(~goes)
            quoting.note(deleted, kept)
            counts.deleted.update(deleted["trace_key"])
            counts.kept.update(kept["trace_key"])
            sizes = kept.select("trace_key", row_sizes(kept)).group_by("trace_key").sum()
            counts.kept_memory.update(dict(sizes.iter_rows()))
            if len(deleted) and not dry_run:
                forgotten.note_records(database, deleted, selection.whole, store.clock.wall())
                left = rows.filter(pl.repeat(True, len(rows), eager=True).scatter(places.filter(goes), False))
                extent = (file.first_batch, file.last_batch), (file.first_arrived, file.last_arrived)
                new = [write_file(folder, left, *extent)] if len(left) else []
                store.written.update(each.name for each in new)
                history.swap(database, [file], new)
    return counts


def _reindex(database: sqlite3.Connection, selection: ErasureSelection, sizes: dict[str, tuple[int, int]]) -> None:
    """Note the count and the memory of the traces that lost some rows, and take the forgotten ids off the index.

    What was summed up from all their rows goes too, and comes back when they are judged again.
    """
    query = f"""UPDATE traces
        SET count = ?, memory = ?, dirty = coalesce(dirty, {BACKLOG} + first_batch), unjudged_batch = first_batch
        WHERE trace_key = ?"""
    database.executemany(query, [(*size, key) for key, size in sizes.items()])
    limit_groups.drop_traces(database, sizes)
    for table in ("accounts", "log_lines"):
        database.execute(f"DELETE FROM {table} WHERE trace_key IN {EACH}", [listed(sizes)])
    database.execute(f"DELETE FROM users WHERE user IN {EACH}", [listed(selection.users)])
    # A finding from before format 4 took the user of its trace, who need not be that of its own event.
    query = f"UPDATE findings SET user = NULL, body = json_replace(body, '$.user', NULL) WHERE user IN {EACH}"
    database.execute(query, [listed(selection.users)])
    for table in ("links", "hints", "episodes", "episode_services"):
        database.execute(f"DELETE FROM {table} WHERE episode IN {EACH}", [listed(selection.episodes)])
