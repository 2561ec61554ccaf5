"""Judge recorded traces against a policy."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from tracepolicy.engine import Judgement, judge
from tracepolicy.events import Events, Needs, build_events
from tracepolicy.model.errors import Diagnostic, InputError, Place, PolicyError, Problem
from tracepolicy.offline.gaps import Gap, find_gaps
from tracepolicy.offline.unseen import unseen_names
from tracepolicy.policy import Policy, load_policy
from tracepolicy.spans import Source, Spans, read_spans
from tracepolicy.spans.reader import Progress

DEFAULT_POLICY = "builtin:baseline"
CLEAN, VIOLATION, BAD_INPUT, UNVERIFIED = 0, 1, 2, 3


@dataclass(frozen=True)
class Summary:
    spans: int
    episodes: int
    calls: int
    violations: int
    near_misses: int
    unverifiable: int
    excepted: int


@dataclass(frozen=True)
class Audit:
    """Everything that an audit worked out. Users of the Python API get a `Report` of it."""

    policy: Policy
    events: Events
    judgement: Judgement
    input_problems: list[Problem]
    notes: list[str]


class Report:
    """What an audit found."""

    def __init__(self, audit: Audit) -> None:
        self._policy, self._events, self._judgement = audit.policy, audit.events, audit.judgement
        self._input_problems, self._notes = audit.input_problems, audit.notes

    @property
    def findings(self) -> pl.DataFrame:
        """One row for each finding, worst first, with the columns of `--format json`."""
        return self._judgement.findings.drop("seq", "witness")

    @cached_property
    def summary(self) -> Summary:
        table, verdicts = self._events.table, self._judgement.findings["verdict"]
        return Summary(
            spans=self._events.spans,
            episodes=table["episode_no"].n_unique(),
            calls=int((table["kind"] == "call").sum()),
            violations=int((verdicts == "violation").sum()),
            near_misses=int((verdicts == "near_miss").sum()),
            unverifiable=int((verdicts == "unverifiable").sum()),
            excepted=self._judgement.excepted,
        )

    @property
    def errors(self) -> list[Problem]:
        """Input that could not be read, and rules that could not be run."""
        return [*self._input_problems, *self._judgement.failures.values()]

    @cached_property
    def gaps(self) -> list[Gap]:
        """What could not be checked, and how to mend that."""
        return find_gaps(self._policy, self._events, self._judgement.findings)

    @cached_property
    def warnings(self) -> list[str]:
        """Names in the policy that no trace has, and files that were passed over."""
        return [*unseen_names(self._policy, self._events), *self._notes]

    @property
    def exit_status(self) -> int:
        """1 for a violation; else 2 for an error; else 3 if something is unverifiable or no call was found; else 0."""
        verdicts = set(self._judgement.findings.filter(~pl.col("shadow"))["verdict"].unique())
        enforced = {rule.id for rule in self._policy.rules if rule.mode != "shadow"}
        if "violation" in verdicts:
            return VIOLATION
        if self._input_problems or enforced & self._judgement.failures.keys():
            return BAD_INPUT
        return UNVERIFIED if "unverifiable" in verdicts or not self.summary.calls else CLEAN

    def __repr__(self) -> str:
        return f"Report({self.summary}, exit_status={self.exit_status})"


def audit(traces: Source | Iterable[Source], *, policy: str | os.PathLike[str] = DEFAULT_POLICY) -> Report:
    """Judge traces (files, folders or globs) against a policy file or a pack.

    Raises `PolicyError` for a policy that does not load and `InputError` for traces that are not there.
    A damaged record raises nothing: it is in the report's `errors`, and the rest is judged.
    """
    sources = [traces] if isinstance(traces, str | os.PathLike) else list(traces)
    return Report(audit_files(sources, load_enforceable(policy)))


def load_enforceable(reference: str | os.PathLike[str]) -> Policy:
    policy = load_policy(reference)
    if not policy.rules:
        hint = "add `rules:`, or `include: [builtin:baseline]`"
        raise PolicyError(
            [Diagnostic(Place(os.fspath(reference)), "no-rules", "the policy has no rules, so it checks nothing", hint)]
        )
    return policy


def audit_files(
    sources: list[Source], policy: Policy, progress: Progress | None = None, needs: Needs | None = None
) -> Audit:
    if not sources:
        raise InputError("no traces were named")
    return audit_spans(read_spans(sources, progress), policy, needs)


def audit_spans(spans: Spans, policy: Policy, needs: Needs | None = None) -> Audit:
    events = build_events(spans.rows, policy, needs)
    return Audit(policy, events, judge(policy, events), spans.problems, spans.notes)
