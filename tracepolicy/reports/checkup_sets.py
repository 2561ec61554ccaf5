"""This module writes the reports of `tracepolicy check` on several policies, from the report on each."""

from dataclasses import asdict
from typing import Any

from tracepolicy.auditing.sets import of_policy
from tracepolicy.authoring.checking import Checkups
from tracepolicy.model.statuses import BAD_INPUT, CLEAN, VIOLATION
from tracepolicy.model.text import counted
from tracepolicy.reports.checkup import ERRORS, capabilities_document, checkup_data, checkup_document, checkup_headline
from tracepolicy.reports.document import FAILED, INCOMPLETE, Cell, Document, Item, Section, Table, Toned
from tracepolicy.reports.notes import folded
from tracepolicy.reports.sets import data_by_policy, titled


def checkups_document(checkups: Checkups, *, capabilities: bool, strict: bool) -> Document:
    own = {
        each.policy.name: capabilities_document(each) if capabilities else checkup_document(each, strict=strict)
        for each in checkups.parts
    }
    if checkups.is_of_one:
        return next(iter(own.values()))
    sections = [
        section
        for name, each in own.items()
        for section in titled(name, (s for s in each.sections if s.title != ERRORS))
    ]
    notes = {"Warnings": folded(checkups.warnings, "--format json"), ERRORS: list(map(str, checkups.errors))}
    sections += [Section(title, [list(map(Item, texts))]) for title, texts in notes.items() if texts]
    rows: list[list[Cell]] = [
        [
            name,
            str(checkup.policy.applies_to or "every service"),
            each.headline if capabilities else checkup_headline(checkup),
        ]
        for checkup, (name, each) in zip(checkups.parts, own.items(), strict=True)
    ]
    sections.append(Section("By policy", [Table(["policy", "applies to", "summary"], rows)]))
    headline = policies = counted(len(own), "policy", "policies")
    if checkups.doubts:
        headline += f"; {counted(checkups.doubts, 'thing')} to look at"
    if broken := {each.place.file for each in checkups.mistakes}:
        headline += f"; mistakes in {counted(len(broken), 'other file')}"
    title = f"{'Capabilities' if capabilities else 'Policy'}: {policies}"
    return Document(title, _verdict(checkups, strict), headline, sections)


def _verdict(checkups: Checkups, strict: bool) -> Toned:
    status = checkups.exit_status(strict=strict)
    if status == VIOLATION or (status == BAD_INPUT and checkups.mistakes):
        return FAILED
    return Toned("near_miss" if checkups.doubts else "good", "VALID") if status == CLEAN else INCOMPLETE


def checkups_data(checkups: Checkups) -> dict[str, Any]:
    """Return the JSON report. With several policies `policy` is null, and each rule and tool names its own."""
    own = {each.policy.name: checkup_data(each) for each in checkups.parts}
    audit = checkups.audit
    uncovered = {"uncovered": audit.uncovered.to_dicts()} if audit and audit.traffic else {}
    if checkups.is_of_one:
        return next(iter(own.values())) | uncovered
    return {
        "policy": None,
        **data_by_policy({name: {key: data[key] for key in ("rules", "tools")} for name, data in own.items()}),
        "uncovered_tools": sorted({tool for each in checkups.parts for tool in each.unguarded}),
        "warnings": [*(of_policy(name, text) for name in own for text in own[name]["warnings"]), *checkups.warnings],
        "errors": list(map(asdict, checkups.errors)),
        "policies": [
            {
                "name": each.policy.name,
                "digest": each.policy.source.digest,
                "file": each.policy.source.name,
                "applies_to": own[each.policy.name].get("applies_to"),
                "uncovered_tools": each.unguarded,
            }
            for each in checkups.parts
        ],
        **uncovered,
    }
