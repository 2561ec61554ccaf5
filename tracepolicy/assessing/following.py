"""This module watches a store that a sidecar is writing, and gives the questions about the episodes that change."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import polars as pl

from tracepolicy.assessing.selecting import NEEDS, CallQuestion, call_questions, redactor_of, select
from tracepolicy.auditing.traces import ReportScope
from tracepolicy.events import Needs, build_events
from tracepolicy.events.coverage import judged_among
from tracepolicy.policy import Policy
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, judging_queue, windows
from tracepolicy.store.episodes import EPISODES, read_episodes
from tracepolicy.store.snapshot import Snapshot

_EPISODES_AT_ONCE = 200
_STATE = ["episode", "end_ns", "arrived", "calls", "model_calls"]


class StoreFollower:
    """A follower only reads the store. A new call waits for one more look, since its message may come later."""

    def __init__(
        self, folder: Path, policies: Sequence[Policy], scope: ReportScope, warn: Callable[[str], None]
    ) -> None:
        self._folder, self._scope, self._warn = folder, scope, warn
        self._policies = [each for each in policies if each.questions]
        self._redactor = redactor_of(policies)
        self._seen = self._given = EPISODES.to_frame().select(_STATE)
        self._mark: tuple[int, int] | None = None

    def again(self, episodes: Collection[str]) -> None:
        """Have the next look give these episodes' questions once more."""
        self._given = self._given.filter(~pl.col("episode").is_in(list(episodes)))

    def look(self) -> Iterator[list[CallQuestion]]:
        """Yield the questions about the episodes that had changed by the last look, some episodes at a time."""
        due = self._seen.join(self._given, on=_STATE, how="anti", nulls_equal=True, maintain_order="left")
        self._given = self._seen
        with Snapshot(self._folder) as snapshot:
            mark = index.last_batch(snapshot.database), judging_queue.length(snapshot.database)
            if mark != self._mark or mark[1]:
                episodes = read_episodes(snapshot.database, since=self._scope.since)
                self._seen, self._mark = episodes.filter(pl.col("calls") > 0).select(_STATE), mark
        for some in due.iter_slices(_EPISODES_AT_ONCE):
            yield from self._questions(dict(some.select("episode", "end_ns").iter_rows()))

    def _questions(self, ends: dict[str, int]) -> Iterator[list[CallQuestion]]:
        with Snapshot(self._folder) as snapshot:  # closed before anything is asked, so that the store can be tidied
            window = windows.latest(snapshot.database, snapshot.folder, episodes=list(ends))
        if window.is_whole and not window.partial:
            found = (each for policy in self._policies for each in self._of(policy, window.rows.select(SCHEMA.names())))
            yield [each for each in found if each.call["end_ns"] <= ends.get(each.call["episode"], 2**63)]
        elif len(pairs := list(ends.items())) > 1:
            yield from self._questions(dict(pairs[: len(pairs) // 2]))
            yield from self._questions(dict(pairs[len(pairs) // 2 :]))
        else:
            self._warn(f"the episode {pairs[0][0]} is too large or damaged to follow; assess it without --follow")

    def _of(self, policy: Policy, rows: pl.DataFrame) -> Iterator[CallQuestion]:
        events = build_events(rows, policy, Needs.of(policy) | NEEDS).table
        wanted = judged_among(events, self._scope.covers(events))
        seqs = events["seq"] if wanted is None else events["seq"].filter(wanted)
        return call_questions(policy, select(self._redactor, policy, events, seqs))
