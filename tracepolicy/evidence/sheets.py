"""This module reads CSV files of scores or labels as people and spreadsheets save them.

One column must say which episode or item each row is about.
"""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tracepolicy.model.errors import InputError, suggest
from tracepolicy.support.files import decode_text

LINE = "(line)"  # the column that holds each row's line number
EPISODE_COLUMNS = (
    *("episode", "episode_id", "conversation_id", "gen_ai_conversation_id", "conversation"),
    *("session_id", "thread_id", "run_id", "trace_id", "id"),
)
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 30
_LONGEST_CELL = 2**24
_INVISIBLE = " \t\r\n\xa0\u200b\u202f\ufeff"
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "compressed",
    b"PAR1": "Parquet",
}
_YES = ("yes", "y", "true", "t", "pass", "passed", "success", "correct")
_NO = ("no", "n", "false", "f", "fail", "failed", "failure", "incorrect")
_BLANK = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014", "?")


@dataclass(frozen=True)
class Sheet:
    """The rows of a CSV file, each with its line number for error messages."""

    path: str
    rows: pl.DataFrame  # all text, trimmed, null where empty; headings as `heading` spells them

    def column(self, asked: str | None, usual: Sequence[str], option: str) -> str:
        """Return the column that the user named, or else the first usual one. Raise `InputError` if there is none."""
        present = [name for name in self.rows.columns if name != LINE]
        if found := next((name for name in ([heading(asked)] if asked else usual) if name in present), None):
            return found
        if asked:
            raise InputError(f"{self.path}: there is no column `{asked}`; {suggest(asked, present)}")
        raise InputError(
            f"{self.path}: no column is called {' or '.join(usual)}; give {option} one of: {', '.join(present)}"
        )

    def fault(self, line: int, problem: str) -> InputError:
        """Return an error that names this file and line."""
        return InputError(f"{self.path}:{line}: {problem}")


def heading(text: str) -> str:
    """Normalise a column's heading, so that `Trace ID`, `trace.id` and `traceId` are all `trace_id`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)).strip("_").lower()


def truth_of(text: str) -> bool | None:
    """Read a word such as `pass` or `no` as a boolean, or return None if it is no such word."""
    return True if text.lower() in _YES else False if text.lower() in _NO else None


def is_blank(text: str | None) -> bool:
    return text is None or text.lower() in _BLANK


def read_sheet(path: str | os.PathLike[str], keys: Sequence[str] = EPISODE_COLUMNS) -> Sheet:
    """Read a CSV file, whose headings are in the first row that has one of `keys`. Raise `InputError` if it cannot."""
    name = os.fspath(path)
    text = _text_of(name)
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    for delimiter in _DELIMITERS:
        records = _records(name, text, delimiter)
        try:
            for _, (_, cells) in zip(range(_MOST_TITLE_ROWS), records, strict=False):
                headings = list(map(heading, cells))
                if sum(map(bool, headings)) > 1 and not set(keys).isdisjoint(headings):
                    break
            else:
                continue
        except InputError:  # quotes make no sense under the wrong delimiter
            continue
        return Sheet(name, _table(name, headings, records))
    raise InputError(f"{name}: found no row of headings with a column called {', '.join(keys[:-1])} or {keys[-1]}")


def _text_of(name: str) -> str:
    try:
        data = Path(name).read_bytes()
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from error
    if kind := next((kind for magic, kind in _NOT_TEXT.items() if data.startswith(magic)), None):
        raise InputError(f"{name}: this file is {kind}; save it as CSV")
    try:
        text = decode_text(data)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # Excel's plain "CSV" in western Europe and the Americas
    return text.rstrip("\x1a\0")


def _records(name: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, with the line on which it starts."""
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), 1
    has_odd_quote, trimmed = text.count('"') % 2, text.rstrip()
    try:
        for record in reader:
            cells = [cell.strip(_INVISIBLE) for cell in record]
            if reader.line_num > line and has_odd_quote and trimmed.endswith(cells[-1]):
                raise InputError(f"{name}:{line}: a quote is opened and never closed")
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}:{line}: not CSV: {error}") from error


def _table(name: str, headings: list[str], records: Iterator[tuple[int, list[str]]]) -> pl.DataFrame:
    if twice := next((each for each in headings if each and headings.count(each) > 1), None):
        raise InputError(f"{name}: two columns are called `{twice}`; rename one")
    lines, rows = [], []
    for line, cells in records:
        if any(cells[len(headings) :]):
            raise InputError(f"{name}:{line}: more cells than there are headings; put quotes round a cell with a comma")
        if heading(cells[0]) != headings[0] or list(map(heading, cells)) != headings:  # files joined end to end
            lines.append(line)
            rows.append([cell or None for cell in cells[: len(headings)]] + [None] * (len(headings) - len(cells)))
    columns = {each: [row[at] for row in rows] for at, each in enumerate(headings) if each}
    table = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
    return table.with_columns(pl.Series(LINE, lines, dtype=pl.Int64))


def with_episodes(sheet: Sheet, names: pl.DataFrame) -> pl.DataFrame:
    """Return the rows, each with its `episode` or null. `names` has each `name` that an `episode` goes by."""
    rows = sheet.rows
    names = names.unique().filter(pl.col("name").is_unique())
    found = pl.Series([None], dtype=pl.String).new_from_index(0, len(rows))
    # The column that names the most episodes is tried first, since a `run_id` or an `id` may be of something else.
    candidates = []
    for key in (each for each in EPISODE_COLUMNS if each in rows):
        spellings = rows.select(
            given=key,
            bare=pl.col(key).str.strip_prefix("'"),  # our own CSV puts a quote before what looks like a formula
            lower=pl.col(key).str.to_lowercase(),
            composed=pl.col(key).str.normalize("NFC"),  # text from a Mac may hold a letter and its accent apart
        )
        matches = (each.to_frame("name").join(names, "name", "left", maintain_order="left") for each in spellings)
        candidates.append(pl.select(pl.coalesce(each["episode"] for each in matches)).to_series())
    for candidate in sorted(candidates, key=pl.Series.null_count):
        found = found.fill_null(candidate)
    return rows.with_columns(episode=found)
