"""This module brings a store of an earlier format up to the current one.

To change the format, edit `schema`, add a step to `STEPS`, and keep a store of the new format for the tests
(`tests/sidecar/stores/make.py`). A step is plain SQL and never changes once it is released, since it has to fit the
stores of its time. It cannot rewrite Parquet files: readers run the steps too, on a private copy of the database.
"""

import sqlite3
from pathlib import Path

from tracepolicy.store import schema
from tracepolicy.store.layout import DATABASE, StoreError
from tracepolicy.store.sql import run_script, user_version

# Format 1 made these 13 tables when they were first needed, so a store may lack any of them.
_OPTIONAL_IN_1 = """
CREATE TABLE IF NOT EXISTS trigger_hits (
    finding TEXT, trigger TEXT, grouping TEXT NOT NULL, rule TEXT NOT NULL, episode TEXT NOT NULL,
    time_ns INTEGER NOT NULL, release TEXT NOT NULL, is_certain INTEGER NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (finding, trigger));
CREATE INDEX IF NOT EXISTS trigger_hits_by_time ON trigger_hits (trigger, time_ns);
CREATE INDEX IF NOT EXISTS trigger_hits_by_incident ON trigger_hits (episode, rule, trigger);
CREATE TABLE IF NOT EXISTS trigger_pages (
    page TEXT PRIMARY KEY, trigger TEXT NOT NULL, kind TEXT NOT NULL, grouping TEXT NOT NULL,
    opened_ns INTEGER NOT NULL, joined_ns INTEGER NOT NULL, is_open INTEGER NOT NULL, needed INTEGER NOT NULL,
    decisions INTEGER NOT NULL, episodes INTEGER NOT NULL, firing BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS trigger_pages_by_group ON trigger_pages (trigger, kind, grouping, opened_ns);
CREATE TABLE IF NOT EXISTS trigger_members (
    page TEXT, finding TEXT, PRIMARY KEY (page, finding)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS trigger_members_by_finding ON trigger_members (finding);
CREATE TABLE IF NOT EXISTS trigger_blames (
    page TEXT, release TEXT, needed INTEGER NOT NULL, PRIMARY KEY (page, release)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS decisions (
    number INTEGER PRIMARY KEY, page TEXT NOT NULL, state TEXT NOT NULL, time_ns INTEGER NOT NULL,
    body BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS decisions_by_page ON decisions (page);
CREATE TABLE IF NOT EXISTS decision_findings (
    finding TEXT, decision INTEGER, PRIMARY KEY (finding, decision)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS deliveries (
    number INTEGER PRIMARY KEY, decision INTEGER NOT NULL, page TEXT NOT NULL, target TEXT NOT NULL, release TEXT,
    status TEXT NOT NULL, detail TEXT NOT NULL, plan TEXT, attempts INTEGER NOT NULL DEFAULT 0,
    queued_ns INTEGER NOT NULL, time_ns INTEGER NOT NULL, due_ns INTEGER);
CREATE INDEX IF NOT EXISTS deliveries_due ON deliveries (target, due_ns) WHERE due_ns IS NOT NULL;
CREATE INDEX IF NOT EXISTS deliveries_by_page ON deliveries (page, target, status);
CREATE INDEX IF NOT EXISTS deliveries_by_decision ON deliveries (decision);
CREATE INDEX IF NOT EXISTS deliveries_of_changes ON deliveries (target, release, status) WHERE release NOT NULL;
CREATE TABLE IF NOT EXISTS accusations (
    target TEXT, release TEXT, page TEXT, PRIMARY KEY (target, release, page)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS changes (
    target TEXT, release TEXT, time_ns INTEGER NOT NULL, PRIMARY KEY (target, release)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS targets (target TEXT PRIMARY KEY, kind TEXT NOT NULL, mode TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS pauses (target TEXT PRIMARY KEY, reason TEXT NOT NULL, time_ns INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS uncounted (finding TEXT PRIMARY KEY, time_ns INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS reservations (
    trace_id TEXT, span_id TEXT, episode TEXT, user TEXT, arrived INTEGER, rows BLOB, PRIMARY KEY (trace_id, span_id));
CREATE INDEX IF NOT EXISTS reservations_by_episode ON reservations (episode);
"""

_RENAMED_IN_2 = """
ALTER TABLE facts RENAME TO properties;
ALTER TABLE accusations RENAME TO change_requests;

DROP INDEX strands_dirty;
DROP INDEX strands_by_age;
ALTER TABLE strands RENAME TO traces;
ALTER TABLE traces RENAME strand TO trace_key;
ALTER TABLE traces RENAME tally TO counted;
CREATE INDEX traces_dirty ON traces (dirty) WHERE dirty IS NOT NULL;
CREATE INDEX traces_by_age ON traces (first_batch);

DROP INDEX links_by_strand;
DROP INDEX hints_by_strand;
ALTER TABLE links RENAME strand TO trace_key;
ALTER TABLE hints RENAME strand TO trace_key;
ALTER TABLE users RENAME strand TO trace_key;
CREATE INDEX links_by_trace ON links (trace_key);
CREATE INDEX hints_by_trace ON hints (trace_key);

DROP INDEX findings_by_strand;
DROP INDEX findings_by_share;
ALTER TABLE findings RENAME strand TO trace_key;
ALTER TABLE findings RENAME share TO group_key;
CREATE INDEX findings_by_trace ON findings (trace_key);
CREATE INDEX findings_by_group ON findings (rule, group_key, time_ns) WHERE group_key IS NOT NULL;

DROP INDEX shares_by_key;
ALTER TABLE shares RENAME TO limit_groups;
ALTER TABLE limit_groups RENAME scope TO limit_digest;
ALTER TABLE limit_groups RENAME key TO group_key;
ALTER TABLE limit_groups RENAME strand TO trace_key;
CREATE INDEX limit_groups_by_key ON limit_groups (limit_digest, group_key, last_ns);
-- A quote inside a JSON text is escaped, so this matches only the key.
UPDATE limit_groups SET rows = replace(rows, ',"strand":', ',"trace_key":');
UPDATE properties SET name = 'limit_digests' WHERE name = 'scopes';
"""

# Format 1 hashed a policy's Python `repr`. Working the digests out anew takes the policy's loader, so that is left to
# `policies.put_in_force`. Only one release wrote format 1.
_DIGESTS_IN_2 = """
INSERT INTO properties VALUES ('has_old_digests', 1), ('judged_by', '0.1.0');
"""

_ACCOUNTS_IN_2 = """
CREATE TABLE accounts (
    trace_key TEXT PRIMARY KEY, start_ns INTEGER, end_ns INTEGER, has_suspects INTEGER, counts BLOB);
CREATE TABLE account_keys (id INTEGER PRIMARY KEY, key TEXT, arrived INTEGER);
"""

_ROUNDS_IN_3 = """
ALTER TABLE traces ADD service TEXT NOT NULL DEFAULT '';
ALTER TABLE traces ADD unjudged_batch INTEGER;
ALTER TABLE traces ADD slow_since INTEGER;
ALTER TABLE traces ADD strikes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE traces ADD set_aside INTEGER NOT NULL DEFAULT 0;
CREATE INDEX traces_slow ON traces (slow_since) WHERE slow_since IS NOT NULL;
UPDATE traces SET unjudged_batch = first_batch WHERE dirty IS NOT NULL;
"""

_POLICIES_IN_3 = """
ALTER TABLE findings ADD policy TEXT;
ALTER TABLE findings ADD rule_digest TEXT;
UPDATE findings SET policy = (SELECT value FROM properties WHERE name = 'policy');
"""

_INDEXES_IN_3 = """
DROP INDEX findings_by_trace;
DROP INDEX findings_waiting;
DROP INDEX trigger_hits_by_time;
CREATE INDEX findings_by_trace ON findings (trace_key, time_ns);
CREATE INDEX findings_waiting ON findings (ready_at, episode, waits_for_root) WHERE state = 'waiting';
CREATE INDEX trigger_hits_by_time ON trigger_hits (trigger, time_ns, grouping, episode, is_certain);
"""

_LINES_IN_3 = """
CREATE TABLE log_lines (trace_key TEXT PRIMARY KEY, start_ns INTEGER, end_ns INTEGER, lines BLOB, users BLOB);
CREATE INDEX log_lines_by_time ON log_lines (end_ns, start_ns);
"""

_GROUPS_IN_3 = """
ALTER TABLE traces ADD people INTEGER NOT NULL DEFAULT -1;
ALTER TABLE reservations ADD limits TEXT NOT NULL DEFAULT '';
CREATE INDEX reservations_by_limits ON reservations (limits);
CREATE INDEX reservations_by_age ON reservations (arrived);

DROP INDEX limit_groups_by_key;
ALTER TABLE limit_groups RENAME TO groups_by_trace;
CREATE TABLE limit_groups (
    limit_digest TEXT, group_key TEXT, trace_key TEXT, start_ns INTEGER, span_id TEXT, total TEXT, rows TEXT,
    UNIQUE (trace_key, limit_digest, start_ns, span_id, group_key));
INSERT INTO limit_groups
    SELECT limit_digest, group_key, trace_key, json_extract(value, '$.start_ns'),
           coalesce(json_extract(value, '$.span_id'), ''), NULL, group_concat(value, char(10))
    FROM groups_by_trace, json_each('[' || replace(rows, char(10), ',') || ']') GROUP BY 1, 2, 3, 4, 5;
DROP TABLE groups_by_trace;
CREATE INDEX limit_groups_by_key ON limit_groups (limit_digest, group_key, start_ns);
CREATE INDEX limit_groups_without_totals ON limit_groups (limit_digest) WHERE total IS NULL;
CREATE TABLE limit_totals (
    limit_digest TEXT, group_key TEXT, scale INTEGER, period INTEGER, total TEXT,
    PRIMARY KEY (limit_digest, group_key, scale, period)) WITHOUT ROWID;
"""

_POLICIES_IN_4 = """
CREATE TABLE policies (
    name TEXT PRIMARY KEY, prefix TEXT NOT NULL, is_in_force INTEGER NOT NULL, digest TEXT, path TEXT, text TEXT,
    files TEXT, signals TEXT, episode TEXT, limit_digests TEXT NOT NULL, changed_ns INTEGER);
INSERT INTO policies
    SELECT coalesce(iif(json_valid(text), json_extract(text, '$.name'), NULL), 'policy'), '', 1, digest, path, text,
           NULL, signals, episode, coalesce(limit_digests, ''), NULL
    FROM (SELECT max(value) FILTER (WHERE name = 'policy') AS digest,
                 max(value) FILTER (WHERE name = 'policy_path') AS path,
                 max(value) FILTER (WHERE name = 'policy_text') AS text,
                 max(value) FILTER (WHERE name = 'signals') AS signals,
                 max(value) FILTER (WHERE name = 'episode') AS episode,
                 max(value) FILTER (WHERE name = 'limit_digests') AS limit_digests
          FROM properties)
    WHERE digest NOT NULL;
DELETE FROM properties WHERE name IN ('policy', 'policy_path', 'policy_text', 'signals', 'episode', 'limit_digests');

ALTER TABLE problems ADD policy TEXT;
UPDATE problems SET policy = (SELECT name FROM policies) WHERE rule NOT NULL;

ALTER TABLE accounts RENAME TO accounts_of_one_policy;
CREATE TABLE accounts (
    trace_key TEXT, start_ns INTEGER, end_ns INTEGER, has_suspects INTEGER, counts BLOB, policy TEXT NOT NULL,
    UNIQUE (trace_key, policy));
INSERT INTO accounts SELECT *, coalesce((SELECT name FROM policies), '') FROM accounts_of_one_policy ORDER BY rowid;
DROP TABLE accounts_of_one_policy;
"""

_FINDINGS_IN_4 = """
ALTER TABLE findings RENAME policy TO policy_digest;
ALTER TABLE findings ADD policy TEXT;
ALTER TABLE findings ADD service TEXT;
ALTER TABLE findings ADD service_version TEXT;
ALTER TABLE findings ADD environment TEXT;
ALTER TABLE findings ADD user TEXT;
ALTER TABLE findings ADD shadow INTEGER;
ALTER TABLE findings ADD triage TEXT NOT NULL DEFAULT 'open';
ALTER TABLE findings ADD triage_note TEXT;
ALTER TABLE findings ADD triaged_by TEXT;
ALTER TABLE findings ADD triaged_at INTEGER;
ALTER TABLE findings ADD silence TEXT;
UPDATE findings SET
    policy = coalesce((SELECT name FROM policies), 'policy'),
    user = (SELECT iif(count(*) = 1, min(user), NULL) FROM users WHERE trace_key = findings.trace_key);
UPDATE findings SET
    service = json_extract(body, '$.service'), service_version = json_extract(body, '$.service_version'),
    environment = json_extract(body, '$.environment'), shadow = json_extract(body, '$.shadow')
    WHERE json_valid(body);
CREATE INDEX findings_by_time ON findings (
    time_ns, state, triage, verdict, severity, shadow, policy, rule, service, service_version, environment, episode);
CREATE INDEX findings_by_user ON findings (user) WHERE user IS NOT NULL;
CREATE INDEX users_by_name ON users (user);
"""

# An earlier format knew only the service of an episode's latest event.
_SERVICES_IN_4 = """
CREATE TABLE episode_services (
    episode TEXT, service TEXT, environment TEXT, service_version TEXT, start_ns INTEGER, end_ns INTEGER,
    arrived INTEGER, calls INTEGER, model_calls INTEGER, approvals INTEGER, refusals INTEGER,
    PRIMARY KEY (episode, service, environment)) WITHOUT ROWID;
INSERT INTO episode_services
    SELECT episode, coalesce(service, ''), coalesce(environment, ''), service_version, start_ns, end_ns, arrived,
           calls, model_calls, approvals, refusals
    FROM episodes WHERE episode NOT NULL;
CREATE INDEX episode_services_by_service ON episode_services (service, environment, arrived);
CREATE TABLE services (
    service TEXT, environment TEXT, first_arrived INTEGER, arrived INTEGER, last_call INTEGER,
    PRIMARY KEY (service, environment)) WITHOUT ROWID;
INSERT INTO services
    SELECT service, environment, min(arrived), max(arrived), max(arrived) FILTER (WHERE calls)
    FROM episode_services GROUP BY service, environment;
"""

_OPERATIONS_IN_4 = """
CREATE TABLE triaged (finding TEXT PRIMARY KEY, was TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE silences (
    id TEXT PRIMARY KEY, matchers TEXT NOT NULL, reason TEXT NOT NULL, created_by TEXT NOT NULL,
    starts_ns INTEGER NOT NULL, ends_ns INTEGER NOT NULL, ended_by TEXT);
CREATE INDEX silences_by_end ON silences (ends_ns);
CREATE TABLE approvals (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, action TEXT NOT NULL, sender TEXT NOT NULL,
    service TEXT NOT NULL, episode TEXT NOT NULL, user TEXT, tool TEXT NOT NULL, changed_action TEXT,
    status TEXT NOT NULL, matters_until_ns INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX approvals_by_episode ON approvals (episode);
CREATE INDEX approvals_by_status ON approvals (status, matters_until_ns);
CREATE INDEX approvals_by_age ON approvals (matters_until_ns, tool);
CREATE TABLE audit_log (
    number INTEGER PRIMARY KEY, time_ns INTEGER NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL,
    subject TEXT NOT NULL, service TEXT, detail TEXT NOT NULL, private_hash TEXT, private TEXT, hash TEXT NOT NULL);
"""

_IMPORTS_IN_4 = """
CREATE TABLE imports (number INTEGER PRIMARY KEY AUTOINCREMENT, basis TEXT NOT NULL, rows BLOB, error TEXT);
CREATE TABLE bookmarks (source TEXT, part TEXT, position TEXT NOT NULL, PRIMARY KEY (source, part)) WITHOUT ROWID;
CREATE TABLE forgotten (digest TEXT PRIMARY KEY, until_ns INTEGER NOT NULL) WITHOUT ROWID;
"""

STEPS = [
    _OPTIONAL_IN_1 + _RENAMED_IN_2 + _DIGESTS_IN_2 + _ACCOUNTS_IN_2,  # from format 1 to 2
    _GROUPS_IN_3 + _ROUNDS_IN_3 + _POLICIES_IN_3 + _INDEXES_IN_3 + _LINES_IN_3,
    _POLICIES_IN_4 + _FINDINGS_IN_4 + _SERVICES_IN_4 + _OPERATIONS_IN_4 + _IMPORTS_IN_4,
]
FORMAT_VERSION = len(STEPS) + 1


def format_of(database: sqlite3.Connection, folder: Path) -> int:
    """Return the store's format. Raises `StoreError` for a later one than this release knows, or for no store."""
    version = user_version(database)
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{folder}: the store has format {version}, and this tracepolicy reads up to {FORMAT_VERSION}; upgrade it"
        )
    if version < 1:
        raise StoreError(f"{folder}: {DATABASE} holds no store")
    return version


def create(database: sqlite3.Connection) -> None:
    """Give an empty database the current schema."""
    database.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")
    _apply(database, [schema.TABLES])


def upgrade(database: sqlite3.Connection, folder: Path) -> None:
    """Apply the steps that the store lacks. The caller holds the writer's lock, or has a private copy."""
    if steps := STEPS[format_of(database, folder) - 1 :]:
        _apply(database, steps)


def upgraded_copy(database: sqlite3.Connection, folder: Path) -> sqlite3.Connection:
    """Return a private copy in the current format, so that readers know one schema and leave the store unchanged.

    SQLite keeps the copy in a temporary file that has no name, and that goes when the connection closes.
    """
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    try:
        database.backup(copy)
        upgrade(copy, folder)
        copy.execute("PRAGMA query_only = ON")
    except BaseException:
        copy.close()
        raise
    return copy


def _apply(database: sqlite3.Connection, scripts: list[str]) -> None:
    """Run the scripts and set the format in one transaction, so that a crash leaves the store as it was."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        for script in scripts:
            run_script(database, script)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
