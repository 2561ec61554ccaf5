"""These helpers make the pieces that the reports of gate, replay, review and drift have in common."""

from collections.abc import Sequence

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.evidence.percentages import percent
from tracepolicy.model.text import counted
from tracepolicy.reports.audit_summary import stamp
from tracepolicy.reports.document import Block, Cell, Item, Table
from tracepolicy.reports.notes import not_shown
from tracepolicy.sql.frames import is_made_up


def first_rows(
    headings: Sequence[str], rows: Sequence[Sequence[Cell]], most: int | None, *, is_grid: bool = False
) -> list[Block]:
    """Return a table of the first `most` rows, and a note on how many are left out."""
    table = Table(headings, rows[:most], is_grid)
    hidden = len(rows) - len(table.rows)
    return [table, not_shown(hidden, "row")] if hidden else [table]


def first_items(items: list[Item], total: int, noun: str) -> list[Block]:
    """Return a list, and a note on how many of the `total` are left out of it."""
    return [items, not_shown(total - len(items), noun)] if total > len(items) else [items]


def traffic_in_words(audit: Audit) -> str:
    """Describe what was audited, such as `200 episodes with 1,164 calls, from ... to ...`."""
    text = f"{counted(audit.summary.episodes, 'episode')} with {counted(audit.summary.calls, 'call')}"
    if len(timed := audit.episodes.filter(~is_made_up(pl.col("start").dt.epoch("ns")))):
        first, last = timed.select(pl.col("start").min(), pl.col("end").max()).row(0)
        text += f", from {stamp(first)} to {stamp(last)}"
    return text if audit.scope.sample is None else f"{text} (a {percent(audit.scope.sample)} sample)"
