"""This module tells whether the audit log is as it was written.

Whoever can write the database can also rebuild the whole chain. Only a head that was kept elsewhere shows that.
"""

import json
import re
import sqlite3
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracepolicy.store import audit_log
from tracepolicy.store.audit_log import Entry, Head, chained, hash_of


class LogFault(NamedTuple):
    """One place at which the log is not whole."""

    number: int  # of the first entry that it concerns
    cause: str
    is_repaired: bool = False  # `store repair` has logged it as a loss to damage


@dataclass(frozen=True)
class Verified:
    """What a verification found. The faults are in the order of the log."""

    entries: int = 0
    head: Head = field(default_factory=Head)  # the last entry
    faults: list[LogFault] = field(default_factory=list)

    @property
    def alterations(self) -> list[LogFault]:
        """The faults that no repair accounts for."""
        return [each for each in self.faults if not each.is_repaired]


def parse_head(text: str) -> Head:
    """Read a head as it is printed. Raises `ValueError`."""
    if not (found := re.fullmatch(r"([1-9][0-9]{0,17})[: ]([0-9a-f]{64})", text.strip().lower())):
        raise ValueError("a head is an entry's number, a colon and its hash of 64 digits, as `log verify` prints it")
    return Head(int(found[1]), found[2])


def verify(database: sqlite3.Connection, earlier_heads: Collection[Head] = ()) -> Verified:
    """Check every entry, in the caller's transaction, and that the log still has each of these earlier heads."""
    walk = _Walk(earlier_heads)
    with audit_log.reading_any_bytes(database):
        for row in database.execute("SELECT * FROM audit_log ORDER BY number"):
            walk.take(Entry._make(row))
    faults = [*walk.faults(), *_faults_of_the_end(database, walk.last)]
    if not faults and _lacks_a_change_of_policy(database):
        faults = [LogFault(1, "the log was emptied before entry 1: it lacks a change of policy that the store has had")]
    return Verified(walk.count, walk.last, sorted(faults, key=lambda fault: fault.number))


def gaps(database: sqlite3.Connection) -> list[tuple[int, int]]:
    """Return the first and the last number of each run of entries that is missing, up to the noted head."""
    query = """
        WITH present AS (SELECT number FROM audit_log WHERE number > 0 UNION SELECT ? + 1),
        between_them AS (SELECT lag(number, 1, 0) OVER (ORDER BY number) + 1 AS low, number - 1 AS high FROM present)
        SELECT low, high FROM between_them WHERE low <= high ORDER BY low"""
    return database.execute(query, [audit_log.head(database).number]).fetchall()


class _Walk:
    """A reading of the log in order. It goes on after a fault, so that an old one does not hide a new one."""

    def __init__(self, earlier_heads: Collection[Head]) -> None:
        self.count, self.last = 0, Head()
        self._unseen = set(earlier_heads)
        self._found: list[LogFault] = []
        self._gaps: dict[tuple[int, int], bool] = {}  # with whether a repair has logged it
        self._blanked: set[int] = set()  # the entries whose private part no `forget` has accounted for yet

    def take(self, entry: Entry) -> None:
        number = entry.number
        self.count += 1
        if number < 1:
            self._found.append(LogFault(number, f"entry {number} was inserted"))
            return
        if is_after_gap := number != self.last.number + 1:
            self._gaps[self.last.number + 1, number - 1] = False
        # After a gap the hash that it follows is lost, and only the next entry can vouch for it.
        if any(isinstance(each, bytes) for each in entry) or not (
            is_after_gap or entry.hash == chained(self.last.hash, entry)
        ):
            self._found.append(
                LogFault(number, f"entry {number} was changed, moved or inserted, or follows one that was")
            )
        else:
            self._take_content(entry)
        self.last = Head(number, entry.hash)
        self._unseen.discard(self.last)

    def _take_content(self, entry: Entry) -> None:
        number = entry.number
        if entry.private is None:
            self._blanked.update([number] if entry.private_hash else [])
        elif hash_of(entry.private) != entry.private_hash:
            self._found.append(LogFault(number, f"the private part of entry {number} was changed"))
        if entry.action not in ("forget", "repair"):
            return
        try:
            detail = json.loads(entry.detail)
            self._blanked -= set(detail.get("erased_entries", ()))
            self._gaps |= {gap: True for gap in map(tuple, detail.get("lost_entries", ())) if gap in self._gaps}
        except (ValueError, TypeError, AttributeError):
            self._found.append(LogFault(number, f"entry {number} was changed"))
        else:
            if detail.get("may_have_lost_entries"):
                cause = f"entries may have been lost to damage before entry {number}, which is a repair"
                self._found.append(LogFault(number, cause, is_repaired=True))

    def faults(self) -> Iterator[LogFault]:
        yield from self._found
        for (first, last), is_repaired in self._gaps.items():
            yield LogFault(first, _missing(first, last) + ", lost to damage" * is_repaired, is_repaired)
        for number in self._blanked:
            yield LogFault(number, f"the private part of entry {number} was removed, and by no `forget` in the log")
        for number, _ in self._unseen:
            how = "the log ends before it" if number > self.last.number else "the log was rewritten up to there"
            yield LogFault(number, f"entry {number} is not the head that was given: {how}")


def _faults_of_the_end(database: sqlite3.Connection, last: Head) -> Iterator[LogFault]:
    noted = audit_log.head(database)
    if noted.number > last.number:
        yield LogFault(last.number + 1, f"{_missing(last.number + 1, noted.number)} from the end")
    elif noted.number < last.number:
        yield LogFault(noted.number + 1, f"entry {noted.number + 1} is past the end that the store has noted")
    elif noted != last:
        yield LogFault(last.number, f"entry {last.number} is not the last entry that the store has noted")


def _lacks_a_change_of_policy(database: sqlite3.Connection) -> bool:
    """Tell whether the log was emptied together with the note of its head, even if it has grown again since."""
    query = """SELECT changed_ns FROM policies WHERE changed_ns NOT NULL
        EXCEPT SELECT time_ns FROM audit_log WHERE action GLOB 'policy_*'"""
    return database.execute(query).fetchone() is not None


def _missing(first: int, last: int) -> str:
    return f"entry {first} is missing" if first == last else f"entries {first} to {last} are missing"
