"""This module works out how long each new finding waits for late spans before it may settle."""

import sqlite3

import polars as pl

from tracepolicy.events.evaluations import part_of
from tracepolicy.policy import Policy
from tracepolicy.policy.evaluations import readings, reads_status
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.walk import parts
from tracepolicy.store import episodes, findings
from tracepolicy.store.rule_digests import RuleDigests
from tracepolicy.store.settled import JudgedFinding
from tracepolicy.support.durations import SECOND

_OPTIONAL = {"batch_arrived": pl.Int64, "group_key": pl.String, "may_be_early": pl.Boolean}
_INHERITED = {"agent", "user", "tenant", "scenario"}  # an event may get these from a root that is still to come
ANSWER_WAIT = 15 * 60 * SECOND  # for an evaluator's answer, which may need a queue's turn and several tries
_AFTER_AN_ANSWER = ("not_sampled", "evaluation_failed", "evaluations_differ")


def with_early_verdicts(policy: Policy, found: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Add `may_be_early`, which marks each finding whose rule may have seen a `status` before the answer came."""
    marks = []
    for rule in filter(reads_status, policy.rules) if len(found) else ():
        (own, others), rows = readings(rule), events["evaluations"].gather(found["seq"]).to_frame()
        statuses = (part_of(rows, name, "status") for name, part in own if part == "status")
        lacking = [pl.lit(each.is_null() | (each == "untrusted")) for each in statuses]
        of_others = pl.lit(any(part == "status" for _, part in others))
        marks.append((pl.col("rule") == rule.id) & pl.any_horizontal(of_others, *lacking))
    return found.with_columns(may_be_early=pl.any_horizontal(marks)) if marks else found


class Waits:
    """The waits that one policy's findings have, given the `--settle` time."""

    def __init__(self, policy: Policy, digests: RuleDigests, settle: int, database: sqlite3.Connection) -> None:
        self._settle, self._database, self._digests = settle, database, digests
        self._follow_ups = {rule.id: wait for rule in policy.rules if (wait := rule.declared.looks_ahead) is not None}
        self._need_the_root = [
            rule.id for rule in policy.rules if any(each.names & _INHERITED for each in parts(rule, Expression))
        ]

    def add_to(self, found: pl.DataFrame, arrivals: pl.DataFrame, now: int) -> list[JudgedFinding]:
        """Return the engine's findings as the store takes them.

        `arrivals` says when each trace `arrived` and was `queued`.

        A wait starts when the finding's event came, or with the later span that has now brought the finding about.
        """
        if found.is_empty():
            return []
        if trimmed := episodes.trimmed(self._database, found["episode"].unique().to_list()):
            found = found.with_columns(pl.col("incomplete") | (pl.col("on_absence") & pl.col("episode").is_in(trimmed)))
        found = found.with_columns(
            pl.lit(None, kind).alias(name) for name, kind in _OPTIONAL.items() if name not in found
        )
        rule, arrived = pl.col("rule"), pl.max_horizontal(pl.coalesce("batch_arrived", "arrived", now), "queued")
        # What is unknown may yet come, in a log record or a later span.
        waits = pl.col("on_absence") | (pl.col("verdict") == "unverifiable")
        is_pending = (pl.col("verdict") == "unverifiable") & (pl.col("reason") == "pending")
        within = pl.when(is_pending).then(rule.replace_strict(self._follow_ups, default=None, return_dtype=pl.Int64))
        lacks_answer = (pl.col("verdict") == "unverifiable") & ~pl.col("reason").is_in(_AFTER_AN_ANSWER)
        awaits_answer = pl.col("evaluated") & (lacks_answer | pl.col("may_be_early").fill_null(False))
        timed = found.with_columns(findings.to_bodies(found)).join(arrivals, on="trace_key", how="left")
        timed = timed.with_columns(
            time_ns=pl.col("time").dt.epoch("ns"),
            arrived=arrived,
            ready_at=arrived
            + pl.max_horizontal(waits * self._settle, awaits_answer * ANSWER_WAIT)
            + within.fill_null(0),
            waits_for_root=waits | rule.is_in(self._need_the_root),
            deadline_ns=pl.col("end_ns") + within,
            policy_digest=pl.lit(self._digests.policy),
            rule_digest=pl.Series([self._digests.of(*each) for each in timed["rule", "tool"].rows()], dtype=pl.String),
        )
        return list(map(JudgedFinding._make, timed.select(JudgedFinding._fields).iter_rows()))
