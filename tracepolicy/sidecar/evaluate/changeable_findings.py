"""This module decides which findings a round may change, if it does not see all that its episodes ever had.

Only a span that has come may undo a finding. One that was left out, masked, lost or expired may not.
"""

import sqlite3
from collections.abc import Callable, Collection
from hashlib import sha256

import polars as pl

from tracepolicy.engine.missing_history import REASON
from tracepolicy.policy import Policy
from tracepolicy.store import finding_spans
from tracepolicy.store.windows import EpisodeWindow

_SPAN = ["trace_key", "span_id"]
Naming = Callable[[pl.DataFrame], pl.DataFrame]  # gives findings the ids under which they are stored


class ChangeableFindings:
    """The findings that a round may change: on rows from `judged_from` on, and earlier ones that wait for a span.

    `events` has the columns `trace_key` and `batch`. `partly_seen` are the episodes that lack something.
    """

    def __init__(
        self,
        database: sqlite3.Connection,
        policy: Policy,
        window: EpisodeWindow,
        events: pl.DataFrame,
        partly_seen: Collection[str],
    ) -> None:
        self._database, self._policy, self._partly_seen = database, policy, list(partly_seen)
        self._is_judged = pl.col("batch") >= window.judged_from
        traces = [trace.trace_key for trace in window.traces]
        self._standing = finding_spans.standing(
            database, policy.name, traces, window.rows.select(pl.col("start").min()).item() or 0
        )
        standing = self._standing.filter(pl.col("reason") != REASON)
        waits = (pl.col("state") == "waiting") & (pl.col("on_absence") | (pl.col("verdict") == "unverifiable"))
        waiting = standing.filter(waits).join(events.select(_SPAN), on=_SPAN, how="semi")
        judged = window.rows.select(*_SPAN, "batch").filter(self._is_judged)
        seen_whole = standing.filter(window.is_whole & ~pl.col("episode").is_in(self._partly_seen))
        self._inside = pl.concat([standing.join(judged, on=_SPAN, how="semi", nulls_equal=True), waiting, seen_whole])
        is_awaited = pl.struct(_SPAN).is_in(waiting.select(pl.struct(_SPAN)).to_series().implode())
        self.reported = events.select(self._is_judged | is_awaited).to_series()  # the events that get findings

    def narrow(self, found: pl.DataFrame, named: Naming) -> tuple[pl.DataFrame, dict[str, str]]:
        """Return the engine's findings that are to be stored, and the ids that they replace, with their rules."""
        found = named(found)
        forbidding = [rule.id for rule in self._policy.rules if rule.declared.forbids]
        now_unknown = found["id"].filter(found["verdict"] == "unverifiable").implode()
        was_certain = (pl.col("state") == "settled") & (pl.col("verdict") != "unverifiable")
        may_lack_its_grounds = (
            ~pl.col("on_absence") | pl.col("rule").is_in(forbidding) | pl.col("id").is_in(now_unknown)
        )
        replaced = self._inside.filter(
            ~(was_certain & may_lack_its_grounds & pl.col("episode").is_in(self._partly_seen))
        )
        is_new = self._is_judged & ~pl.col("id").is_in(self._standing["id"].implode())
        each = found.filter(pl.col("reason") != REASON, is_new | pl.col("id").is_in(replaced["id"].implode()))
        once = self._once(found.filter(reason=REASON), named)
        return pl.concat([each, once]), dict(replaced["id", "rule"].iter_rows())

    def _once(self, found: pl.DataFrame, named: Naming) -> pl.DataFrame:
        """Name these findings after their rule and episode, and drop those that are stored already."""
        names = found.select(pl.format("{}\n{}\n{}", "rule", "episode", "reason")).to_series()
        ids = [sha256(name.encode()).hexdigest()[:20] for name in names]
        found = named(found.with_columns(id=pl.Series(ids, dtype=pl.String)))
        return found.filter(~pl.col("id").is_in(finding_spans.known(self._database, found["id"].to_list())))
