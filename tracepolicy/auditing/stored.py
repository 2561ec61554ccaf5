"""What a sidecar has found, as an audit, so that every report can show it. Nothing is judged here."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.listing import readable_needs
from tracepolicy.auditing.parts import PartitionResult
from tracepolicy.auditing.traces import ReportScope
from tracepolicy.auditing.unseen import SeenNames
from tracepolicy.engine import Judgement
from tracepolicy.engine.findings import FINDINGS, in_order
from tracepolicy.events import build_events
from tracepolicy.model.errors import Problem
from tracepolicy.model.statuses import CLEAN, UNVERIFIED
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.store.episodes import read_episodes
from tracepolicy.store.findings import read_findings
from tracepolicy.store.policies import recall
from tracepolicy.store.snapshot import Snapshot


@dataclass(frozen=True)
class StoredAudit(Audit):
    # The findings that are `waiting` (they are among `findings`) and `withdrawn` (they are not), and `unjudged_traces`.
    standing: dict[str, int] = field(default_factory=dict)

    @property
    def exit_status(self) -> int:
        status = super().exit_status
        return UNVERIFIED if status == CLEAN and self.standing["unjudged_traces"] else status


def stored_audit(
    snapshot: Snapshot,
    *,
    since: int | None = None,
    until: int | None = None,
    episodes: Collection[str] = (),
    policy: Policy | None = None,
) -> StoredAudit:
    """`episodes` are the only ones wanted, if any are given. The snapshot must be open for `events_of`."""
    database, policy = snapshot.database, policy or recall(snapshot.database)
    found = read_findings(database, since=since, until=until, episode=episodes)
    listed = read_episodes(database, since=since, until=until, episode=episodes)
    (spans,) = database.execute("SELECT total(spans) FROM strands").fetchone()
    standing = {
        "waiting": len(found.filter(state="waiting")),
        "withdrawn": len(read_findings(database, states=["withdrawn"], since=since, until=until, episode=episodes)),
        "unjudged_traces": database.execute("SELECT count(*) FROM strands WHERE dirty IS NOT NULL").fetchone()[0],
    }
    problems = database.execute(
        "SELECT rule, place, cause, count FROM problems WHERE arrived >= ?", [since or 0]
    ).fetchall()
    failures = {rule: Problem(place, cause) for rule, place, cause, _ in problems if rule}
    answer = PartitionResult(
        Judgement(in_order([found.select(FINDINGS.names())]), 0, failures),
        int(spans),
        listed.with_columns(
            start=pl.col("start_ns").cast(FINDINGS["time"]), end=pl.col("end_ns").cast(FINDINGS["time"])
        ),
        {},
        Counter({("calls",): int(listed["calls"].sum()), ("events",): len(listed)}),
        SeenNames(frozenset(), frozenset(), frozenset()),
    )

    def events_of(wanted: Collection[str]) -> pl.DataFrame:
        events = build_events(snapshot.episode_rows(wanted), policy, readable_needs(policy)).table
        return events.filter(pl.col("episode").is_in(list(wanted)))

    lost = [Problem(place, f"{cause} ({counted(n, 'time')})") for rule, place, cause, n in problems if not rule]
    return StoredAudit(
        policy, ReportScope(since, until), [answer], lost, _notes(standing, policy), events_of, standing=standing
    )


def _notes(standing: dict[str, int], policy: Policy) -> list[str]:
    notes = {
        f"still to be judged by the sidecar: {counted(standing['unjudged_traces'], 'trace')}": standing[
            "unjudged_traces"
        ],
        f"not settled yet, since a late span may undo them: {counted(standing['waiting'], 'finding')}": standing[
            "waiting"
        ],
        f"withdrawn after late spans, and not shown: {counted(standing['withdrawn'], 'finding')}": standing[
            "withdrawn"
        ],
        "the store does not count what `except` left out; `audit` does": any(rule.exceptions for rule in policy.rules),
    }
    return [note for note, applies in notes.items() if applies]
