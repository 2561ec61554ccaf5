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
from tracepolicy.reports.audit_checks import audit_checks
from tracepolicy.reports.audit_summary import audit_document, incidents_section, rules_section
from tracepolicy.reports.document import Section
from tracepolicy.reports.json_report import audit_head, json_lines, json_object
from tracepolicy.reports.junit import junit
from tracepolicy.reports.markdown import markdown
from tracepolicy.reports.notes import note_sections
from tracepolicy.reports.sarif import sarif

_MOST_INCIDENTS_IN_MARKDOWN = 25  # GitHub takes 65,536 characters in a comment


@dataclass(frozen=True)
class Extras:
    """What a command adds to an audit's report: sections for people, and further keys for the JSON."""

    sections: Sequence[Section] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    table: pl.DataFrame | None = None  # what a format that holds one table holds in place of the findings
    warnings: Sequence[str] = ()  # about these additions; `sections` already includes them
    everything: bool = False  # leave nothing out for the sake of size


Pieces = Iterable[str | bytes]


def _json(audit: Audit, extras: Extras) -> Pieces:
    return json_object({**_head(audit, extras), "findings": audit.findings.drop(INTERNAL)})


def _head(audit: Audit, extras: Extras) -> dict[str, Any]:
    """Return all the keys of the JSON report but the findings."""
    return {**audit_head(audit, *extras.warnings), **extras.data}


def _table(audit: Audit, extras: Extras) -> pl.DataFrame:
    return audit.findings.drop(INTERNAL) if extras.table is None else extras.table


def _csv(audit: Audit, extras: Extras) -> Pieces:
    if extras.table is not None:
        return tables.csv(extras.table)
    evidence = pl.col("evidence").list.eval(pl.element().struct.field("text")).list.join(" | ")
    return tables.csv(audit.findings.drop(INTERNAL).with_columns(evidence))


def _parquet(audit: Audit, extras: Extras) -> Pieces:
    return tables.parquet(_table(audit, extras), {"tracepolicy": json.dumps(shown_data(_head(audit, extras)))})


def _markdown(audit: Audit, extras: Extras) -> Pieces:
    worst = incidents_section(audit.findings, everything=extras.everything, most=_MOST_INCIDENTS_IN_MARKDOWN)
    notes = [
        *account_sections(audit, everything=extras.everything),
        *note_sections(audit, everything=extras.everything),
    ]
    found = [] if audit.findings.is_empty() else [worst]
    return markdown(audit_document(audit, [rules_section(audit), *found, *extras.sections, *notes]))


def _html(audit: Audit, extras: Extras) -> Pieces:
    from tracepolicy.reports.html import audit_page

    return [audit_page(audit, extras.sections, everything=extras.everything)]


WRITERS: dict[str, Callable[[Audit, Extras], Pieces]] = {
    "json": _json,
    "jsonl": lambda audit, extras: json_lines(_table(audit, extras)),
    "csv": _csv,
    "parquet": _parquet,
    "markdown": _markdown,
    "junit": lambda audit, extras: junit(audit.policy.name, audit_checks(audit, everything=extras.everything)),
    "sarif": lambda audit, extras: sarif(audit, everything=extras.everything),
    "html": _html,
}
