"""The record of findings: each waits, settles, and may be withdrawn."""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import polars as pl

from tracepolicy.engine.findings import FINDINGS
from tracepolicy.store import layout
from tracepolicy.store.layout import EACH, listed

State = Literal["waiting", "settled", "withdrawn"]
STATES: tuple[State, ...] = ("waiting", "settled", "withdrawn")
STANDING: tuple[State, ...] = ("waiting", "settled")  # these are what an audit finds

# `seq` and `related_seq` number the events of one batch, and mean nothing after it.
_BODY = pl.Schema(
    {
        name: pl.Int64() if name == "time" else kind
        for name, kind in FINDINGS.items()
        if name not in ("seq", "related_seq")
    }
)
_MOMENT = pl.Datetime("ns", "UTC")
_KEPT = pl.Schema({"body": pl.String, "state": pl.String, "revision": pl.Int64, "settled_at": pl.Int64})
_REWORDED = ("body", "episode", "strand", "time_ns", "severity", "deadline_ns")
_SETTLED_AT_ONCE = 20_000


class JudgedFinding(NamedTuple):
    """A finding as the engine has just given it."""

    id: str
    rule: str
    verdict: str
    severity: str
    episode: str
    strand: str
    time_ns: int
    body: str
    arrived: int
    ready_at: int  # it settles no sooner
    waits_for_root: bool
    deadline_ns: int | None
    share: str | None


@dataclass
class Changes:
    """What one transaction did to settled findings. The frames have the engine's columns."""

    now: int
    settled_bodies: list[str] = field(default_factory=list)
    withdrawn_bodies: list[str] = field(default_factory=list)
    changed_bodies: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.settled_bodies or self.withdrawn_bodies or self.changed_bodies)

    @property
    def settled(self) -> pl.DataFrame:
        return from_bodies(self.settled_bodies)

    @property
    def withdrawn(self) -> pl.DataFrame:
        """As they had settled. One whose verdict changed is here, and settles anew, perhaps in this transaction."""
        return from_bodies(self.withdrawn_bodies)

    @property
    def changed(self) -> pl.DataFrame:
        """Still settled, with the same verdict, but now in another episode, no longer `incomplete`, or reworded."""
        return from_bodies(self.changed_bodies)


def to_bodies(findings: pl.DataFrame) -> pl.Series:
    plain = findings.with_columns(pl.col("time").dt.epoch("ns"))
    return plain.select(body=pl.struct(_BODY.names()).struct.json_encode()).to_series()


def from_bodies(bodies: Iterable[str] | pl.Series) -> pl.DataFrame:
    texts = pl.Series(bodies, dtype=pl.String)
    if texts.is_empty():
        return pl.DataFrame(schema=FINDINGS)
    found = texts.str.json_decode(pl.Struct(_BODY)).struct.unnest()
    return found.select(
        pl.col(name).cast(kind) if name in _BODY else pl.lit(None, kind).alias(name) for name, kind in FINDINGS.items()
    )


def standing_ids(database: sqlite3.Connection, strands: Collection[str], rules: Collection[str]) -> list[str]:
    """The findings on these strands, but for those of some rules."""
    query = f"SELECT id FROM findings WHERE strand IN {EACH} AND rule NOT IN {EACH} AND state != 'withdrawn'"
    return [row[0] for row in database.execute(query, [listed(strands), listed(rules)])]


def revise(
    database: sqlite3.Connection, earlier: Collection[str], entries: Sequence[JudgedFinding], changes: Changes
) -> None:
    """Put what the engine finds now in place of the findings with the ids `earlier`."""
    query = f"SELECT id, state, verdict, body, share, settled_at FROM findings WHERE id IN {EACH}"
    known = {row[0]: row[1:] for row in database.execute(query, [listed({*earlier, *(each.id for each in entries)})])}
    with _Revisions(database) as revisions:
        for entry in entries:
            state, verdict, body, share, _ = known.pop(entry.id, ("withdrawn", None, None, None, None))
            if state != "withdrawn" and share != entry.share:
                database.execute("UPDATE findings SET share = ? WHERE id = ?", [entry.share, entry.id])
            if state != "withdrawn" and body == entry.body:
                continue
            if state == "settled" and verdict == entry.verdict:
                changes.changed_bodies.append(entry.body)
                database.execute(
                    f"UPDATE findings SET revision = ?, {', '.join(f'{name} = ?' for name in _REWORDED)} WHERE id = ?",
                    [next(revisions), *(getattr(entry, name) for name in _REWORDED), entry.id],
                )
                continue
            if state == "settled":
                changes.withdrawn_bodies.append(body)
            _wait(database, entry, next(revisions), keeps_its_turn=state == "waiting" and verdict == entry.verdict)
        for gone, (state, _, body, _, settled_at) in known.items():
            if state == "settled":
                changes.withdrawn_bodies.append(body)
            if settled_at is None:
                database.execute("DELETE FROM findings WHERE id = ?", [gone])
            else:
                query = "UPDATE findings SET state = 'withdrawn', deadline_ns = NULL, revision = ? WHERE id = ?"
                database.execute(query, [next(revisions), gone])


def _wait(database: sqlite3.Connection, entry: JudgedFinding, revision: int, *, keeps_its_turn: bool) -> None:
    """A waiting finding that was only reworded does not start again, or a busy episode would never settle it."""
    renewed = [name for name in JudgedFinding._fields if not (keeps_its_turn and name in ("arrived", "ready_at"))]
    renewed += ["state", "revision"]
    database.execute(
        f"""
        INSERT INTO findings (state, revision, {", ".join(JudgedFinding._fields)})
        VALUES ('waiting', ?{", ?" * len(entry)})
        ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in renewed)}
        """,
        [revision, *entry],
    )


def mark_incomplete(database: sqlite3.Connection, strand: str) -> None:
    """A strand could not be judged, and may hold what the waiting findings of its episodes miss."""
    database.execute(
        """
        UPDATE findings SET body = json_set(body, '$.incomplete', json('true'))
        WHERE state = 'waiting' AND json_extract(body, '$.on_absence') AND episode IN (
            SELECT episode FROM links WHERE strand = ?1 UNION SELECT episode FROM hints WHERE strand = ?1)
        """,
        [strand],
    )


def settle(database: sqlite3.Connection, changes: Changes, *, overdue: int, in_doubt: bool, by_episode: bool) -> None:
    """Settle the findings whose wait is over, if the spans that came during that wait have been judged.

    Those that arrived by `overdue` wait for no root. With `in_doubt`, senders may be holding spans for a retry.
    With `by_episode`, a span matters only to the episode that it names.
    """
    nearby = """(SELECT strand FROM links WHERE episode = f.episode UNION ALL
                 SELECT strand FROM hints WHERE episode = f.episode)"""
    unjudged = f"{nearby} CROSS JOIN strands USING (strand)" if by_episode else "strands"
    ready = database.execute(
        f"""
        SELECT id, body FROM findings f INDEXED BY findings_waiting JOIN strands own USING (strand)
        WHERE state = 'waiting' AND ready_at <= ?1 AND CASE
            WHEN NOT waits_for_root THEN true
            WHEN (own.lacks_parent OR ?2) AND f.arrived > ?3 THEN false
            ELSE NOT EXISTS (SELECT 1 FROM {unjudged} WHERE dirty <= ready_at) END
        ORDER BY ready_at LIMIT ?4
        """,
        [changes.now, in_doubt, overdue, _SETTLED_AT_ONCE],
    ).fetchall()
    with _Revisions(database) as revisions:
        database.executemany(
            "UPDATE findings SET state = 'settled', settled_at = ?, revision = ? WHERE id = ?",
            [(changes.now, next(revisions), each) for each, _ in ready],
        )
    changes.settled_bodies += [body for _, body in ready]


class _Revisions:
    """Numbers that are never used twice, even after the findings that had them are gone."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._first = self._last = int(layout.fact(database, "revision", 0))

    def __enter__(self) -> "_Revisions":
        return self

    def __next__(self) -> int:
        self._last += 1
        return self._last

    def __exit__(self, *_: object) -> None:
        if self._last != self._first:
            layout.set_fact(self._database, "revision", self._last)


def read_findings(
    database: sqlite3.Connection,
    *,
    states: Collection[str] = STANDING,
    since: int | None = None,
    until: int | None = None,
    after: int = 0,
    limit: int | None = None,
    newest_first: bool = False,
    **among: Collection[str],
) -> pl.DataFrame:
    """Findings by revision, with the engine's columns and `state`, `revision` and `settled_at`.

    `among` narrows by `id`, `rule`, `verdict`, `severity` or `episode`. `since` and `until` are the events' own times.
    """
    tests = {"revision > ?": after or None, "time_ns >= ?": since, "time_ns < ?": until}
    assert among.keys() <= set(JudgedFinding._fields)
    query, order = f"SELECT {', '.join(_KEPT)} FROM findings", "revision DESC" if newest_first else "revision"
    rows = layout.page(database, query, tests, among | {"state": states}, order, limit)
    kept = pl.DataFrame(rows, schema=_KEPT, orient="row").cast({"settled_at": _MOMENT})
    return from_bodies(kept["body"]).hstack(kept.drop("body"))
