"""This module defines all of the store's SQLite tables, as a new store gets them.

Any change here needs a step in `migrations`, which brings existing stores to the same schema.

Times are nanoseconds since 1970. `arrived`, `dirty` and the columns that end in `_at` are by the sidecar's clock. In
the tables of spans and findings, those that end in `_ns` are the spans' own times.
"""

import re

_SPANS = """
-- Acknowledged rows of the span table that are in no Parquet file yet, as Arrow IPC. Each commit adds one batch.
CREATE TABLE tail (batch INTEGER PRIMARY KEY AUTOINCREMENT, arrived INTEGER, count INTEGER, rows BLOB);

-- The Parquet files. Each holds a range of batches, and no two ranges overlap.
CREATE TABLE files (
    first_batch INTEGER PRIMARY KEY, last_batch INTEGER, name TEXT,
    first_arrived INTEGER, last_arrived INTEGER, count INTEGER, bytes INTEGER, memory INTEGER
);

-- Which batches hold each trace, and whether it has to be judged. The key is the trace's id. Log records that name no
-- trace are filed as one trace for each episode, under a key that starts with `logs-`, or else as in `log_lines`.
CREATE TABLE traces (
    trace_key TEXT PRIMARY KEY, first_batch INTEGER, last_batch INTEGER, count INTEGER, arrived INTEGER,
    memory INTEGER,  -- about what its rows take once they are read
    has_root INTEGER,
    dirty INTEGER,  -- since when it has waited to be judged; `judging_queue.BACKLOG` or more for history; else null
    spans INTEGER NOT NULL DEFAULT 0,  -- `count` has every row, and this only distinct spans
    lacks_parent INTEGER NOT NULL DEFAULT 0,
    counted BLOB,  -- the calls and approvals of it that the metrics have counted
    people INTEGER NOT NULL DEFAULT -1,  -- the users and tenants that it may name: see `people`
    service TEXT NOT NULL DEFAULT '',  -- that sent its latest rows
    unjudged_batch INTEGER,  -- its rows from this batch on are still to be judged
    slow_since INTEGER,  -- set while it waits for a slow round, and says whose turn is next
    strikes INTEGER NOT NULL DEFAULT 0,  -- how often the process died in a round that had it
    set_aside INTEGER NOT NULL DEFAULT 0  -- its rows up to this batch are left out of every round
) WITHOUT ROWID;
CREATE INDEX traces_dirty ON traces (dirty) WHERE dirty IS NOT NULL;
CREATE INDEX traces_slow ON traces (slow_since) WHERE slow_since IS NOT NULL;
CREATE INDEX traces_by_age ON traces (first_batch);

-- The groups of plain lines, which bear on no episode. `lines` and `users` are sorted digests of 4 bytes each.
CREATE TABLE log_lines (trace_key TEXT PRIMARY KEY, start_ns INTEGER, end_ns INTEGER, lines BLOB, users BLOB);
CREATE INDEX log_lines_by_time ON log_lines (end_ns, start_ns);

-- Span ends that were in the future when they came: the latest in each second. The horizon takes them in later.
CREATE TABLE future (second INTEGER PRIMARY KEY, end_ns INTEGER);
"""

_EPISODES = """
-- A summary of each episode that has been judged.
CREATE TABLE episodes (
    number INTEGER PRIMARY KEY AUTOINCREMENT, episode TEXT UNIQUE,
    service TEXT, service_version TEXT, environment TEXT,  -- of its latest event
    start_ns INTEGER, end_ns INTEGER, arrived INTEGER,
    calls INTEGER, model_calls INTEGER, approvals INTEGER, refusals INTEGER,
    stage INTEGER NOT NULL DEFAULT 0,  -- 0: a late root may rename it; 1: counted; 2: has been quiet
    trimmed INTEGER NOT NULL DEFAULT 0  -- 1: retention or `forget` has taken some of its spans; 2: damage has
);
CREATE INDEX episodes_by_stage ON episodes (stage, arrived);

-- The same for each service and environment that has events in an episode. A name that they lack is empty.
CREATE TABLE episode_services (
    episode TEXT, service TEXT, environment TEXT, service_version TEXT,
    start_ns INTEGER, end_ns INTEGER, arrived INTEGER,
    calls INTEGER, model_calls INTEGER, approvals INTEGER, refusals INTEGER,
    PRIMARY KEY (episode, service, environment)
) WITHOUT ROWID;
CREATE INDEX episode_services_by_service ON episode_services (service, environment, arrived);

-- The services that have sent spans. `last_call` is null for one that has made no call.
CREATE TABLE services (
    service TEXT, environment TEXT, first_arrived INTEGER, arrived INTEGER, last_call INTEGER,
    PRIMARY KEY (service, environment)
) WITHOUT ROWID;

-- Which traces are in which episodes, as judging found it.
CREATE TABLE links (episode TEXT, trace_key TEXT, PRIMARY KEY (episode, trace_key)) WITHOUT ROWID;
CREATE INDEX links_by_trace ON links (trace_key);

-- The conversations that a trace's spans name, until it has been judged and `links` says for sure.
CREATE TABLE hints (episode TEXT, trace_key TEXT, PRIMARY KEY (episode, trace_key)) WITHOUT ROWID;
CREATE INDEX hints_by_trace ON hints (trace_key);

-- The users that each trace names, for `forget --user` and for searches.
CREATE TABLE users (trace_key TEXT, user TEXT, PRIMARY KEY (trace_key, user)) WITHOUT ROWID;
CREATE INDEX users_by_name ON users (user);
"""

_FINDINGS = """
-- What the engine has found.
CREATE TABLE findings (
    id TEXT PRIMARY KEY,
    revision INTEGER UNIQUE,  -- grows with every change to any finding
    state TEXT,  -- waiting, settled or withdrawn
    rule TEXT, verdict TEXT, severity TEXT, episode TEXT, trace_key TEXT, time_ns INTEGER,
    body TEXT,  -- as JSON
    arrived INTEGER, ready_at INTEGER, waits_for_root INTEGER, settled_at INTEGER,
    deadline_ns INTEGER,  -- it is judged again when the horizon gets here
    group_key TEXT,  -- its group in `limit_groups`, for a limit across episodes
    policy_digest TEXT,  -- of the policy that made it; from before format 3, of the one in force then
    rule_digest TEXT,  -- of what in that policy bears on its rule; null from before format 3
    policy TEXT,  -- the name that its policy has now
    service TEXT, service_version TEXT, environment TEXT, user TEXT, shadow INTEGER,
    triage TEXT NOT NULL DEFAULT 'open', triage_note TEXT, triaged_by TEXT, triaged_at INTEGER,
    silence TEXT  -- the silence that matched it when it settled
);
CREATE INDEX findings_by_time ON findings (
    time_ns, state, triage, verdict, severity, shadow, policy, rule, service, service_version, environment, episode
);
CREATE INDEX findings_by_user ON findings (user) WHERE user IS NOT NULL;
CREATE INDEX findings_by_trace ON findings (trace_key, time_ns);
CREATE INDEX findings_by_episode ON findings (episode);
CREATE INDEX findings_by_group ON findings (rule, group_key, time_ns) WHERE group_key IS NOT NULL;
CREATE INDEX findings_waiting ON findings (ready_at, episode, waits_for_root) WHERE state = 'waiting';
CREATE INDEX findings_by_deadline ON findings (deadline_ns) WHERE deadline_ns IS NOT NULL;

-- The events that count toward a limit across episodes. A row has one span's events in one group, such as one user's.
CREATE TABLE limit_groups (
    limit_digest TEXT,  -- see `policies.limit_digest`
    group_key TEXT, trace_key TEXT, start_ns INTEGER, span_id TEXT,
    total TEXT,  -- what they add up to; null if they are from before format 3, until a policy is put in force
    rows TEXT,  -- JSON lines, by the names of the event table's columns
    UNIQUE (trace_key, limit_digest, start_ns, span_id, group_key)
);
CREATE INDEX limit_groups_by_key ON limit_groups (limit_digest, group_key, start_ns);
CREATE INDEX limit_groups_without_totals ON limit_groups (limit_digest) WHERE total IS NULL;

-- The sums of those totals in each period of 2**scale nanoseconds.
CREATE TABLE limit_totals (
    limit_digest TEXT, group_key TEXT, scale INTEGER, period INTEGER, total TEXT,
    PRIMARY KEY (limit_digest, group_key, scale, period)
) WITHOUT ROWID;

-- The calls that the guard has allowed and whose spans have not been judged yet.
CREATE TABLE reservations (
    trace_id TEXT, span_id TEXT, episode TEXT, user TEXT, arrived INTEGER,
    rows BLOB,  -- the call's span and the open spans above it, redacted, as Arrow IPC
    limits TEXT NOT NULL DEFAULT '',  -- a digest of the limits in whose groups it has been put
    PRIMARY KEY (trace_id, span_id)
);
CREATE INDEX reservations_by_episode ON reservations (episode);
CREATE INDEX reservations_by_limits ON reservations (limits);
CREATE INDEX reservations_by_age ON reservations (arrived);

-- The counts that each judged trace adds to a policy's account. Each is three 64-bit integers: a key's `id`, the count,
-- and the id of a span that shows it. `start_ns` and `end_ns` are the earliest and the latest start of its records.
-- A trace that no policy covers has a row with no counts and an empty `policy`.
CREATE TABLE accounts (
    trace_key TEXT, start_ns INTEGER, end_ns INTEGER, has_suspects INTEGER, counts BLOB, policy TEXT NOT NULL,
    UNIQUE (trace_key, policy)
);

-- What each count is a count of, as JSON. `id` is a hash of that.
CREATE TABLE account_keys (id INTEGER PRIMARY KEY, key TEXT, arrived INTEGER);

-- What was refused or could not be judged, so that the store does not pass for clean.
CREATE TABLE problems (
    place TEXT, cause TEXT, rule TEXT, count INTEGER, arrived INTEGER, policy TEXT, PRIMARY KEY (place, cause)
) WITHOUT ROWID;
"""

# An audit makes only these, in memory, to work out what would have fired.
TRIGGER_STATE = """
-- The findings that each trigger has selected.
CREATE TABLE trigger_hits (
    finding TEXT, trigger TEXT,
    grouping TEXT NOT NULL,  -- as JSON: the values of a threshold's `per`, or else the rule and the release
    rule TEXT NOT NULL, episode TEXT NOT NULL, time_ns INTEGER NOT NULL, release TEXT NOT NULL,
    is_certain INTEGER NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (finding, trigger)
);
CREATE INDEX trigger_hits_by_time ON trigger_hits (trigger, time_ns, grouping, episode, is_certain);
CREATE INDEX trigger_hits_by_incident ON trigger_hits (episode, rule, trigger);

-- The pages, open or resolved.
CREATE TABLE trigger_pages (
    page TEXT PRIMARY KEY, trigger TEXT NOT NULL, kind TEXT NOT NULL, grouping TEXT NOT NULL,
    opened_ns INTEGER NOT NULL, joined_ns INTEGER NOT NULL, is_open INTEGER NOT NULL,
    needed INTEGER NOT NULL,  -- with fewer episodes than this, it is resolved
    decisions INTEGER NOT NULL, episodes INTEGER NOT NULL,
    firing BLOB NOT NULL  -- the decision that opened it, as JSON
);
CREATE INDEX trigger_pages_by_group ON trigger_pages (trigger, kind, grouping, opened_ns);

-- Which findings are on which page.
CREATE TABLE trigger_members (page TEXT, finding TEXT, PRIMARY KEY (page, finding)) WITHOUT ROWID;
CREATE INDEX trigger_members_by_finding ON trigger_members (finding);

-- The releases that each page blames, and how many of a release's own episodes that takes.
CREATE TABLE trigger_blames (
    page TEXT, release TEXT, needed INTEGER NOT NULL, PRIMARY KEY (page, release)
) WITHOUT ROWID;
"""

_NOTIFICATIONS = """
-- Settled findings that count toward no threshold until their episode is known.
CREATE TABLE uncounted (finding TEXT PRIMARY KEY, time_ns INTEGER NOT NULL) WITHOUT ROWID;

-- Everything that the triggers have decided, with the decision as JSON.
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY, page TEXT NOT NULL, state TEXT NOT NULL, time_ns INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX decisions_by_page ON decisions (page);

-- Which decisions quote which findings, for `forget` and for the record of one episode.
CREATE TABLE decision_findings (finding TEXT, decision INTEGER, PRIMARY KEY (finding, decision)) WITHOUT ROWID;

-- The outbox: each decision at each of its targets, and what became of it.
CREATE TABLE deliveries (
    number INTEGER PRIMARY KEY, decision INTEGER NOT NULL, page TEXT NOT NULL, target TEXT NOT NULL,
    release TEXT,  -- set for a change
    status TEXT NOT NULL, detail TEXT NOT NULL, plan TEXT, attempts INTEGER NOT NULL DEFAULT 0,
    queued_ns INTEGER NOT NULL, time_ns INTEGER NOT NULL,
    due_ns INTEGER  -- set for as long as something is still to be sent
);
CREATE INDEX deliveries_due ON deliveries (target, due_ns) WHERE due_ns IS NOT NULL;
CREATE INDEX deliveries_by_page ON deliveries (page, target, status);
CREATE INDEX deliveries_by_decision ON deliveries (decision);
CREATE INDEX deliveries_of_changes ON deliveries (target, release, status) WHERE release NOT NULL;
"""

_TARGETS = """
-- The targets that the sidecar last ran with.
CREATE TABLE targets (target TEXT PRIMARY KEY, kind TEXT NOT NULL, mode TEXT NOT NULL);

-- The targets that are paused.
CREATE TABLE pauses (target TEXT PRIMARY KEY, reason TEXT NOT NULL, time_ns INTEGER NOT NULL);

-- Which pages have asked a target to act on a release. This and `changes` outlive retention, so a version stays bad.
CREATE TABLE change_requests (
    target TEXT, release TEXT, page TEXT, PRIMARY KEY (target, release, page)
) WITHOUT ROWID;

-- The releases that a target has acted on.
CREATE TABLE changes (
    target TEXT, release TEXT, time_ns INTEGER NOT NULL, PRIMARY KEY (target, release)
) WITHOUT ROWID;
"""

_OPERATIONS = """
-- The policies that judge the store, and those that once did.
CREATE TABLE policies (
    name TEXT PRIMARY KEY,
    prefix TEXT NOT NULL,  -- what the tables of triggers put before the ids of its triggers; it outlasts a renaming
    is_in_force INTEGER NOT NULL, digest TEXT, path TEXT,
    text TEXT,  -- a copy of it with all that it includes, as JSON, for a machine that lacks its files
    files TEXT,  -- as JSON: the text of each of its files when it last loaded; null from before format 4
    signals TEXT, episode TEXT,  -- the digests of those keys
    limit_digests TEXT NOT NULL,  -- those of its limits across episodes, in the order of the rules
    changed_ns INTEGER  -- by the wall clock
);

-- The findings whose triage has changed since the triggers last looked, each with the status that it had then.
CREATE TABLE triaged (finding TEXT PRIMARY KEY, was TEXT NOT NULL) WITHOUT ROWID;

-- The silences, with their matchers as JSON. The times are by the wall clock.
CREATE TABLE silences (
    id TEXT PRIMARY KEY, matchers TEXT NOT NULL, reason TEXT NOT NULL, created_by TEXT NOT NULL,
    starts_ns INTEGER NOT NULL, ends_ns INTEGER NOT NULL, ended_by TEXT
);
CREATE INDEX silences_by_end ON silences (ends_ns);

-- The requests for approval, each as JSON. `action` is a digest of the call's, and `changed_action` of the approver's.
CREATE TABLE approvals (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, action TEXT NOT NULL, sender TEXT NOT NULL,
    service TEXT NOT NULL, episode TEXT NOT NULL, user TEXT, tool TEXT NOT NULL, changed_action TEXT,
    status TEXT NOT NULL, matters_until_ns INTEGER NOT NULL, body TEXT NOT NULL
);
CREATE INDEX approvals_by_episode ON approvals (episode);
CREATE INDEX approvals_by_status ON approvals (status, matters_until_ns);
CREATE INDEX approvals_by_age ON approvals (matters_until_ns, tool);

-- Who did what, and when. `audit_log` describes the chain of hashes. Retention leaves it alone.
CREATE TABLE audit_log (
    number INTEGER PRIMARY KEY, time_ns INTEGER NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL,
    subject TEXT NOT NULL, service TEXT, detail TEXT NOT NULL, private_hash TEXT, private TEXT, hash TEXT NOT NULL
);
"""

_HOUSEKEEPING = """
-- Single values, which `properties.Name` lists.
CREATE TABLE properties (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- OTLP requests that are still to be forwarded, compressed with zstd.
CREATE TABLE forwards (number INTEGER PRIMARY KEY AUTOINCREMENT, record TEXT, arrived INTEGER, request BLOB);
CREATE INDEX forwards_by_record ON forwards (record);

-- What `forget` asks of a running sidecar, and the answer.
CREATE TABLE erasures (number INTEGER PRIMARY KEY AUTOINCREMENT, request TEXT, answer TEXT);
"""

_IMPORTS = """
-- The batch that `import` asks a running sidecar to store, redacted, as Arrow IPC. `rows` is null once it is answered.
CREATE TABLE imports (number INTEGER PRIMARY KEY AUTOINCREMENT, basis TEXT NOT NULL, rows BLOB, error TEXT);

-- How far `import` has read each part of a source, such as a file, as JSON. Both names are digests.
CREATE TABLE bookmarks (source TEXT, part TEXT, position TEXT NOT NULL, PRIMARY KEY (source, part)) WITHOUT ROWID;

-- Digests of what `forget` has deleted. An import leaves out their records that began by `until_ns`.
CREATE TABLE forgotten (digest TEXT PRIMARY KEY, until_ns INTEGER NOT NULL) WITHOUT ROWID;
"""

TABLES = "".join(
    (_SPANS, _EPISODES, _FINDINGS, TRIGGER_STATE, _NOTIFICATIONS, _TARGETS, _OPERATIONS, _HOUSEKEEPING, _IMPORTS)
)
TABLE_NAMES = frozenset(re.findall(r"CREATE TABLE (\w+)", TABLES))


# Each row of these tables was worked out from one trace, and goes with it.
TABLES_BY_TRACE = ("links", "hints", "users", "findings", "accounts", "log_lines")
