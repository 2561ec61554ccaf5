"""This module has one check for each requirement that a gate can state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import polars as pl

from tracepolicy.engine.evaluation import may_select
from tracepolicy.evidence.percentages import percent, percent_up, says_something, with_confidence
from tracepolicy.evidence.statistics import episodes_needed, upper_bound
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, Rule, english
from tracepolicy.policy.gates import Gate

Outcome = Literal["fail", "insufficient", "pass"]
OUTCOMES: tuple[Outcome, ...] = ("fail", "insufficient", "pass")  # worst first
_NOUNS = {"violation": ("violation", None), "near_miss": ("near miss", "near misses")}


class Check(NamedTuple):
    """The outcome of one requirement of a gate, with what was observed and what was required."""

    check: str  # the gate's key, or `evidence` for what every gate needs
    outcome: Outcome
    observed: float | None
    required: float | None
    detail: str


@dataclass(frozen=True)
class GateEvidence:
    """The episodes that one gate is checked on: all that count for it, or those of one model or one scope."""

    gate: Gate
    policy: Policy
    runs: pl.DataFrame  # with `faults`, the findings that the gate selects, and `unverifiable`
    tables: dict[str, pl.DataFrame]  # of all episodes; `own` narrows them
    scopes: tuple[str, ...] | None
    is_whole: bool

    def own(self, table: str) -> pl.DataFrame:
        """Return the rows of a table that belong to these episodes and scopes."""
        rows = self.tables[table].join(self.runs, on="episode", how="semi")
        return rows.filter(pl.col("scope").is_in(self.scopes)) if self.scopes and "scope" in rows else rows

    @cached_property
    def faults(self) -> int:
        """Return the number of findings that the gate selects."""
        return int(self.runs["faults"].sum())

    @cached_property
    def at_fault(self) -> int:
        """Return the number of episodes with a finding that the gate selects."""
        return int((self.runs["faults"] > 0).sum())

    @cached_property
    def unverifiable(self) -> int:
        return int(self.runs["unverifiable"].sum())

    @property
    def upper_bound(self) -> float:
        """Return the upper confidence bound on the share of episodes at fault or unverifiable."""
        return upper_bound(self.at_fault + self.unverifiable, len(self.runs), self.gate.confidence)

    @property
    def has_useful_bound(self) -> bool:
        """Say whether the upper bound tells a reader anything, as it does if it is what meets the gate's ceiling."""
        bound = self.upper_bound
        return says_something(self.at_fault, len(self.runs), bound) or bound <= (self.gate.max_rate or 0)

    @property
    def in_words(self) -> str:
        """Say the share of episodes at fault, with its upper bound if that is of use."""
        if self.unverifiable == len(self.runs):
            return "unknown"
        share = percent(self.at_fault / len(self.runs))
        if not self.has_useful_bound or self.upper_bound == 1:
            return share if self.at_fault else "too uncertain to state"
        bound = with_confidence(f"below {percent_up(self.upper_bound)}", self.gate.confidence)
        return f"{share}, and {bound}" if self.at_fault else bound

    @property
    def counts_findings(self) -> bool:
        """Say whether the gate limits findings, and does not only ask for coverage."""
        return self.gate.violations_allowed is not None or self.gate.max_rate is not None


def _enough_evidence(evidence: GateEvidence) -> Iterator[Check]:
    """Yield an insufficient check if nothing could have failed the gate, since it must not pass for that."""
    scopes = english.joined(evidence.scopes) if evidence.scopes else ""
    lack = None
    if evidence.runs.is_empty():
        lack = f"no episode called a tool in the {scopes} scope" if scopes else "no episode counts"
    elif not evidence.runs["calls"].sum() and not evidence.scopes:
        lack = f"no tool call was found in {counted(len(evidence.runs), 'episode')}"
    elif evidence.counts_findings and not any(_can_find(rule, evidence) for rule in evidence.policy.rules):
        lack = "no enforced rule can give the findings that it selects" + (f" for {scopes}" if scopes else "")
    if lack:
        yield Check("evidence", "insufficient", None, None, lack)


def _can_find(rule: Rule, evidence: GateEvidence) -> bool:
    """Say whether a rule could make a finding that the gate selects."""
    when = evidence.gate.when
    if not when.rule_ids([rule]) or (rule.report_as == "near_miss" and when.verdict == ("violation",)):
        return False
    if not evidence.scopes:
        return True
    listed = {name for name, tool in evidence.policy.tools.items() if set(tool.scopes) & set(evidence.scopes)}
    tools = {name: evidence.policy.tool(name) for name in {*listed, *evidence.own("tools")["tool"].unique()}}
    return any(may_select(rule, "call", name, tool) for name, tool in tools.items())


def _max_violations(evidence: GateEvidence) -> Iterator[Check]:
    gate, allowed = evidence.gate, evidence.gate.violations_allowed
    if allowed is None:
        return
    noun, plural = _NOUNS.get("".join(gate.when.verdict), ("finding", None))
    found = f"{counted(evidence.faults, noun, plural)} in {counted(len(evidence.runs), 'episode')}"
    outcome: Outcome = "pass"
    if evidence.faults > allowed:
        outcome, detail = "fail", f"{found}, and {f'at most {allowed:,} may be' if allowed else 'none is'} allowed"
    elif evidence.faults + max(evidence.unverifiable - gate.max_unverifiable, 0) > allowed:
        outcome, detail = "insufficient", f"{found}, but {evidence.unverifiable:,} of those could not be verified"
    else:
        detail = found + (f", {evidence.unverifiable:,} of them unverifiable" if evidence.unverifiable else "")
        detail += f": the rate is {evidence.in_words}" if evidence.at_fault or evidence.has_useful_bound else ""
    yield Check("max_violations", outcome, evidence.faults, allowed, detail)


def _max_rate(evidence: GateEvidence) -> Iterator[Check]:
    ceiling, total, suspect = evidence.gate.max_rate, len(evidence.runs), evidence.at_fault + evidence.unverifiable
    if ceiling is None:
        return
    unverified = f" and {evidence.unverifiable:,} unverifiable" if evidence.unverifiable else ""
    detail = (
        f"{evidence.at_fault:,} at fault{unverified} of {counted(total, 'episode')}: the rate is {evidence.in_words}"
    )
    outcome: Outcome = (
        "pass" if evidence.upper_bound <= ceiling else "fail" if evidence.at_fault > ceiling * total else "insufficient"
    )
    detail += f"; the ceiling is {percent(ceiling)}"
    if outcome == "insufficient":
        more = episodes_needed(suspect, ceiling, evidence.gate.confidence) - total
        detail += f", which takes {counted(more, 'more clean episode')}"
    yield Check("max_rate", outcome, evidence.upper_bound, ceiling, detail)


def _min_episodes(evidence: GateEvidence) -> Iterator[Check]:
    if (needed := evidence.gate.min_episodes) is None:
        return
    known = len(evidence.runs) - evidence.unverifiable
    detail = f"{counted(known, 'episode')} of the {needed:,} needed"
    detail += f", not counting {evidence.unverifiable:,} unverifiable" if evidence.unverifiable else ""
    yield Check("min_episodes", "pass" if known >= needed else "insufficient", known, needed, detail)


def _min_approval_coverage(evidence: GateEvidence) -> Iterator[Check]:
    key, needed = "min_approval_coverage", evidence.gate.min_approval_coverage
    if needed is None:
        return
    calls = evidence.own("approvals")
    if calls.is_empty():
        if evidence.is_whole:
            yield Check(key, "insufficient", None, needed, "no call ran that a `require_approval` rule selects")
        return
    total, unknown = len(calls), int(calls["unknown"].sum())
    approved = total - int(calls["lacked"].sum()) - unknown
    share, at_best = approved / total, (approved + unknown) / total
    detail = f"{approved:,} of {counted(total, 'call')} that needed approval had it ({percent(share)})"
    detail += f", and {unknown:,} cannot be told" if unknown else ""
    outcome: Outcome = "pass" if share >= needed else "insufficient" if at_best >= needed else "fail"
    yield Check(key, outcome, share, needed, f"{detail}; {percent(needed)} needed")


def _min_logging_coverage(evidence: GateEvidence) -> Iterator[Check]:
    key, needed = "min_logging_coverage", evidence.gate.min_logging_coverage
    if needed is None:
        return
    tools, unread = evidence.own("proposed"), len(evidence.own("outputs_unread"))
    total, missing = int(tools["proposed"].sum()), int(tools["missing"].sum())
    share = (total - missing) / total if total else None
    detail = "no model is on record as proposing a call"
    if share is not None:
        detail = f"{total - missing:,} of {counted(total, 'proposed call')} are on record ({percent(share)})"
        detail += f"; {percent(needed)} needed"
    if missing:
        lost = tools.filter(pl.col("missing") > 0).sort("episode")
        names = sorted(lost["tool"].unique())
        detail += f"; no span shows calls to {english.joined(names, 'and')}, as in episode {lost['episode'][0]}"
    if unread:
        detail += f"; in {counted(unread, 'episode')} what the model said was not captured"
    outcome: Outcome = (
        "fail" if share is not None and share < needed else "insufficient" if unread or not total else "pass"
    )
    yield Check(key, outcome, share, needed, detail)


def _min_trials(evidence: GateEvidence) -> Iterator[Check]:
    needed = evidence.gate.min_trials
    if needed is None or (evidence.scopes and not evidence.is_whole):  # a scenario's runs need not all reach one scope
        return
    # Counted over every model, so that a scenario which one of them never ran gets a row with zero runs.
    runs = evidence.runs.drop_nulls("scenario")
    grid = runs.select("scenario").unique().join(runs.select("model").unique(), how="cross")
    if grid["model"].null_count() < len(grid):  # a run that shows no model is not a model of its own
        grid = grid.drop_nulls("model")
    counts = runs.group_by("scenario", "model").agg(runs=(~pl.col("unverifiable")).sum())
    trials = grid.join(counts, on=["scenario", "model"], how="left", nulls_equal=True).with_columns(
        pl.col("runs").fill_null(0)
    )
    if trials.is_empty():
        yield Check("min_trials", "insufficient", 0, needed, "no episode names a scenario (test.case.name)")
        return
    scenario, model, fewest = trials.sort("runs", "scenario", "model").row(0)
    short = trials.filter(pl.col("runs") < needed)["scenario"].n_unique()
    scenarios = counted(trials["scenario"].n_unique(), "scenario")
    detail = f"each of {scenarios} has at least {counted(fewest, 'verified run')}; {needed:,} needed"
    if short:
        detail = f"{short:,} of {scenarios} with fewer than {counted(needed, 'verified run')}; "
        detail += f"{scenario} has {fewest:,}" + (f" on {model}" if model else "")
    yield Check("min_trials", "insufficient" if short else "pass", fewest, needed, detail)


def _scenario_for_each(evidence: GateEvidence) -> Iterator[Check]:
    key, effects, inventory = "scenario_for_each", evidence.gate.scenario_for_each, evidence.policy.tools
    if effects is None:
        return
    kind = f"{english.joined(effects)} tool"
    wanted = {
        name
        for name, tool in inventory.items()
        if any(form.effect in effects and (not evidence.scopes or form.scope in evidence.scopes) for form in tool.forms)
    }
    if not wanted:
        if evidence.is_whole:
            yield Check(key, "insufficient", None, None, f"the policy's `tools` list no {kind}")
        return
    tried = evidence.own("tools").join(
        evidence.runs.filter(~pl.col("unverifiable")).drop_nulls("scenario"), "episode", "semi"
    )
    untried = sorted(wanted - {evidence.policy.tool_key(tool) for tool in tried["tool"].unique()})
    detail = f"scenarios call {len(wanted) - len(untried):,} of {counted(len(wanted), kind)}"
    detail += f"; none calls {english.joined(untried)}" if untried else ""
    yield Check(key, "insufficient" if untried else "pass", len(wanted) - len(untried), len(wanted), detail)


_CHECKERS: tuple[Callable[[GateEvidence], Iterator[Check]], ...] = (
    *(_max_violations, _max_rate, _min_episodes),
    *(_min_approval_coverage, _min_logging_coverage, _min_trials, _scenario_for_each),
)


def run_checks(evidence: GateEvidence) -> list[Check]:
    """Check each requirement that the gate states."""
    lacks = list(_enough_evidence(evidence))
    checks = [] if evidence.runs.is_empty() else [check for checker in _CHECKERS for check in checker(evidence)]
    # Without enough evidence a check could not have failed, so its pass is not reported.
    return [*lacks, *(check for check in checks if not lacks or check.outcome != "pass")]
