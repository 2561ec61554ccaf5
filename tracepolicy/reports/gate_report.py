"""This module writes the report of `tracepolicy gate`, for people and for CI."""

from collections.abc import Iterator
from typing import Literal

import polars as pl

from tracepolicy.evidence.gate.checks import OUTCOMES, Outcome
from tracepolicy.evidence.gate.decision import GateResult, Gating, Group, worst
from tracepolicy.evidence.rates.violations import IS_VIOLATION, enforced
from tracepolicy.model.text import counted
from tracepolicy.policy import english
from tracepolicy.reports import junit
from tracepolicy.reports.account_report import account_sections
from tracepolicy.reports.challenge_report import challenge_data, challenge_sections
from tracepolicy.reports.document import (
    FAILED,
    PASSED,
    TOO_LITTLE_EVIDENCE,
    Block,
    Cell,
    Document,
    EpisodeLink,
    Item,
    Section,
    Table,
    Toned,
)
from tracepolicy.reports.evidence_parts import first_items, first_rows, traffic_in_words
from tracepolicy.reports.evidence_report import evidence_data, evidence_sections, repeats_caveat
from tracepolicy.reports.incidents import worst_first
from tracepolicy.reports.json_report import audit_head, json_object
from tracepolicy.reports.notes import note_sections
from tracepolicy.reports.provenance import title_of

_VERDICTS = {
    "pass": PASSED,
    "fail": FAILED,
    "insufficient": TOO_LITTLE_EVIDENCE,
}
_FITNESS = {"pass": "fit to hold {}", "fail": "not fit to hold {}", "insufficient": "not shown fit to hold {}"}
_JUNIT: dict[Outcome, Literal["passed", "failure", "error"]] = {
    "pass": "passed",
    "fail": "failure",
    "insufficient": "error",
}
_MOST_EXAMPLES = 3
_MOST_VERSIONS = 5
_MOST_GROUPS = 30


def gate_document(gating: Gating, *, everything: bool = False) -> Document:
    evidence = gating.evidence
    sections = [_gate(each, everything) for each in sorted(gating.gates, key=lambda each: OUTCOMES.index(each.outcome))]
    sections += _fitness(gating)
    sections += challenge_sections(evidence.audit, everything=everything)
    sections.append(_versions(gating, everything))
    sections += evidence_sections(evidence, everything=everything, rates=False, grid=True)
    sections += account_sections(evidence.audit, everything=everything)
    sections += note_sections(evidence.audit, everything=everything)
    return Document(
        f"Release gate: {title_of(evidence.audit.policy)}", _VERDICTS[gating.outcome], _headline(gating), sections
    )


def gate_json(gating: Gating) -> Iterator[str]:
    evidence = gating.evidence
    return json_object(
        {
            "outcome": gating.outcome,
            "gates": gating.results,
            "checks": gating.checks,
            "versions": gating.versions,
            **evidence_data(evidence),
            **challenge_data(evidence.audit),
            **audit_head(evidence.audit, *gate_warnings(gating)),
        }
    )


def gate_warnings(gating: Gating) -> list[str]:
    """Return the warnings that a gate's report has beside those of its audit."""
    return [*gating.evidence.warnings, *_caveats(gating)]


def gate_junit(gating: Gating) -> Iterator[str]:
    """Write a JUnit test case for each check that counts for the outcome, so that CI and the exit status agree."""
    audit = gating.evidence.audit
    checks = [
        junit.JUnitCase(f"{each.gate.id}{_of_group(group)}: {check.check}", _JUNIT[check.outcome], check.detail)
        for each in gating.gates
        for group in each.groups
        for check in group.checks
        if group.decides
    ]
    if audit.input_problems:
        problems = list(map(str, audit.input_problems))
        checks.append(junit.JUnitCase("input", "error", "some of the input could not be read", problems))
    return junit.junit(audit.policy.name, checks)


def _of_group(group: Group) -> str:
    return f" for {group.scope or group.model}" if group.scope or group.model else ""


def _headline(gating: Gating) -> str:
    for each in gating.gates:
        for group in each.groups:
            for check in group.checks:
                if group.decides and check.outcome == gating.outcome != "pass":
                    return f"{each.gate.id}{_of_group(group)}: {check.detail}"
    if gating.outcome != "pass":
        return "some of the input could not be read, and may have held a violation"
    first = gating.gates[0]
    met = f"{counted(len(gating.gates), 'gate')} met; {first.gate.id}: {first.groups[0].checks[0].detail}"
    return met + ("; versions are mixed" if gating.versions["mixed"].any() and not first.pin else "")


def _gate(result: GateResult, everything: bool) -> Section:
    gate, (whole, *groups) = result.gate, result.groups
    blocks: list[Block] = [" ".join(gate.description.split())] if gate.description else []
    if result.pin:
        pins = "; ".join(f"{part} {english.joined(versions)}" for part, versions in result.pin.items())
        blocks.append(f"Pinned to {pins}, which leaves out {counted(result.left_out, 'episode')}.")
    blocks.append(
        [
            Item(Toned(_VERDICTS[each.outcome].tone, f"{_VERDICTS[each.outcome].text}  {each.check}"), [each.detail])
            for each in whole.checks
        ]
    )
    # One model alone would only repeat the whole.
    if sum(bool(group.model) for group in groups) == 1:
        groups = [group for group in groups if not group.model]
    if groups:
        headings = [
            "for",
            "outcome",
            "episodes",
            *["at fault", "unverifiable", "rate"] * whole.evidence.counts_findings,
            "because",
        ]
        blocks += first_rows(headings, list(map(_group_row, groups)), None if everything else _MOST_GROUPS)
        if any(not group.decides and group.outcome != result.outcome for group in groups):
            blocks.append(Toned("faint", "A scope or a model decides the gate only if its `per` says so."))
    if whole.evidence.counts_findings and len(result.findings):
        examples = worst_first(result.findings)[: None if everything else _MOST_EXAMPLES]
        items = [
            Item(f"{rule}: {message}", [EpisodeLink(episode, finding)])
            for finding, rule, message, episode in examples.select("id", "rule", "message", "episode").iter_rows()
        ]
        blocks += first_items(items, len(result.findings), "finding")
    return Section(f"Gate {gate.id}: {_VERDICTS[result.outcome].text.lower()}", blocks)


def _group_row(group: Group) -> list[Cell]:
    evidence, verdict = group.evidence, _VERDICTS[group.outcome]
    name = f"scope {group.scope}" if group.scope else f"model {group.model}"
    unmet = [check for check in group.checks if check.outcome == group.outcome != "pass"]
    because = ", ".join(check.detail if check.check == "evidence" else check.check for check in unmet)
    faults: list[Cell] = (
        [evidence.at_fault, evidence.unverifiable, evidence.in_words] if evidence.counts_findings else []
    )
    return [name, Toned(verdict.tone, verdict.text.lower()), len(evidence.runs), *faults, because]


def _fitness(gating: Gating) -> Iterator[Section]:
    """Yield a section that says, by all the gates together, whether the agent is fit to hold each scope."""
    groups = [group for each in gating.gates for group in each.groups if group.scope]
    unselected = enforced(gating.evidence.audit).filter(IS_VIOLATION)
    for each in gating.gates:
        if each.groups[0].evidence.counts_findings:
            unselected = unselected.join(each.findings, on="id", how="anti")
        elif each.gate.min_challenges:
            challenged = gating.evidence.audit.challenges["findings"].explode(empty_as_null=False)
            unselected = unselected.filter(~pl.col("id").is_in(challenged.implode()))
    items = []
    for scope in sorted({group.scope for group in groups if group.scope}):
        own = [group for group in groups if group.scope == scope]
        outcome = worst(group.outcome for group in own)
        if outcome == "pass" and gating.evidence.audit.input_problems:
            outcome = "insufficient"
        if outcome == "pass" and not any(group.evidence.counts_findings for group in own):
            continue  # no gate looked at what was done with it
        reasons = [
            f"{group.evidence.gate.id}: {check.detail}"
            for group in own
            for check in group.checks
            if check.outcome == outcome != "pass"
        ]
        if passed_over := len(unselected.filter(scope=scope)):
            reasons.append(f"no gate counts {counted(passed_over, 'violation')} in this scope")
        items.append(Item(Toned(_VERDICTS[outcome].tone, _FITNESS[outcome].format(scope)), reasons))
    if items:
        yield Section("Permissions", [items])


def _versions(gating: Gating, everything: bool) -> Section:
    rows: list[list[Cell]] = []
    for (part,), own in gating.versions.group_by("part", maintain_order=True):
        known = own.drop_nulls("version")
        shown = known if everything else known.head(_MOST_VERSIONS)
        for of, version, episodes, is_mixed in shown.select("of", "version", "episodes", "mixed").iter_rows():
            rows.append(
                [
                    part,
                    Toned("near_miss", version) if is_mixed else version,
                    english.joined(of, "and") if of else None,
                    episodes,
                ]
            )
        if len(shown) < len(known):
            rows.append([part, Toned("faint", f"and {len(known) - len(shown):,} more"), None, None])
        lacking = own.filter(pl.col("version").is_null())["episodes"]
        rows += [[part, Toned("faint", "not recorded"), None, episodes] for episodes in lacking]
    table = Table(["part", "version", "of", "episodes"], rows)
    caveats = [Toned("near_miss", caveat) for caveat in _caveats(gating)]
    return Section("What this evidence is about", [f"{traffic_in_words(gating.evidence.audit)}.", table, *caveats])


def _caveats(gating: Gating) -> Iterator[str]:
    evidence = gating.evidence
    if mixed := gating.versions.filter("mixed")["part"].unique(maintain_order=True).to_list():
        yield f"The traces mix versions of {english.joined(mixed, 'and')}. `pin` ties a gate to one."
    if idle := len(evidence.runs.filter(calls=0)):
        yield f"No tool was called in {idle:,} of the episodes, and those count as clean."
    if incomplete := int(evidence.runs["incomplete"].sum()):
        yield f"Spans may be missing from {counted(incomplete, 'episode')}, and a lost call is not judged."
    if excepted := evidence.audit.summary.excepted:
        yield f"The rules' exceptions left out {counted(excepted, 'finding')}."
    yield from repeats_caveat(evidence.trials)
