"""This module writes an audit in each file format. A new format is one function and one line of `WRITERS`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.engine.findings import INTERNAL
from tracepolicy.redaction.output import shown_data
from tracepolicy.reports import tables
from tracepolicy.reports.account_report import account_sections
from tracepolicy.reports.audit_checks import audit_suites
from tracepolicy.reports.audit_summary import audit_document, rules_section
from tracepolicy.reports.document import Section
from tracepolicy.reports.incidents import incidents_section
from tracepolicy.reports.json_report import audit_head, json_lines, json_object
from tracepolicy.reports.junit import joined_junit, junit, with_properties
from tracepolicy.reports.markdown import markdown
from tracepolicy.reports.notes import note_sections
from tracepolicy.reports.ocsf import ocsf_events
from tracepolicy.reports.provenance import Provenance
from tracepolicy.reports.sarif import sarif
from tracepolicy.reports.triaged import with_triage_in_words

_MOST_INCIDENTS_IN_MARKDOWN = 25  # GitHub takes 65,536 characters in a comment


@dataclass(frozen=True)
class Extras:
    """What a command adds to an audit's report: sections for people, and further keys for the JSON."""

    sections: Sequence[Section] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    table: pl.DataFrame | None = None  # what a format that holds one table holds in place of the findings
    warnings: Sequence[str] = ()  # about these additions; `sections` already includes them
    everything: bool = False  # leave nothing out for the sake of size
    triage: pl.DataFrame | None = None  # from a store, each finding's `id` with its triage and its silence


Pieces = Iterable[str | bytes]


def _json(audit: Audit, extras: Extras) -> Pieces:
    return json_object({**_head(audit, extras), "findings": _findings(audit, extras)})


def _head(audit: Audit, extras: Extras) -> dict[str, Any]:
    """Return all the keys of the JSON report but the findings."""
    return {**audit_head(audit, *extras.warnings), **extras.data}


def _findings(audit: Audit, extras: Extras) -> pl.DataFrame:
    return _with_triage(audit.findings.drop(INTERNAL), extras)


def _with_triage(findings: pl.DataFrame, extras: Extras) -> pl.DataFrame:
    return findings if extras.triage is None else findings.join(extras.triage, "id", "left", maintain_order="left")


def in_words(audit: Audit, extras: Extras) -> Audit:
    """Return the audit as people read it, with a finding's triage among its evidence."""
    return (audit if extras.triage is None else with_triage_in_words(audit, extras.triage)).for_people


def _table(audit: Audit, extras: Extras) -> pl.DataFrame:
    return _findings(audit, extras) if extras.table is None else extras.table


def _csv(audit: Audit, extras: Extras) -> Pieces:
    if extras.table is not None:
        return tables.csv(extras.table)
    evidence = pl.col("evidence").list.eval(pl.element().struct.field("text")).list.join(" | ")
    return tables.csv(_findings(audit, extras).with_columns(evidence))


def _parquet(audit: Audit, extras: Extras) -> Pieces:
    return tables.parquet(_table(audit, extras), {"tracepolicy": json.dumps(shown_data(_head(audit, extras)))})


def _markdown(audit: Audit, extras: Extras) -> Pieces:
    audit = in_words(audit, extras)
    worst = incidents_section(audit.findings, everything=extras.everything, most=_MOST_INCIDENTS_IN_MARKDOWN)
    notes = [
        *account_sections(audit, everything=extras.everything),
        *note_sections(audit, everything=extras.everything),
    ]
    found = [] if audit.findings.is_empty() else [worst]
    return markdown(audit_document(audit, [rules_section(audit), *found, *extras.sections, *notes]))


def _html(audit: Audit, extras: Extras) -> Pieces:
    from tracepolicy.reports.html import audit_page

    return [audit_page(in_words(audit, extras), extras.sections, everything=extras.everything)]


def _junit(audit: Audit, extras: Extras) -> Pieces:
    suites = audit_suites(in_words(audit, extras), everything=extras.everything)
    return with_properties(joined_junit(junit(*each) for each in suites), Provenance.of(audit).facts())


def _sarif(audit: Audit, extras: Extras) -> Pieces:
    return sarif(in_words(audit, extras), everything=extras.everything)


def _ocsf(audit: Audit, extras: Extras) -> Pieces:
    events = ocsf_events(_with_triage(audit.findings, extras), (each.policy for each in audit.members))
    return (f"{each}\n" for each in events)


WRITERS: dict[str, Callable[[Audit, Extras], Pieces]] = {
    "json": _json,
    "jsonl": lambda audit, extras: json_lines(_table(audit, extras)),
    "csv": _csv,
    "parquet": _parquet,
    "markdown": _markdown,
    "junit": _junit,
    "sarif": _sarif,
    "html": _html,
    "ocsf": _ocsf,
}
