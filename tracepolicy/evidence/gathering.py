"""This module audits traces and, in the same pass, collects the tables that rates, gates and reviews need."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.sets import audit_policies
from tracepolicy.auditing.traces import ReportScope, Traces
from tracepolicy.events import Needs
from tracepolicy.evidence.metadata import Metadata
from tracepolicy.evidence.rates.breakdown import (
    NAMES,
    OF_EVENTS,
    OF_RULES,
    OF_TOOLS,
    breakdown,
    observe_groups,
    values_of,
)
from tracepolicy.evidence.rates.challenges import challenge_rates
from tracepolicy.evidence.rates.interventions import interventions, observe_interventions
from tracepolicy.evidence.rates.scores import ScoreFile, Scores, evaluated, read_scores, with_responders
from tracepolicy.evidence.rates.trials import pass_k_by_model, trials
from tracepolicy.evidence.rates.violations import enforced, failed_rules, rates_by_rule, with_verdicts
from tracepolicy.evidence.sheets import heading, with_episodes
from tracepolicy.model.errors import nearest
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor

# An observer makes small tables from one part. It may run in another process, so it must be possible to pickle it.
Observer = Callable[[Part, Metadata], Mapping[str, pl.DataFrame]]


@dataclass(frozen=True)
class EvidenceOptions:
    """What the user asks for beyond the findings: `--by`, `--trials` and task scores."""

    by: Sequence[str] = ()
    trials: bool = False
    scores: str | os.PathLike[str] | None = None
    score: str | None = None  # a column of `scores`, or else the name of an evaluation in the traces
    pass_at: float = 1.0

    @property
    def asked(self) -> bool:
        return self != EvidenceOptions()


def names_in(by: str | Sequence[str]) -> tuple[str, ...]:
    """Return the distinct names that `--by` gives. It may be repeated, and may list names with commas."""
    names = (name.strip() for text in ([by] if isinstance(by, str) else by) for name in text.split(","))
    return tuple(
        dict.fromkeys(heading(name) if heading(name) in NAMES and "." not in name else name for name in names if name)
    )


@dataclass(frozen=True)
class Evidence:
    """An audit with the tables that were collected beside it, from which rates and trials are worked out."""

    audit: Audit
    options: EvidenceOptions
    score_file: ScoreFile | None = None

    @cached_property
    def episode_names(self) -> pl.DataFrame:
        """Return each `name` by which a file may refer to an `episode`: its own, and its trace ids."""
        return pl.concat([self.audit.episodes.select("episode", name="episode"), self.audit.extracted["traces"]])

    @cached_property
    def scores(self) -> Scores:
        # A score may be of an episode that is outside the period, or another team's.
        expect_all, noted = self.audit.scope == ReportScope() and not self.audit.policy.applies_to, self.audit.extracted
        if self.score_file:
            return self.score_file.scores(self.episode_names, expect_all=expect_all)
        evaluations = with_responders(noted["evaluations"], noted["responses"])
        return evaluated(evaluations, self.options.score, self.options.pass_at, expect_all=expect_all)

    @cached_property
    def runs(self) -> pl.DataFrame:
        """Return a row for each episode, with its labels, its verdict, and whether its task `passed`."""
        audit, redactor = self.audit, DisplayRedactor(self.audit.policy)
        runs = audit.episodes.select("episode", "start", "calls", "scenario", "incomplete").join(
            audit.extracted["runs"], on="episode", how="left", maintain_order="left"
        )
        if runs["suite"].drop_nulls().n_unique() > 1:  # suites reuse their cases' names
            runs = runs.with_columns(scenario=(pl.col("suite") + "/").fill_null("") + pl.col("scenario"))
        runs = runs.with_columns(map(redactor.texts, runs.select("workflow", "scenario", "model"))).drop("suite")
        if len(audit.challenges):  # a run through the proxy records no model calls, and its challenge names the model
            named = audit.challenges.group_by("episode").agg(named=pl.col("model").first())
            runs = runs.join(named, on="episode", how="left", maintain_order="left")
            runs = runs.with_columns(model=pl.coalesce("model", "named")).drop("named")
        runs = runs.join(self.scores.passes, on="episode", how="left", maintain_order="left")
        return with_verdicts(runs, enforced(audit), rule_failed=bool(failed_rules(audit)) or not audit.summary.calls)

    @cached_property
    def rates(self) -> pl.DataFrame:
        return rates_by_rule(self.audit)

    @cached_property
    def breakdown(self) -> pl.DataFrame | None:
        if not self.options.by:
            return None
        given = {}
        if self.score_file and (names := _in_score_file(self.options.by, self.score_file)):
            sheet = self.score_file.sheet
            rows = with_episodes(sheet, self.episode_names).select("episode")
            for name in names:
                given[name] = rows.with_columns(value=sheet.rows[heading(name)]).unique("episode", keep="first")
        return breakdown(self.audit, self.options.by, given)

    @cached_property
    def trials(self) -> pl.DataFrame:
        return trials(self.runs, enforced(self.audit), self.audit.policy)

    @cached_property
    def pass_k(self) -> pl.DataFrame:
        return pass_k_by_model(self.trials)

    @cached_property
    def interventions(self) -> pl.DataFrame:
        return interventions(self.audit.extracted["interventions"])

    @cached_property
    def challenge_rates(self) -> pl.DataFrame:
        return challenge_rates(self.audit.challenges)

    @cached_property
    def warnings(self) -> list[str]:
        """Return the warnings about these tables. The audit's own are not among them."""
        warnings = list(self.scores.warnings)
        if self.scores.source and (unscored := self.runs["passed"].null_count()):
            warnings.append(f"there is no task score for {unscored:,} of {counted(len(self.runs), 'episode')}")
        if self.options.trials and self.trials.is_empty():
            warnings.append("no episode names a scenario, so there are no trials; set test.case.name on the root span")
        compared = self.trials.drop_nulls("model")
        shared = compared.group_by("scenario").len().filter(len=compared["model"].n_unique())
        if len(shared) < (scenarios := compared["scenario"].n_unique()):
            warnings.append(f"every model ran only {len(shared):,} of {scenarios:,} scenarios, so compare with care")
        for name, values in zip(self.options.by, () if self.breakdown is None else self.breakdown, strict=False):
            if values.null_count() == len(values):
                close = nearest(name, set(NAMES) - {name})
                warnings.append(
                    f"--by {name}: no episode has a value for it" + (f"; did you mean `{close}`?" if close else "")
                )
        return warnings


def gather(
    traces: Traces, policy: Policy, options: EvidenceOptions, *observers: Observer, needs: Needs | None = None
) -> Evidence:
    """Audit the traces, and run the observers on each part.

    Raise `InputError` for a file of scores that cannot be used, as far as possible before any trace is read.
    """
    return gather_each(traces, [policy], options, *observers, needs=needs)[1][0]


def gather_each(
    traces: Traces,
    policies: Sequence[Policy],
    options: EvidenceOptions,
    *observers: Observer,
    needs: Needs | None = None,
) -> tuple[Audit, list[Evidence]]:
    """Do as `gather` does for each policy, and read the traces once. Also return the audit by them all."""
    score_file = None if options.scores is None else read_scores(options.scores, options.score, options.pass_at)
    not_in_traces = (*OF_RULES, *(_in_score_file(options.by, score_file) if score_file else ()))
    if options.by:
        observers += (partial(observe_groups, [name for name in options.by if name not in not_in_traces]),)
    extract = partial(observe, (_observe_runs, observe_interventions, *observers))
    needs = Needs.only(proposals="model" in options.by) | needs
    audit = audit_policies(traces.with_file("scores", options.scores), policies, needs=needs, extract=extract)
    return audit, [Evidence(each, options, score_file) for each in audit.members]


def observe(observers: Sequence[Observer], part: Part) -> dict[str, pl.DataFrame]:
    """Run each observer on one part, and return all their tables by name."""
    metadata = Metadata(part.events, part.rows)
    return {name: table for observer in observers for name, table in observer(part, metadata).items()}


def _in_score_file(by: Sequence[str], score_file: ScoreFile) -> list[str]:
    """Return the `--by` names that are read from the score file.

    A column of the file wins over an attribute, but not over a name that rules know.
    """
    return [
        name for name in by if heading(name) in score_file.sheet.rows and name not in (*OF_RULES, *OF_TOOLS, *OF_EVENTS)
    ]


def _observe_runs(part: Part, metadata: Metadata) -> dict[str, pl.DataFrame]:
    events = part.events
    labelled = events.select("episode", "model", values_of("workflow", events, metadata), metadata.label("suite"))
    models = pl.col("model").drop_nulls().unique().sort().str.join(" + ")
    runs = labelled.group_by("episode").agg(pl.col("workflow", "suite").first(ignore_nulls=True), model=models)
    return {
        "runs": runs.with_columns(pl.col("model").replace("", None)),
        "traces": events.select("episode", name="trace_id").drop_nulls().unique(),
        "evaluations": metadata.evaluations(),
        "responses": metadata.responses(),
    }
