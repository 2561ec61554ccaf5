"""This module writes the report of `tracepolicy gate` on several policies, from the report on each."""

import json
from collections.abc import Iterator
from typing import Any

from tracepolicy.auditing.audit import STRICTLY
from tracepolicy.auditing.sets import of_policy
from tracepolicy.evidence.gate.decision import Gating
from tracepolicy.evidence.gate.sets import GatingSet
from tracepolicy.model.text import counted
from tracepolicy.reports.account_report import account_sections
from tracepolicy.reports.document import TOO_LITTLE_EVIDENCE, Cell, Document, Section, Table, Toned
from tracepolicy.reports.gate_report import gate_document, gate_json, gate_junit, gate_warnings
from tracepolicy.reports.json_report import audit_head, json_object
from tracepolicy.reports.junit import JUnitCase, joined_junit, junit
from tracepolicy.reports.notes import note_sections
from tracepolicy.reports.sets import data_by_policy, titled


def _name(gating: Gating) -> str:
    return gating.evidence.audit.policy.name


def gates_document(gating: Gating | GatingSet, *, everything: bool = False) -> Document:
    if isinstance(gating, Gating):
        return gate_document(gating, everything=everything)
    audit = gating.evidence.audit.for_people
    sections: list[Section] = []
    rows: list[list[Cell]] = []
    deciding: list[tuple[Toned, str]] = []
    for each in gating.parts:
        own, document = each.evidence.audit, gate_document(each, everything=everything)
        shared = [*account_sections(own, everything=everything), *note_sections(own, everything=everything)]
        sections += titled(_name(each), (section for section in document.sections if section not in shared))
        rows.append([_name(each), document.verdict, document.headline])
        if each.outcome == gating.outcome:
            deciding.append((document.verdict, f"{_name(each)}: {document.headline}"))
    sections += [*account_sections(audit, everything=everything), *note_sections(audit, everything=everything)]
    verdict, headline = deciding[0] if deciding else (TOO_LITTLE_EVIDENCE, STRICTLY)
    if gating.outcome == "pass":
        gates = counted(sum(len(each.gates) for each in gating.parts), "gate")
        headline = f"{gates} of {counted(len(gating.parts), 'policy', 'policies')} met"
    elif len(deciding) > 1:
        headline += f"; and {counted(len(deciding) - 1, 'more policy', 'more policies')}"
    overview = Section("By policy", [Table(["policy", "outcome", "because"], rows)])
    return Document(f"Release gate: {audit.policy.name}", verdict, headline, [overview, *sections])


def gates_json(gating: Gating | GatingSet) -> Iterator[str]:
    if isinstance(gating, Gating):
        return gate_json(gating)
    own: dict[str, dict[str, Any]] = {_name(each): json.loads("".join(gate_json(each))) for each in gating.parts}
    warnings = (of_policy(_name(each), warning) for each in gating.parts for warning in gate_warnings(each))
    head = audit_head(gating.evidence.audit, *warnings)
    statuses = {_name(each): each.exit_status for each in gating.parts}
    for policy in head["policies"]:
        policy |= {"outcome": own.get(policy["name"], {}).get("outcome"), "exit_status": statuses.get(policy["name"])}
    tables = data_by_policy({name: {key: data[key] for key in data if key not in head} for name, data in own.items()})
    return json_object(tables | {"outcome": gating.outcome} | head)


def gates_junit(gating: Gating | GatingSet) -> Iterator[str]:
    if isinstance(gating, Gating):
        return gate_junit(gating)
    audit, documents = gating.evidence.audit, list(map(gate_junit, gating.parts))
    if audit.fails_strictly:
        documents.append(junit(audit.policy.name, [JUnitCase("evidence", "error", STRICTLY, audit.warnings)]))
    return joined_junit(documents)
