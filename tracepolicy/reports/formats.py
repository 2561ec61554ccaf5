"""An audit in each format that is a file. A new format is one function and one line of the table."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tracepolicy.offline.audit import Audit, Report
from tracepolicy.reports import tables
from tracepolicy.reports.audit_checks import audit_checks
from tracepolicy.reports.audit_summary import audit_document, incidents_section, note_sections, rules_section
from tracepolicy.reports.document import Section
from tracepolicy.reports.json_report import audit_head, audit_json, finding_lines
from tracepolicy.reports.junit import junit
from tracepolicy.reports.markdown import markdown
from tracepolicy.reports.sarif import sarif

_MOST_INCIDENTS_IN_MARKDOWN = 25  # GitHub takes 65,536 characters in a comment


@dataclass(frozen=True)
class Extras:
    """What a command has to say beside the findings, for people and as further keys of the JSON."""

    sections: Sequence[Section] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    everything: bool = False  # leave nothing out for the sake of size


Pieces = Iterable[str | bytes]


def _csv(audit: Audit, _: Extras) -> Pieces:
    evidence = pl.col("evidence").list.eval(pl.element().struct.field("text")).list.join(" | ")
    return tables.csv(Report(audit).findings.with_columns(evidence))


def _parquet(audit: Audit, extras: Extras) -> Pieces:
    return tables.parquet(Report(audit).findings, {"tracepolicy": json.dumps({**audit_head(audit), **extras.data})})


def _markdown(audit: Audit, extras: Extras) -> Pieces:
    worst = incidents_section(audit.findings, everything=extras.everything, most=_MOST_INCIDENTS_IN_MARKDOWN)
    notes = note_sections(audit, everything=extras.everything)
    found = [] if audit.findings.is_empty() else [worst]
    return markdown(audit_document(audit, [rules_section(audit), *found, *extras.sections, *notes]))


def _html(audit: Audit, extras: Extras) -> Pieces:
    from tracepolicy.reports.html import audit_page

    return [audit_page(audit, extras.sections, everything=extras.everything)]


WRITERS: dict[str, Callable[[Audit, Extras], Pieces]] = {
    "json": lambda audit, extras: audit_json(audit, extras.data),
    "jsonl": lambda audit, _: finding_lines(audit),
    "csv": _csv,
    "parquet": _parquet,
    "markdown": _markdown,
    "junit": lambda audit, extras: junit(audit.policy.name, audit_checks(audit, everything=extras.everything)),
    "sarif": lambda audit, extras: sarif(audit, everything=extras.everything),
    "html": _html,
}
