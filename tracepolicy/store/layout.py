"""A data folder's files and tables, and the format version that covers them."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from tracepolicy.model.errors import InputError

FORMAT_VERSION = 1
DATABASE = "tracepolicy.sqlite"
SPANS, CACHE = "spans", "cache"
WRITER_LOCK, READERS_LOCK = "writer.lock", "readers.lock"
KEY = "redaction.key"

# Times are nanoseconds. `arrived`, `dirty` and those that end in `_at` are by our clock; `_ns` ones are the spans' own.
TABLES = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- Acknowledged rows that are in no Parquet file yet, as Arrow IPC.
CREATE TABLE tail (batch INTEGER PRIMARY KEY AUTOINCREMENT, arrived INTEGER, count INTEGER, rows BLOB);

-- Each file holds a range of batches, and no two ranges overlap.
CREATE TABLE files (
    first_batch INTEGER PRIMARY KEY, last_batch INTEGER, name TEXT,
    first_arrived INTEGER, last_arrived INTEGER, count INTEGER, bytes INTEGER, memory INTEGER
);

-- A strand is a trace, or those log records of one conversation that name no trace.
CREATE TABLE strands (
    strand TEXT PRIMARY KEY, first_batch INTEGER, last_batch INTEGER, count INTEGER, arrived INTEGER,
    memory INTEGER,  -- about what its rows take once they are read
    has_root INTEGER,
    dirty INTEGER,  -- since when it has waited to be judged, or BACKLOG and more
    spans INTEGER NOT NULL DEFAULT 0,  -- `count` has every row, and this only distinct spans
    lacks_parent INTEGER NOT NULL DEFAULT 0,
    tally BLOB  -- what the metrics have counted of it
) WITHOUT ROWID;
CREATE INDEX strands_dirty ON strands (dirty) WHERE dirty IS NOT NULL;
CREATE INDEX strands_by_age ON strands (first_batch);

CREATE TABLE links (episode TEXT, strand TEXT, PRIMARY KEY (episode, strand)) WITHOUT ROWID;
CREATE INDEX links_by_strand ON links (strand);
-- The conversations that a strand's spans name, until it has been judged and `links` says for sure.
CREATE TABLE hints (episode TEXT, strand TEXT, PRIMARY KEY (episode, strand)) WITHOUT ROWID;
CREATE INDEX hints_by_strand ON hints (strand);
CREATE TABLE users (strand TEXT, user TEXT, PRIMARY KEY (strand, user)) WITHOUT ROWID;

CREATE TABLE episodes (
    number INTEGER PRIMARY KEY AUTOINCREMENT, episode TEXT UNIQUE,
    service TEXT, service_version TEXT, environment TEXT,  -- of its latest event
    start_ns INTEGER, end_ns INTEGER, arrived INTEGER,
    calls INTEGER, model_calls INTEGER, approvals INTEGER, refusals INTEGER,
    stage INTEGER NOT NULL DEFAULT 0,  -- 0: a late root may rename it; 1: counted; 2: has been quiet
    trimmed INTEGER NOT NULL DEFAULT 0  -- retention has taken its beginning
);
CREATE INDEX episodes_by_stage ON episodes (stage, arrived);

CREATE TABLE findings (
    id TEXT PRIMARY KEY,
    revision INTEGER UNIQUE,  -- grows with every change to any finding
    state TEXT,  -- waiting, settled or withdrawn
    rule TEXT, verdict TEXT, severity TEXT, episode TEXT, strand TEXT, time_ns INTEGER,
    body TEXT,  -- as JSON
    arrived INTEGER, ready_at INTEGER, waits_for_root INTEGER, settled_at INTEGER,
    deadline_ns INTEGER,  -- it is judged again when the horizon gets here
    share TEXT  -- its group's key in `shares`, for a limit across episodes
);
CREATE INDEX findings_by_strand ON findings (strand);
CREATE INDEX findings_by_episode ON findings (episode);
CREATE INDEX findings_by_share ON findings (rule, share, time_ns) WHERE share IS NOT NULL;
CREATE INDEX findings_waiting ON findings (ready_at) WHERE state = 'waiting';
CREATE INDEX findings_by_deadline ON findings (deadline_ns) WHERE deadline_ns IS NOT NULL;

-- The events that count towards a limit across episodes, as JSON lines.
CREATE TABLE shares (
    scope TEXT, key TEXT, strand TEXT, first_ns INTEGER, last_ns INTEGER, rows TEXT, UNIQUE (strand, scope, key)
);
CREATE INDEX shares_by_key ON shares (scope, key, last_ns);

-- Span ends that were in the future when they came: the latest in each second.
CREATE TABLE future (second INTEGER PRIMARY KEY, end_ns INTEGER);

-- What was refused or could not be judged, so that the store does not pass for clean.
CREATE TABLE problems (
    place TEXT, cause TEXT, rule TEXT, count INTEGER, arrived INTEGER, PRIMARY KEY (place, cause)
) WITHOUT ROWID;

-- OTLP requests that are still to be forwarded, compressed with zstd.
CREATE TABLE forwards (number INTEGER PRIMARY KEY AUTOINCREMENT, record TEXT, arrived INTEGER, request BLOB);
CREATE INDEX forwards_by_record ON forwards (record);

-- What `forget` asks of a running sidecar, and the answer.
CREATE TABLE erasures (number INTEGER PRIMARY KEY AUTOINCREMENT, request TEXT, answer TEXT);
"""

# History that is to be judged waits behind live spans: its `dirty` is this plus its batch.
BACKLOG = 2**62

# With `listed`, stands for a list of any length in a query. SQLite's JSON would end a text at a NUL, so those
# travel as U+FFFF and 0.
EACH = """(
    SELECT iif(type = 'text', replace(replace(value, char(65535, 48), char(0)), char(65535, 49), char(65535)), value)
    FROM json_each(?))"""
_ESCAPES = {0: "\uffff0", 0xFFFF: "\uffff1"}


class StoreError(InputError):
    """A data folder that cannot be used."""


def listed(values: Iterable[object]) -> str:
    items = list(values)
    text = json.dumps(items)
    if "\\u0000" not in text and "\\uffff" not in text:
        return text
    return json.dumps([each.translate(_ESCAPES) if isinstance(each, str) else each for each in items])


def page(
    database: sqlite3.Connection,
    query: str,
    tests: Mapping[str, object],
    among: Mapping[str, Collection[str]],
    order: str,
    limit: int | None,
) -> list[Any]:
    """`tests` has conditions and their one value each, and `among` columns and their values. None or none is any."""
    chosen = {test: value for test, value in tests.items() if value is not None}
    chosen |= {f"{column} IN {EACH}": listed(values) for column, values in among.items() if values}
    narrowed = f"{query} WHERE {' AND '.join(chosen) or 'true'} ORDER BY {order} LIMIT ?"
    return database.execute(narrowed, [*chosen.values(), -1 if limit is None else limit]).fetchall()


def is_store(path: str | os.PathLike[str]) -> bool:
    return Path(path, DATABASE).is_file()


def check_version(database: sqlite3.Connection, folder: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{folder}: the store has format {version}, and this tracepolicy reads up to {FORMAT_VERSION}; upgrade it"
        )
    if version < 1:
        raise StoreError(f"{folder}: {DATABASE} holds no store")


def fact(database: sqlite3.Connection, name: str, default: Any = None) -> Any:
    row = database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
    return row[0] if row else default


def set_fact(database: sqlite3.Connection, name: str, value: object) -> None:
    database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, value])


def lock(path: Path, *, shared: bool = False) -> IO[bytes] | None:
    """A file that holds a lock until it is closed. A shared lock is waited for; None if an exclusive one is taken."""
    import fcntl  # not on Windows, where everything but a store works

    file = path.open("rb" if shared else "ab")
    try:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
