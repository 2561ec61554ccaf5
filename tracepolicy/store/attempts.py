"""This module remembers which traces a round has, so that a round which killed the process is not simply run again.

The record is a plain file that is not synced: it has to outlive only the process, and a round should not wait for it.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from tracepolicy.store import judging_queue
from tracepolicy.store.sql import EACH, listed

Lane = Literal["fast", "slow"]
LANES: tuple[Lane, ...] = ("fast", "slow")
MOST_STRIKES = 3  # a death in a round that had this many sets its rows aside


class Attempt(msgspec.Struct, frozen=True):
    """A round that has begun."""

    traces: list[str]
    last_batch: int
    strikes: int = 0  # how often the process has died on these traces before


def begin(folder: Path, lane: Lane, attempt: Attempt) -> None:
    with suppress(OSError):  # judging goes on without it, on a full disk
        _path(folder, lane).write_bytes(msgspec.json.encode(attempt))


def end(folder: Path, lane: Lane) -> None:
    with suppress(OSError):
        _path(folder, lane).unlink()


def unfinished(folder: Path, lane: Lane) -> Attempt | None:
    """Return the round in which the last process died, if it did."""
    try:
        return msgspec.json.decode(_path(folder, lane).read_bytes(), type=Attempt)
    except (OSError, msgspec.DecodeError):
        return None


def strike(database: sqlite3.Connection, attempt: Attempt, now: int) -> bool:
    """Count a death against a round's traces, and return whether that sets their rows aside."""
    is_last = attempt.strikes >= MOST_STRIKES
    strikes, through = (MOST_STRIKES - 1, attempt.last_batch) if is_last else (attempt.strikes + 1, 0)
    query = f"UPDATE traces SET strikes = ?, set_aside = max(set_aside, ?) WHERE trace_key IN {EACH}"
    database.execute(query, [strikes, through, listed(attempt.traces)])
    judging_queue.wait_for_slow_round(database, attempt.traces, now)
    return is_last


def _path(folder: Path, lane: Lane) -> Path:
    return folder / f"round-{lane}"
