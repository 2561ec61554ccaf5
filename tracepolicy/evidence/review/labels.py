"""This module reads people's labels, and estimates how often each rule is right and how much the rules miss."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tracepolicy.evidence.rates.violations import IS_VIOLATION
from tracepolicy.evidence.review.sampling import with_ids
from tracepolicy.evidence.review.triage import BY_TRIAGE
from tracepolicy.evidence.sheets import EPISODE_COLUMNS, LINE, Sheet, is_blank, read_sheet, with_episodes
from tracepolicy.evidence.statistics import interval
from tracepolicy.model.errors import InputError
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy

LABEL = "is_violation"
ANSWER = "answer"  # in place of `LABEL`, in the queue of a question
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0"), False),
    "unsure": None,
}
# Not "correct" or "pass", which could be said of the agent or of the finding.
_MEANINGS = _ANSWERS | {"violation": True, "ok": False, "clean": False}
_ESTIMATE = dict.fromkeys(("estimate", "low", "high"), pl.Float64())


class Estimate(NamedTuple):
    """An estimate, with its interval, of how many among `total` items are real violations."""

    total: int
    labelled: int
    confirmed: int
    estimate: float | None
    low: float
    high: float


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


def estimate(items: pl.DataFrame) -> Estimate:
    """Estimate the number of violations among items from a stratified sample of labels.

    A labelled item counts as its label says. The other items of a stratum are taken to have the rate of its labels. A
    stratum with no label widens the interval by its whole size. The interval is Clopper-Pearson's, at the size of a
    plain random sample that would be as precise as these strata.

    People choose what they triage, so those items are a stratum of their own, and stand for no others in the interval.
    """
    if BY_TRIAGE in items:
        items = items.with_columns(stratum=pl.when(pl.col(BY_TRIAGE).is_null()).then("stratum"))
    strata = items.group_by("stratum").agg(
        total=pl.len(), labelled=pl.col("label").count(), confirmed=pl.col("label").sum()
    )
    seen = strata.sort("stratum").filter(pl.col("labelled") > 0).drop("stratum").rows()
    labelled, confirmed = sum(row[1] for row in seen), sum(row[2] for row in seen)
    rest = sum(total - count for total, count, _ in seen)
    unseen = len(items) - labelled - rest
    if not rest:
        guess = confirmed + unseen * confirmed / labelled if labelled else None if unseen else 0.0
        return Estimate(len(items), labelled, confirmed, guess, confirmed, confirmed + unseen)
    rate = min(sum((total - count) * yes / count for total, count, yes in seen) / rest, 1)
    size = rest**2 / sum(total * (total - count) / count for total, count, _ in seen)
    low, high = interval(rate * size, size)
    guess = confirmed + (rest + unseen) * rate
    return Estimate(len(items), labelled, confirmed, guess, confirmed + rest * low, confirmed + rest * high + unseen)


def _by_episode(items: pl.DataFrame) -> pl.DataFrame:
    """Label each episode: yes if any of its items is a violation, and no only if all were labelled no."""
    return items.group_by("episode", "stratum").agg(pl.col(f"^(label|{BY_TRIAGE})$").any(ignore_nulls=False))


def precision(items: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Estimate the share of each rule's incidents that are real violations.

    The first row has no `rule`, and gives that share for the episodes in which any enforced rule found a violation.
    """
    violations = items.filter(IS_VIOLATION)
    estimates: dict[str | None, Estimate] = {None: estimate(_by_episode(violations.filter(~pl.col("shadow"))))}
    estimates |= {rule.id: estimate(violations.filter(rule=rule.id)) for rule in policy.rules}
    counts = dict.fromkeys(("incidents", "labelled", "confirmed"), pl.Int64())
    rows = [(rule, *each) for rule, each in estimates.items() if each.total]
    table = pl.DataFrame(rows, schema=pl.Schema({"rule": pl.String(), **counts, **_ESTIMATE}), orient="row")
    return table.with_columns(pl.col(list(_ESTIMATE)) / pl.col("incidents")).rename({"estimate": "precision"})


def misses(items: pl.DataFrame) -> Estimate:
    """Estimate how many episodes hold a real violation although no enforced rule found one."""
    return estimate(_by_episode(items.filter(~pl.col("violating"))))
