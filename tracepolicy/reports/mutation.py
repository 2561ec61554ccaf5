"""This module writes the report of `tracepolicy mutate`, for people and for CI."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tracepolicy.authoring.case_text import case_text
from tracepolicy.model.text import counted
from tracepolicy.mutation.mutants import KINDS, Mutant
from tracepolicy.mutation.runs import MutantStatus, Mutation
from tracepolicy.reports.audit_summary import OUTCOMES
from tracepolicy.reports.document import Block, Cell, Document, Item, Section, Table, Toned
from tracepolicy.reports.junit import JUnitCase

_STATUSES: tuple[MutantStatus, ...] = ("killed", "survived", "indistinguishable")


def _line(mutant: Mutant) -> str:
    return f"{mutant.place.file}:{mutant.place.line}: {mutant.name}: {mutant.change}"


def _hole(row: dict[str, Any]) -> str:
    return f"{row['tool']}: {row['change']}, and no rule notices ({row['passed']} of {counted(row['tried'], 'twin')})"


def mutation_document(mutation: Mutation, probes_went_to: str | None, probes_could_go_to: str) -> Document:
    """Return the report. It names the file that the probes were written to, or one that they could go to."""
    survivors, alike = mutation.with_status("survived"), mutation.with_status("indistinguishable")
    met = counted(mutation.evidence, "case" if mutation.trace_mutants is None else "episode")
    headline = f"{met} killed {len(mutation.killed):,} of {counted(len(mutation.mutants), 'mutant')}"
    headline += f"; {len(survivors):,} survived" * bool(survivors)
    headline += f"; {len(alike):,} could not be told apart" * bool(alike)
    if mutation.trace_mutants is not None:
        tried = counted(len(mutation.trace_mutants), "broken twin")
        headline += f"; {mutation.trace_mutants['passes'].sum():,} of {tried} passed"
    if not mutation.mutants:
        headline = "the policy has no rule, signal or trigger of its own, so no fault was planted"
    sections = list(_sections(mutation, probes_went_to, probes_could_go_to))
    return Document(f"Mutation test: {mutation.policy.name}", OUTCOMES[mutation.exit_status], headline, sections)


def _sections(mutation: Mutation, probes_went_to: str | None, probes_could_go_to: str) -> Iterator[Section]:
    for kind, meaning in KINDS.items():
        if survivors := [mutant for mutant in mutation.with_status("survived") if mutant.kind == kind]:
            yield Section(f"Survived: {kind} ({meaning})", [[_item(mutant, mutation) for mutant in survivors]])
    if alike := mutation.with_status("indistinguishable"):
        why = "No episode was found on which these differ from the policy. They do not count as killed."
        yield Section("Could not be told apart", [why, [Item(_line(mutant)) for mutant in alike]])
    if holes := mutation.holes.to_dicts():
        items = [Item(_hole(row), [f"for example span {row['span_id']} of episode {row['episode']}"]) for row in holes]
        yield Section("Holes in the policy: broken twins of clean episodes that pass", [items])
    if mutation.probes:
        yield Section("Probes", _about_probes(mutation, probes_went_to, probes_could_go_to))
    counts = Counter((mutant.kind, mutation.status(mutant)) for mutant in mutation.mutants)
    rows: list[list[Cell]] = [
        [kind, *(counts[kind, status] for status in _STATUSES)]
        for kind in KINDS
        if any(counts[kind, status] for status in _STATUSES)
    ]
    if rows:
        yield Section("By kind", [Table(["kind", "killed", "survived", "not told apart"], rows)])


def _item(mutant: Mutant, mutation: Mutation) -> Item:
    details = [Toned("faint", mutant.place.source_line.strip())]
    if not mutation.probe_for(mutant):
        details.append(Toned("unverifiable", "no probe was found: write a case that breaks this rule"))
    return Item(_line(mutant), details)


def _about_probes(mutation: Mutation, went_to: str | None, could_go_to: str) -> list[Block]:
    count = counted(len(mutation.probes), "case")
    killed = counted(sum(len(probe.kills) for probe in mutation.probes), "survivor")
    if went_to:
        return [f"Wrote {count} to {went_to}, to kill {killed}. Each expects what the policy does today: confirm it."]
    first, *rest = (line[4:] for line in case_text([mutation.probes[0].case]).splitlines())
    return [f"Found {count} to kill {killed}. `--probes {could_go_to}` writes them. The first:", [Item(first, rest)]]


def mutation_data(mutation: Mutation) -> dict[str, Any]:
    """Return the JSON report."""

    def of_mutant(mutant: Mutant) -> dict[str, Any]:
        probe = mutation.probe_for(mutant)
        return {
            "kind": mutant.kind,
            "fate": mutation.status(mutant),
            "part": mutant.section.removesuffix("s"),
            "id": mutant.target,
            "change": mutant.change,
            "file": mutant.place.file,
            "line": mutant.place.line,
            "probe": probe and probe.case["name"],
        }

    mutants, trace_mutants = list(map(of_mutant, mutation.mutants)), mutation.trace_mutants
    return {
        "summary": {
            "cases" if trace_mutants is None else "episodes": mutation.evidence,
            "mutants": len(mutants),
            **{status: sum(each["fate"] == status for each in mutants) for status in _STATUSES},
            "twins": 0 if trace_mutants is None else len(trace_mutants),
            "twins_passed": 0 if trace_mutants is None else int(trace_mutants["passes"].sum()),
        },
        "mutants": mutants,
        "probes": [probe.case for probe in mutation.probes],
        "holes": mutation.holes.to_dicts(),
    }


def mutation_checks(mutation: Mutation) -> Iterator[JUnitCase]:
    """Yield a JUnit test case for each mutant, and a failure for each hole in the policy."""
    for mutant in mutation.mutants:
        name = f"{mutant.kind}: {mutant.name}: {mutant.change}"
        match mutation.status(mutant):
            case "killed":
                yield JUnitCase(name, "passed")
            case "survived":
                yield JUnitCase(name, "failure", "it survived", [_line(mutant)])
            case "indistinguishable":
                yield JUnitCase(name, "skipped", "it could not be told apart from the policy", [_line(mutant)])
    for row in mutation.holes.to_dicts():
        yield JUnitCase(f"{row['kind']}: {row['tool']}: {row['change']}", "failure", _hole(row))
    if not mutation.mutants:
        yield JUnitCase("mutants", "error", "no fault could be planted")
