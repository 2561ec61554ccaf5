"""This module shows an audit's account: what was read from each source, and what each rule saw."""

from typing import Any

from tracepolicy.auditing.audit import Audit
from tracepolicy.reports.document import Cell, Section, Toned
from tracepolicy.reports.evidence_parts import first_rows
from tracepolicy.reports.sets import policies_sections

_MOST_SOURCES = 10
_MOST_RULES = 30
_MOST_NAMES = 4


def account_sections(audit: Audit, *, everything: bool = False) -> list[Section]:
    """Return the account's sections. A pack's rules are listed only with `everything`, or if they are blind."""
    return [*policies_sections(audit), *_sources(audit, everything), *_rules(audit, everything)]


def _sources(audit: Audit, everything: bool) -> list[Section]:
    sources = audit.account.sources.sort("suspected_calls", descending=True, maintain_order=True)
    rows: list[list[Cell]] = [
        [source, service, records, calls, Toned("unverifiable", f"{suspected:,}") if suspected else 0]
        for source, service, records, calls, suspected in sources.iter_rows()
    ]
    headings, most = ["source", "service", "records", "calls", "suspected calls"], None if everything else _MOST_SOURCES
    return [Section("What was read", first_rows(headings, rows, most))] if rows else []


def _rules(audit: Audit, everything: bool) -> list[Section]:
    rules = audit.account.rules.sort("blind", descending=True, maintain_order=True)
    rows: list[list[Cell]] = [
        [rule, selected, Toned("unverifiable", f"blind: {_names(names)}") if is_blind else _names(names)]
        for rule, selected, is_blind, names in rules.iter_rows()
        if everything or is_blind or not audit.policy.source.is_from_pack(rule)
    ]
    table = first_rows(["rule", "selected", "names that it reads"], rows, None if everything else _MOST_RULES)
    return [Section("What the rules saw", table)] if rows and audit.summary.episodes else []


def _names(names: list[dict[str, Any]]) -> str:
    """Say in how many events each name was there, beginning with the names that never were."""
    examined = sorted((each for each in names if each["examined"]), key=lambda each: bool(each["present"]))
    said = [f"{each['name']} in {each['present']:,} of {each['examined']:,}" for each in examined]
    return ", ".join([*said[:_MOST_NAMES], *[f"and {len(said) - _MOST_NAMES:,} more"] * (len(said) > _MOST_NAMES)])
