"""This module gives the outermost span of a call what the inner spans of the same call add to it."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracepolicy.events.coverage import is_covered
from tracepolicy.events.tree import Mask, Rows, mask_of
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.policy.applies_to import AppliesTo
from tracepolicy.sql.frames import is_among, is_known, repeated, set_where, with_series

_SUPPLIED = ("call_id", "args_digest", "error", "decision", "user", "tenant", "agent")
_OF_THE_SERVICE = ("service", "service_version", "environment", "resource")
_CONTENT = {
    "args_state": ("args", "args_state", "args_text", "args_key"),
    "result_state": ("result", "result_state", "result_text"),
}
_FULLNESS = {"known": 3, "cut": 2, "unparsed": 2, "masked": 1}


class _SpansOfCalls:
    """The spans of the calls that have several, by call and with the outermost first."""

    def __init__(self, facts: pl.DataFrame, is_inner: Mask, depths: Rows) -> None:
        calls = facts["call"].to_numpy()
        members = np.union1d(np.flatnonzero(is_inner), calls[is_inner])
        self.rows = members[np.lexsort((depths[members], calls[members]))]
        self._facts, self._calls = facts, calls[self.rows]
        self._starts = np.flatnonzero(np.diff(self._calls, prepend=-1))
        self.outermost = self.rows[self._starts]
        self.innermost = self.rows[np.append(self._starts[1:], len(self.rows)) - 1]

    def best(self, scores: NDArray[np.bool_ | np.int64]) -> Rows:
        """Return for each call the outermost of its spans with the highest score. There is a score for every record."""
        return self.rows[np.lexsort((-scores[self.rows].astype(np.int64), self._calls))[self._starts]]

    def taken_from(self, chosen: Rows, *names: str) -> Iterator[pl.Series]:
        """Yield these columns, with the values of each call's chosen span on its outermost one."""
        if (chosen != self.outermost).any():
            sources = np.arange(len(self._facts), dtype=np.uint32)
            sources[self.outermost] = chosen
            places = pl.Series(sources)
            yield from (self._facts[name][places] for name in names)


def merged_calls(facts: pl.DataFrame, is_inner: Mask, depths: Rows, applies_to: AppliesTo | None) -> pl.DataFrame:
    """Return the facts with each outermost span standing for all the spans that have its row as their `call`."""
    spans = _SpansOfCalls(facts, is_inner, depths)
    columns = [_outcomes(facts["outcome"], spans), *spans.taken_from(spans.innermost, "blocked_by")]
    for name in _SUPPLIED:
        if 0 < facts[name].null_count() < len(facts):
            columns += spans.taken_from(spans.best(mask_of(is_known(facts[name]))), name)
    for state, names in _CONTENT.items():
        fullness = np.select([mask_of(facts[state] == each) for each in _FULLNESS], list(_FULLNESS.values()))
        columns += spans.taken_from(spans.best(fullness), *names)
    if applies_to:
        # A tool server's policy must see the calls that it served, though another service's span is around each.
        columns += spans.taken_from(spans.best(mask_of(is_covered(facts, applies_to))), *_OF_THE_SERVICE)
    if "attributes" in facts:
        columns.append(_attributes(facts, spans))
    return with_series(facts, *columns)


def _outcomes(outcomes: pl.Series, spans: _SpansOfCalls) -> pl.Series:
    """Merge the outcomes. A call did not run if its innermost span says so, and else failed if any of its spans did."""
    innermost = outcomes[spans.innermost]
    merged = set_where(outcomes[spans.outermost] == UNKNOWN, repeated("ok", len(innermost)), UNKNOWN)
    merged = set_where(outcomes[spans.best(mask_of(outcomes == "failed"))] == "failed", merged, "failed")
    return outcomes.scatter(spans.outermost, innermost.zip_with(is_among(innermost, ("blocked", "paused")), merged))


def _attributes(facts: pl.DataFrame, spans: _SpansOfCalls) -> pl.Series:
    """Merge the attributes. The last entry of a key wins, so the outermost span's go last."""
    entries = pl.col("attributes").reverse().list.explode(empty_as_null=False, keep_nulls=False)
    merged = facts["call", "attributes"][spans.rows].group_by("call", maintain_order=True).agg(entries)
    sources = np.arange(len(facts))
    sources[spans.outermost] = len(facts) + np.arange(len(merged))
    return pl.concat([facts["attributes"], merged["attributes"]])[sources]
