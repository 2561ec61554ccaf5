"""This module erases what people wrote of a user or an episode: in triage, silences, pauses and the audit log.

A text goes whole if it is about a deleted finding or has one of the ids as a word, since the rest may say as much.
"""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from tracepolicy.store import audit_log, notifications, silences
from tracepolicy.store.findings import Revisions
from tracepolicy.store.sql import EACH, listed

ERASED = "(erased)"
_WORD = re.compile(r"[^\W_]+")


class Mentions:
    """A search for many ids at once, in any case. `found` has those that were seen."""

    def __init__(self, ids: Collection[str]) -> None:
        self.ids = ids
        self.found: set[str] = set()
        self._by_word: dict[str, list[str]] = defaultdict(list)
        for name in filter(None, ids):
            self._by_word[max(_WORD.findall(name.casefold()), key=len, default="")].append(name)

    def are_in(self, text: str) -> bool:
        text = text.casefold()
        likely = (name for word in {"", *_WORD.findall(text)} for name in self._by_word.get(word, ()))
        found = {name for name in likely if re.search(rf"(?<![^\W_]){re.escape(name.casefold())}(?![^\W_])", text)}
        self.found |= found
        return bool(found)


@dataclass
class ErasedNotes:
    """What `erase_notes` took out of the audit log and the silences."""

    entries: list[int] = field(default_factory=list)  # of the log, which lost their private parts
    ended_silences: int = 0


def quoted_findings(database: sqlite3.Connection, users: Collection[str], episodes: Collection[str]) -> set[str]:
    """Return the findings of these users and episodes that pages still quote, though retention has dropped them."""
    query = f"""
        WITH quoted AS (
            SELECT value AS body FROM decisions, json_each(CAST(decisions.body AS TEXT), '$.findings')
            UNION ALL SELECT CAST(body AS TEXT) FROM trigger_hits)
        SELECT DISTINCT json_extract(body, '$.id') FROM quoted
        WHERE json_extract(body, '$.user') IN {EACH} OR json_extract(body, '$.episode') IN {EACH}"""
    return {row[0] for row in database.execute(query, [listed(users), listed(episodes)])}


def erase_notes(
    database: sqlite3.Connection, mentions: Mentions, findings: Collection[str], *, by: str, now: int
) -> ErasedNotes:
    """Erase the texts in the caller's transaction. The caller must log the result, or the log will not verify."""
    erased, notes = ErasedNotes(), set[str]()
    for number, subject, private in database.execute(
        "SELECT number, subject, private FROM audit_log WHERE private NOT NULL"
    ):
        written = audit_log.as_object(private)
        written.pop("salt", None)
        if mentions.are_in("\n".join(_texts(written))) or subject in findings:
            erased.entries.append(number)
            notes.update(_texts(written.get("note")))
    database.execute(f"UPDATE audit_log SET private = NULL WHERE number IN {EACH}", [listed(erased.entries)])
    _erase_from_findings(database, mentions)
    _erase_triage_notes(database, mentions, notes)
    erased.ended_silences = _erase_from_silences(database, mentions, by, now)
    for table, key, column in (("pauses", "target", "reason"), ("deliveries", "number", "detail")):
        rows = database.execute(f"SELECT {key}, {column} FROM {table} WHERE {column} != ''")
        chosen = [(ERASED, name) for name, text in rows if mentions.are_in(text)]
        database.executemany(f"UPDATE {table} SET {column} = ? WHERE {key} = ?", chosen)
    return erased


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, str):
        yield value


def _erase_from_findings(database: sqlite3.Connection, mentions: Mentions) -> None:
    rows = database.execute("SELECT id, triage_note FROM findings WHERE triage_note NOT NULL")
    chosen = [finding for finding, note in rows if mentions.are_in(note)]
    with Revisions(database) as revisions:
        query = "UPDATE findings SET triage_note = ?, revision = ? WHERE id = ?"
        database.executemany(query, [(ERASED, next(revisions), finding) for finding in chosen])


def _erase_triage_notes(database: sqlite3.Connection, mentions: Mentions, notes: Collection[str]) -> None:
    """Erase the notes of the decisions that a person's triage led to. Each is a status, a colon and what they wrote."""
    query = "SELECT number, body FROM decisions WHERE json_extract(CAST(body AS TEXT), '$.by') NOT NULL"
    for number, body in database.execute(query).fetchall():
        decision = notifications.decode(body)
        if any(note.partition(": ")[2] in notes or mentions.are_in(note) for note in decision.notes):
            notifications.rewrite(database, number, replace(decision, notes=(ERASED,)))


def _erase_from_silences(database: sqlite3.Connection, mentions: Mentions, by: str, now: int) -> int:
    """Take the ids out of silences, and return how many of those had no other value to match, and were removed."""
    removed = 0
    for silence in silences.latest(database, -1):
        kept = {
            key: tuple(each for each in values if key not in silences.PERSONAL or each.strip("*") not in mentions.ids)
            for key, values in silence.matchers.items()
        }
        if not all(kept.values()):  # without that matcher it would silence everybody
            silences.end(database, silence, by=by, now=now)
            removed += database.execute("DELETE FROM silences WHERE id = ?", [silence.id]).rowcount
        elif mentions.are_in(silence.reason) or kept != silence.matchers:
            query = "UPDATE silences SET matchers = ?, reason = ? WHERE id = ?"
            database.execute(query, [json.dumps(kept), ERASED, silence.id])
    return removed
