"""This module reads people's labels from a sheet, and matches them to the items of a queue."""

import os
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tracepolicy.evidence.review.sampling import with_ids
from tracepolicy.evidence.sheets import EPISODE_COLUMNS, LINE, Sheet, is_blank, read_sheet, with_episodes
from tracepolicy.model.errors import InputError
from tracepolicy.model.text import counted

LABEL = "is_violation"
ANSWER = "answer"  # in place of `LABEL`, in the queue of a question
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0"), False),
    "unsure": None,
}
# Not "correct" or "pass", which could be said of the agent or of the finding.
_MEANINGS = _ANSWERS | {"violation": True, "ok": False, "clean": False}


@dataclass(frozen=True)
class LabelFile:
    """A sheet of labels that has been read, but not yet matched to items."""

    sheet: Sheet
    labels: pl.Series  # by row; null if empty or unsure

    def apply(self, items: pl.DataFrame, names: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
        """Return the items, each with its `label` or null, and warnings.

        In a sheet with no `item` or `rule` column, a label applies to every item of its episode.
        """
        sheet = self.sheet
        if "item" in sheet.rows:
            keys, items = ["item"], items if "item" in items else with_ids(items)
            rows = sheet.rows.with_columns(pl.col("item").str.to_lowercase())
        else:
            keys, rows = ["episode", "rule"] if "rule" in sheet.rows else ["episode"], with_episodes(sheet, names)
        rows = rows.select(*keys, LINE, label=self.labels).drop_nulls("label")
        unmatched = rows.join(items, on=keys, how="anti", nulls_equal=True)[LINE].sort()
        if len(unmatched) == len(rows) > 0:
            raise InputError(
                f"{sheet.path}: no label is about these traces; give the policy and the traces that drew the queue"
            )
        given = (
            rows.join(items, on=keys, how="semi", nulls_equal=True)
            .group_by(keys)
            .agg(pl.col(LINE).min(), pl.col("label").unique())
        )
        disputed = given.filter(pl.col("label").list.len() > 1)[LINE].sort()
        agreed = given.filter(pl.col("label").list.len() == 1).select(*keys, pl.col("label").list.first())
        warnings = [
            f"{sheet.path}: left out {counted(len(lines), noun)} {why}, the first at line {lines[0]}"
            for lines, noun, why in (
                (unmatched, "label", "that this policy and these traces have no item for"),
                (disputed, "item", "labelled both yes and no"),
            )
            if len(lines)
        ]
        return items.join(agreed, on=keys, how="left", nulls_equal=True), warnings


def read_labels(path: str | os.PathLike[str], column: str | None, *, of_question: bool = False) -> LabelFile:
    """Read a sheet of labels. It raises `InputError` for a bad one, so call it before reading the traces."""
    sheet = read_sheet(path, ("item", *EPISODE_COLUMNS))
    if of_question and "item" not in sheet.rows:
        raise InputError(f"{sheet.path}: there is no column `item`; label the queue that `review --question` draws")
    usual, meanings, yes = (ANSWER, _ANSWERS, "yes") if of_question else (LABEL, _MEANINGS, "yes for a violation")
    labels = []
    for text, line in sheet.rows.select(sheet.column(column, (usual, "label"), "--label"), LINE).iter_rows():
        if not is_blank(text) and text.lower() not in meanings:
            raise sheet.fault(line, f"`{text}` is not a label; write {yes}, no, or unsure")
        labels.append(None if is_blank(text) else meanings[text.lower()])
    return LabelFile(sheet, pl.Series(labels, dtype=pl.Boolean))


def holds_labels(path: Path) -> bool:
    """Say whether someone has written a label or a note in this queue, even one that cannot be understood."""
    try:
        rows = read_sheet(path, (LABEL, ANSWER)).rows if path.is_file() else pl.DataFrame()
    except InputError:  # some other file, or a queue that was damaged as it was filled in
        with path.open("rb") as file:
            headings = file.readline().replace(b"\0", b"")
        return path.suffix.lower() == ".csv" and any(name.encode() in headings for name in (LABEL, ANSWER))
    return any(rows[name].count() for name in (LABEL, ANSWER, "note") if name in rows)
