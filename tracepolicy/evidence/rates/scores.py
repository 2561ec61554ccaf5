"""This module reads task scores, which say whether an outside evaluator found that an episode did its task.

A score is shown beside the policy's verdict, and never changes it.
"""

import math
import os
import re
from dataclasses import dataclass

import polars as pl

from tracepolicy.evidence.sheets import LINE, Sheet, is_blank, read_sheet, truth_of, with_episodes
from tracepolicy.model.errors import InputError, suggest
from tracepolicy.model.text import counted
from tracepolicy.policy import english

_USUAL_COLUMNS = ("score", "reward", "passed", "pass", "success", "utility")
_SCHEMA = {"episode": pl.String, "passed": pl.Boolean}


@dataclass(frozen=True)
class Scores:
    """Which episodes passed their task, and where that was read from."""

    passes: pl.DataFrame  # `episode` and `passed`, for the episodes that have a score
    source: str = ""  # where they came from, in words
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class ScoreFile:
    """A sheet of task scores that has been read, but not yet matched to episodes."""

    sheet: Sheet
    column: str
    passed: pl.Series  # by row

    def scores(self, names: pl.DataFrame, *, expect_all: bool) -> Scores:
        """Match the rows to episodes. `expect_all` is false when the audit leaves episodes out on purpose."""
        rows = with_episodes(self.sheet, names).select("episode", LINE, passed=self.passed)
        unmatched = rows.filter(pl.col("episode").is_null())[LINE]
        if len(unmatched) == len(rows) and expect_all:
            raise InputError(f"{self.sheet.path}: no row names an episode or a trace of the input")
        warnings = []
        if len(unmatched) and expect_all:
            warnings.append(
                f"{self.sheet.path}: no episode of the input matches {counted(len(unmatched), 'row')}, "
                f"the first at line {unmatched[0]}"
            )
        return Scores(_all_pass(rows), f"`{self.column}` in {self.sheet.path}", tuple(warnings))


def read_scores(path: str | os.PathLike[str], column: str | None, pass_at: float) -> ScoreFile:
    """Read a sheet of scores. It raises `InputError` for a bad one, so call it before reading the traces."""
    sheet = read_sheet(path)
    column = sheet.column(column, _USUAL_COLUMNS, "--score")
    texts, meanings = sheet.rows[column], {}
    for text, line in sheet.rows.select(column, LINE).unique(column, keep="first", maintain_order=True).iter_rows():
        try:
            meanings[text] = _passes(text, pass_at)
        except ValueError:
            hint = "write a number such as 0.5, or true or false, or leave it empty"
            raise sheet.fault(line, f"`{text}` is not a score; {hint}") from None
    return ScoreFile(sheet, column, pl.Series([meanings[text] for text in texts], dtype=pl.Boolean))


def _passes(text: str | None, pass_at: float) -> bool | None:
    if text is None or is_blank(text):
        return None
    if (truth := truth_of(text)) is not None:
        return truth
    number = text.removesuffix("%").strip().replace("\u2212", "-")
    if not re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):  # 1,000 could be one or a thousand
        number = number.replace(",", ".")
    if not math.isfinite(value := float(number)):
        raise ValueError(text)
    return (value / 100 if text.endswith("%") else value) >= pass_at


def with_responders(evaluations: pl.DataFrame, responses: pl.DataFrame) -> pl.DataFrame:
    """Give each evaluation the episode of the response that it names, since it may lie in the evaluator's trace.

    A response id that several episodes have, as with a cached or mocked model, is ignored.
    """
    if evaluations["response"].null_count() == len(evaluations):
        return evaluations
    named = responses.explode("response").join(evaluations, on="response", how="semi")
    responders = named.filter(pl.col("response").is_unique()).rename({"episode": "responder"})
    joined = evaluations.join(responders, on="response", how="left")
    return joined.with_columns(episode=pl.coalesce("responder", "episode")).drop("responder")


def evaluated(evaluations: pl.DataFrame, name: str | None, pass_at: float, *, expect_all: bool) -> Scores:
    """Read scores from the traces' `gen_ai.evaluation.result` events. A label such as pass wins over the number."""
    names = sorted(evaluations["name"].unique())
    if name is not None and name not in names:
        raise InputError(
            f"the traces hold no evaluation called `{name}`, and no --scores is given; {suggest(name, names)}"
        )
    chosen = names if name is None else [name]
    rows = evaluations.filter(pl.col("name").is_in(chosen))
    rows, unmatched = rows.drop_nulls("episode"), rows.filter(pl.col("episode").is_null().all().over("response"))
    by_label = pl.Series([truth_of(label or "") for label in rows["label"]], dtype=pl.Boolean)
    rows = rows.with_columns(passed=pl.coalesce(by_label, pl.col("value") >= pass_at))
    warnings = []
    if unread := rows["passed"].null_count():
        warnings.append(f"{counted(unread, 'evaluation')} had neither a number nor a label such as pass or fail")
    if expect_all and (lost := unmatched["response"].n_unique()):
        warnings.append(f"{counted(lost, 'evaluated response')} could not be tied to one episode by gen_ai.response.id")
    source = f"the traces' {english.joined(chosen, 'and')} evaluations" if chosen else ""
    return Scores(_all_pass(rows), source, tuple(warnings))


def _all_pass(rows: pl.DataFrame) -> pl.DataFrame:
    """Combine each episode's scores. It passes only if all of them do."""
    return rows.drop_nulls(list(_SCHEMA)).group_by("episode").agg(pl.col("passed").all())
