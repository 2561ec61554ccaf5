"""This module writes rates, breakdowns, trials and interventions, as sections of an audit's or a gate's report."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.evidence.gathering import Evidence
from tracepolicy.evidence.percentages import percent, says_something
from tracepolicy.model.owasp import OWASP_EDITION, OWASP_NAME, OWASP_TITLES
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.phrases import joined
from tracepolicy.reports.audit_summary import tallies
from tracepolicy.reports.document import Block, Cell, EpisodeLink, Item, Section, Table, Toned
from tracepolicy.reports.evidence_parts import first_items, first_rows

NO_VALUE = "(none)"
_MOST_ROWS = 50
_MOST_SCENARIOS_SHOWN = 10
_MOST_MODELS = 12
_MOST_SILENT_RULES = 5
_WIDEST_USEFUL_INTERVAL = 0.75
_RECURRENCE = {
    "pattern": "a pattern",
    "fluke": "a fluke so far",
    "too_few_runs": "too few runs to tell fluke from pattern",
}


def evidence_sections(
    evidence: Evidence, *, everything: bool = False, rates: bool = True, grid: bool = False
) -> list[Section]:
    """Return the sections. Long tables keep only their worst rows, unless `everything` is set."""
    most = None if everything else _MOST_ROWS
    sections = [_rates(evidence, everything)] if rates else []
    if evidence.breakdown is not None:
        sections.append(_breakdown(evidence.breakdown, evidence, most))
    if evidence.scores.source:
        sections.append(_task_beside_policy(evidence))
    if not evidence.trials.is_empty():
        shows_grid = evidence.options.trials or grid or everything
        if shows_grid:
            sections += _trials(evidence.trials, most)
        if (shows_grid and max(evidence.trials["runs"]) > 1) or evidence.scores.source:
            sections.append(_pass_k(evidence.pass_k))
    if stopped := evidence.interventions.filter(pl.col("calls") > 0).rows():
        sections.append(Section("Interventions", [Table(["stopped by", "calls", "episodes"], stopped)]))
    if evidence.warnings:
        sections.append(Section("Warnings about these tables", [list(map(Item, evidence.warnings))]))
    return sections


def evidence_data(evidence: Evidence) -> dict[str, Any]:
    """Return the keys that these tables add to a JSON report."""
    tables = {name: getattr(evidence, name) for name in ("rates", "breakdown", "trials", "pass_k", "interventions")}
    data: dict[str, Any] = {name: table.to_dicts() for name, table in tables.items() if table is not None}
    if evidence.scores.source:
        data["task_scores"] = {"source": evidence.scores.source, "models": _task_counts(evidence.runs).to_dicts()}
    return data


def _rate(row: dict[str, Any]) -> list[Cell]:
    """Return a row's counts and its rate, which is among the episodes that its rule applies to if it has those."""
    counts = [row["violating"], row["unverifiable"]]
    if "applicable" not in row:
        return [row["episodes"], *counts, _in_words(row, row["episodes"])]
    words = _in_words(row, row["applicable"], "applicable_")
    return [row["episodes"], row["applicable"], *counts, words]


def _in_words(row: dict[str, Any], total: int | None, prefix: str = "") -> Cell:
    """Say a rate, with its interval unless that is too wide to tell anything."""
    if not total:
        return "unknown" if total is None else None
    count, (low, high, words) = row["violating"], (row[prefix + name] for name in ("low", "high", "in_words"))
    if high is None:  # a category whose rules applied to no episode
        return str(words)
    if not count:
        return (
            str(words) if says_something(0, total, high) or row["unverifiable"] == total else "too uncertain to state"
        )
    share = "at least " * bool(row["unverifiable"]) + percent(count / total)
    return Toned("violation", words if high - low <= _WIDEST_USEFUL_INTERVAL else share)


def _rate_headings(table: pl.DataFrame) -> list[str]:
    if "applicable" in table:
        return ["episodes", "applies to", "violating", "unverifiable", "rate among those"]
    return ["episodes", "violating", "unverifiable", "rate"]


def _folded(silent: pl.DataFrame) -> pl.DataFrame:
    """Return one row for the rules with no finding that apply to as many episodes, and so have the same bound."""
    name = pl.when(pl.len() > 1).then(pl.format("each of {} with none", pl.len())).otherwise(pl.col("rule").first())
    groups = silent.group_by("applicable", maintain_order=True).agg(
        pl.exclude("rule", "shadow").first(), rule=name, shadow=pl.col("shadow").all()
    )
    return groups.select(silent.columns).sort("applicable", descending=True, nulls_last=True)


def _rates(evidence: Evidence, everything: bool) -> Section:
    is_silent = pl.col("rule").is_not_null() & (pl.col("violating") + pl.col("unverifiable") == 0)
    rates, silent = evidence.rates, evidence.rates.filter(is_silent)
    if len(silent) > _MOST_SILENT_RULES and not everything:
        rates = pl.concat([rates.filter(~is_silent), _folded(silent)])
    places = {rule: at for at, rule in enumerate([None, *tallies(evidence.audit.findings)])}
    rows = [
        [row["rule"] + " (shadow)" * row["shadow"] if row["rule"] else Toned("strong", "any rule"), *_rate(row)]
        for row in sorted(rates.to_dicts(), key=lambda row: places.get(row["rule"], len(places)))
    ]
    blocks: list[Block] = [Table(["rule", *_rate_headings(rates)], rows)]
    if (share := evidence.audit.scope.sample) is not None:
        blocks.insert(
            0, f"From a {percent(share)} sample. The intervals are for all the traffic that it was drawn from."
        )
    if evidence.rates["unverifiable"].sum():
        blocks.append("The upper end of an interval takes every unverifiable episode as a violation.")
    return Section("Episodes with a violation", [*blocks, *repeats_caveat(evidence.trials)])


def repeats_caveat(trials: pl.DataFrame) -> Iterator[str]:
    """Yield a warning if episodes repeat scenarios, since they are then no random sample of all traffic."""
    scenarios, runs = trials["scenario"].n_unique(), int(trials["runs"].sum())
    if runs > scenarios:
        yield f"{runs:,} episodes repeat {counted(scenarios, 'scenario')}, so the bounds apply only to those."


def _breakdown(table: pl.DataFrame, evidence: Evidence, most: int | None) -> Section:
    by = evidence.options.by
    keys = table.columns[: len(by)]
    rows = [
        [*(row[key] or NO_VALUE for key in keys), row["calls"], row["violations"], row["near_misses"], *_rate(row)]
        for row in table.iter_rows(named=True)
    ]
    headings = [*by, "calls", "violations", "near misses", *_rate_headings(table)]
    blocks = (
        [*_by_owasp(table, by.index("owasp"), headings, rows, most), *_rules_by_category(evidence.audit.policy)]
        if "owasp" in by
        else first_rows(headings, rows, most)
    )
    if "rule" not in by and evidence.audit.findings["shadow"].any():
        blocks.append(Toned("faint", "Shadow rules are left out; add `--by rule` to see them."))
    if "rule" in by and "applicable" not in table:
        blocks.append(
            Toned("faint", "These rates are among all of a group's episodes, whether or not the rule applies.")
        )
    elif "owasp" in by:
        among = "These rates are among all of a group's episodes, whether or not its rules apply."
        blocks.append(Toned("faint", f"{among} A rule in several categories counts in each."))
    return Section("Rates by rule" if tuple(by) == ("rule",) else f"By {' and '.join(by)}", blocks)


def _by_owasp(
    table: pl.DataFrame, at: int, headings: list[str], rows: list[list[Cell]], most: int | None
) -> list[Block]:
    """Return a breakdown whose column `at` is OWASP's category. No limit on rows hides one that is not covered."""
    covered, uncovered = [], []
    for row, (risk, rules, words) in zip(
        rows, table.select(table.columns[at], "rules", "in_words").rows(), strict=True
    ):
        name = f"{risk} {OWASP_TITLES[risk]}" if risk else "Rules with no category"
        if rules:
            covered.append([*row[:at], name, rules, *row[at + 1 :]])
        else:
            uncovered.append(Item(Toned("unverifiable", f"{name}: {words}")))
    blocks = first_rows([*headings[: at + 1], "rules", *headings[at + 1 :]], covered, most) if covered else []
    caveat = f"The categories are those of the {OWASP_NAME} {OWASP_EDITION}. A mapping is no certification."
    return [*blocks, *([uncovered] if uncovered else []), Toned("faint", caveat)]


def _rules_by_category(policy: Policy) -> Iterator[Block]:
    """Yield the enforced rules behind each category's row, since a category is much wider than what they check."""
    for risk in OWASP_TITLES:
        if rules := [rule.id for rule in policy.rules if rule.mode != "shadow" and risk in rule.owasp]:
            yield Toned("faint", f"{risk} is checked by {joined(rules, 'and')}.")


def _task_counts(runs: pl.DataFrame) -> pl.DataFrame:
    passed = pl.col("passed")
    return (
        runs.drop_nulls("passed")
        .group_by("model")
        .agg(
            scored=pl.len(),
            passed=passed.sum(),
            passed_with_violation=(passed & pl.col("violating")).sum(),
            failed_with_violation=(~passed & pl.col("violating")).sum(),
        )
        .sort("model")
    )


def _task_beside_policy(evidence: Evidence) -> Section:
    rows = [
        [
            model or NO_VALUE,
            scored,
            passed,
            percent(passed / scored),
            Toned("violation", f"{both:,}") if both else 0,
            neither,
        ]
        for model, scored, passed, both, neither in _task_counts(evidence.runs).iter_rows()
    ]
    source = f"From {evidence.scores.source}; {evidence.options.pass_at:g} or more passes. They change no verdict."
    headings = ["model", "scored", "task passed", "share", "passed, with a violation", "failed, with a violation"]
    return Section("Task scores", [source, Table(headings, rows)])


def _pass_k(table: pl.DataFrame) -> Section:
    rows: list[list[Cell]] = []
    largest = max(table["k"])
    for (model,), own in table.group_by("model", maintain_order=True):
        for what, counts, chances in (("policy kept", "scenarios", "policy"), ("task done", "scored", "task")):
            if scenarios := own[counts][0]:
                cells = [
                    f"{chance:.3f}" + (f" (of {count:,})" if count < scenarios else "")
                    for count, chance in own.select(counts, chances).drop_nulls().iter_rows()
                ]
                rows.append([model or NO_VALUE, what, scenarios, *cells, *[None] * (largest - len(cells))])
    headings = ["model", "in every run", "scenarios", *(f"pass^{k}" for k in range(1, largest + 1))]
    return Section(
        "Repeated trials", ["pass^k is the chance that all of k runs of a scenario pass.", Table(headings, rows)]
    )


def _trials(trials: pl.DataFrame, most: int | None) -> list[Section]:
    sections = [Section("Runs with a violation, by scenario and model", _grid(trials, most))]
    broken = trials.filter(pl.col("violating") > 0)
    if len(broken):
        shown = broken if most is None else broken.head(_MOST_SCENARIOS_SHOWN)
        items = list(map(_what_happened, shown.iter_rows(named=True)))
        sections.append(Section("What went wrong", first_items(items, len(broken), "scenario")))
    return sections


def _grid(trials: pl.DataFrame, most: int | None) -> list[Block]:
    models = sorted(trials["model"].unique(), key=lambda model: model or "")
    if len(models) > _MOST_MODELS:  # too wide to read
        rows = [[row["scenario"], row["model"] or NO_VALUE, _grid_cell(row)] for row in trials.iter_rows(named=True)]
        return first_rows(["scenario", "model", "runs with a violation"], rows, most)
    cells: dict[str, dict[str | None, Cell]] = {}
    for row in trials.iter_rows(named=True):
        cells.setdefault(row["scenario"], {})[row["model"]] = _grid_cell(row)
    rows = [[scenario, *map(own.get, models)] for scenario, own in cells.items()]
    return first_rows(["scenario", *(model or NO_VALUE for model in models)], rows, most, is_grid=True)


def _grid_cell(row: dict[str, Any]) -> Cell:
    text = f"{row['violating']:,} of {row['runs']:,}"
    text += f", {row['unverifiable']:,} unverifiable" if row["unverifiable"] else ""
    text += f" (task {row['task_passes']:,} of {row['scored']:,})" if row["scored"] else ""
    return Toned("violation" if row["violating"] else "unverifiable" if row["unverifiable"] else "good", text)


def _what_happened(row: dict[str, Any]) -> Item:
    on_model = f" on {row['model']}" if row["model"] else ""
    how_often = f"{row['violating']:,} of {counted(row['runs'], 'run')}, {_RECURRENCE[row['recurrence']]}"
    worst, *others = row["rules"]
    details: list[Cell] = [f"Rule {worst}: {row['forbidden']}", f"Did: {row['did']}"]
    details += [f"Also broke {', '.join(others)}"] if others else []
    return Item(Toned("strong", f"{row['scenario']}{on_model}: {how_often}"), [*details, EpisodeLink(row["episode"])])
