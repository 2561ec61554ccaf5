"""This module chooses the records that `forget` deletes.

An episode in which no other user appears goes whole. From one that is shared, only the user's own records go: a trace
that names nobody else goes whole, and one that does is gone through record by record.
"""

import sqlite3
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import polars as pl

from tracepolicy.events.episodes import NO_TRACE
from tracepolicy.events.facts import read_field
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.policy.digest import digest_of
from tracepolicy.sql.frames import is_one_of
from tracepolicy.store import index, judging_queue, log_lines
from tracepolicy.store.erasure import forwarded
from tracepolicy.store.erasure.owners import (
    FORGOTTEN,
    OTHER,
    in_their_order,
    label_spans,
    labels,
    labels_of_spans,
)
from tracepolicy.store.log_lines import IS_GROUP
from tracepolicy.store.policies import recall
from tracepolicy.store.segments import no_rows
from tracepolicy.store.sql import EACH, listed

Spellings = Mapping[str, set[str]]  # each id that was asked for, with the ways in which the store may spell it
_TRACES_AT_ONCE = 20_000
_HAS_AN_ID = "trace_key NOT GLOB '*-*'"  # only the keys of log records that name no trace have a hyphen


class ErasureSelection:
    """The records of some episodes and users, in a store whose tail is empty. It lasts for one transaction."""

    def __init__(self, database: sqlite3.Connection, folder: Path, episodes: Spellings, users: Spellings) -> None:
        self._database, self._folder, policies = database, folder, recall(database)
        # There is one of these for each way in which the policies name episodes.
        self._namers = list({digest_of(each.episode): each for each in policies}.values())
        self._has_expression = any(each.episode for each in policies)
        self._named: set[str] = set().union(*episodes.values())
        self.users: set[str] = set().union(*users.values())
        self.lost: dict[str, list[str]] = {}  # the files that could not be read
        self._index_unjudged()

        own = self._keys(f"SELECT trace_key FROM users WHERE user IN {EACH} AND NOT {IS_GROUP}", self.users)
        theirs = index.likely_episodes(database, own) - self._named
        self.shared = {episode for episode in theirs if episode == NO_TRACE or self._has_other_users(episode)}
        self.episodes = self._named | (theirs - self.shared)  # these go whole
        linked = index.likely_traces(database, self.episodes)
        groups = log_lines.groups(database, None if self._has_plain_lines() else self.users)
        self.traces = own | linked | groups  # all that may have a chosen record

        crowded = self._with_other_users(own)
        mixed = self._with_ids(crowded | self._in_other_episodes(linked)) - (own - crowded)
        if self._has_expression:  # a trace's parts cannot be told apart without building all its events
            mixed -= linked
        self.whole = pl.Series(list(self._with_ids(self.traces) - mixed), dtype=pl.String).sort()
        self._in_episodes, self._crowded = mixed & linked, crowded
        self._spans = label_spans(self._rows(mixed), self.users, self.episodes)
        self.found_users = self._keys(f"SELECT DISTINCT user FROM users WHERE user IN {EACH}", self.users)
        self.found_episodes = {name for name in self._named if index.likely_traces(database, [name])}
        self.unowned = 0  # the records that stay, though they are among the user's and name nobody

    def _keys(self, query: str, *values: Collection[str]) -> set[str]:
        return {key for (key,) in self._database.execute(query, list(map(listed, values)))}

    def _episodes_of(self, records: Records) -> pl.Series:
        """Return each record's episode: one that goes, if any policy puts it in such a one."""
        first, *others = (episodes_of(records, each) for each in self._namers)
        for other in others:
            first = other.zip_with(is_one_of(other, self.episodes).fill_null(False), first)
        return first

    def _with_ids(self, traces: Collection[str]) -> set[str]:
        return self._keys(f"SELECT trace_key FROM traces WHERE trace_key IN {EACH} AND {_HAS_AN_ID}", traces)

    def _rows(self, traces: Collection[str]) -> Iterator[pl.DataFrame]:
        """Yield these traces' rows, at most a file of them at a time."""
        yield no_rows()
        query = f"SELECT trace_key, first_batch, last_batch FROM traces WHERE trace_key IN {EACH} ORDER BY first_batch"
        found = self._database.execute(query, [listed(traces)])
        while some := found.fetchmany(_TRACES_AT_ONCE):
            ranges = {trace_key: (first, last) for trace_key, first, last in some}
            yield from index.stored_rows(self._database, self._folder, ranges, lost=self.lost)

    def _index_unjudged(self) -> None:
        """Find the users and the episodes of the traces that wait to be judged, or that could not be."""
        database = self._database
        unjudged = self._keys(
            f"""SELECT trace_key FROM traces t WHERE NOT {IS_GROUP}
                AND (dirty IS NOT NULL OR set_aside OR EXISTS (SELECT 1 FROM hints WHERE trace_key = t.trace_key)
                     OR NOT EXISTS (SELECT 1 FROM links WHERE trace_key = t.trace_key))"""
        )
        for rows in filter(len, self._rows(unjudged)):
            records = in_their_order(rows)
            own = rows.select("trace_key", user=read_field(records, "user"))
            found = pl.concat(own.with_columns(episode=episodes_of(records, each)) for each in self._namers)
            index.add_users(database, found.select("trace_key", "user").drop_nulls().unique().rows())
            # Another part of a trace may name its conversation.
            named = found.select("episode", "trace_key").filter(pl.col("episode") != pl.col("trace_key"))
            judging_queue.add_hints(database, named.unique().rows())
        query = f"""SELECT * FROM {EACH}
            EXCEPT SELECT trace_key FROM hints WHERE trace_key IN {EACH}
            EXCEPT SELECT trace_key FROM links WHERE trace_key IN {EACH}"""
        nameless = self._keys(query, unjudged, unjudged, unjudged)
        judging_queue.add_hints(database, [(key, key) for key in self._with_ids(nameless)])

    def _has_other_users(self, episode: str) -> bool:
        query = f"""
            WITH linked AS (SELECT trace_key FROM links WHERE episode = ?1
                            UNION ALL SELECT trace_key FROM hints WHERE episode = ?1)
            SELECT 1 FROM linked CROSS JOIN users USING (trace_key)
            WHERE NOT {IS_GROUP} AND user NOT IN {EACH} LIMIT 1"""
        return self._database.execute(query, [episode, listed(self.users)]).fetchone() is not None

    def _with_other_users(self, traces: Collection[str]) -> set[str]:
        query = f"SELECT trace_key FROM users WHERE trace_key IN {EACH} AND +user NOT IN {EACH}"
        return self._keys(query, traces, self.users)

    def _in_other_episodes(self, traces: Collection[str]) -> set[str]:
        test = f"trace_key IN {EACH} AND +episode NOT IN {EACH}"
        query = f"SELECT trace_key FROM links WHERE {test} UNION SELECT trace_key FROM hints WHERE {test}"
        return self._keys(query, *2 * [traces, self.episodes])

    def _has_plain_lines(self) -> bool:
        """Tell whether plain lines may be in the episodes that go. The index does not say which are."""
        return NO_TRACE in self.episodes or bool(self.episodes and self._has_expression)

    def count_unowned_traces(self) -> None:
        """Add to `unowned` the records of the shared episodes' traces that name no user at all."""
        query = f"""
            WITH linked AS (SELECT trace_key FROM links WHERE episode IN {EACH}
                            UNION SELECT trace_key FROM hints WHERE episode IN {EACH})
            SELECT trace_key, count FROM linked CROSS JOIN traces t USING (trace_key)
            WHERE NOT {IS_GROUP} AND NOT EXISTS (SELECT 1 FROM users WHERE trace_key = t.trace_key)"""
        found = self._database.execute(query, 2 * [listed(self.shared - {NO_TRACE})])
        self.unowned += sum(count for key, count in found if key not in self.traces)

    def add_forwarded(self) -> None:
        """Take in the traces that only the forwarding queue shows to be concerned, since retention took their spans."""
        strays: set[str] = set()
        linked: set[str] = set()
        for rows in forwarded.as_rows(self._database):
            records, ids = in_their_order(rows), rows["trace_id"]
            is_users = is_one_of(read_field(records, "user"), self.users)
            is_in_episode = is_one_of(self._episodes_of(records), self.episodes)
            strays.update(ids.filter(is_users | is_in_episode).drop_nulls())
            linked.update(ids.filter(is_in_episode).drop_nulls())
        if strays := strays - self.traces:
            parts = (rows.filter(is_one_of(rows["trace_id"], strays)) for rows in forwarded.as_rows(self._database))
            self._spans = pl.concat([self._spans, label_spans(parts, self.users, self.episodes)]).sort("span")
            self._in_episodes |= strays & linked

    def goes(self, rows: pl.DataFrame, *, counts: bool = False) -> pl.Series:
        """Tell which of these rows of the span table are chosen. With `counts`, note the unowned that stay."""
        ids = rows["trace_id"]
        if not (is_open := ~_is_among(ids, self.whole)).any():
            return ~is_open
        rest = rows.filter(is_open)
        records, is_loose = in_their_order(rest), rest["trace_id"].is_null()
        users, conversations = read_field(records, "user"), read_field(records, "conversation")
        if is_loose.any():
            conversations = self._episodes_of(records).zip_with(is_loose, conversations)
        spans = labels_of_spans(rest, self._spans)
        user = labels(users, self.users).fill_null(spans["user"])
        conversation = labels(conversations, self.episodes).fill_null(spans["conversation"])
        is_users = (user == FORGOTTEN) | ((rest["record"] == "event") & (spans["user"] == FORGOTTEN))
        is_in_traces = is_one_of(rest["trace_id"], self._in_episodes) & conversation.ne_missing(OTHER)
        # A user's own episode may have plain lines of others, which the index does not show.
        is_in_logs = is_loose & (is_one_of(conversations, self._named) | ((conversation == FORGOTTEN) & user.is_null()))
        goes = (is_users | is_in_traces | is_in_logs).fill_null(False)
        self.found_users.update(users.filter(goes).drop_nulls().unique())
        self.found_episodes.update(conversations.filter(goes).drop_nulls().unique())
        if counts:
            is_shared = is_one_of(rest["trace_id"], self._crowded) | is_one_of(conversations, self.shared - {NO_TRACE})
            self.unowned += int((~goes & user.ne_missing(OTHER) & is_shared).sum())
        return (~is_open).scatter(is_open.arg_true(), goes)


def _is_among(values: pl.Series, ordered: pl.Series) -> pl.Series:
    """Tell which values are in a sorted series, at a cost that hardly grows with that."""
    if ordered.is_empty():
        return pl.repeat(False, len(values), eager=True)
    return ordered.gather(ordered.search_sorted(values.fill_null("")).clip(0, len(ordered) - 1)).eq_missing(values)
