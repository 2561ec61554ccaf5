"""This module has the parts of a report on several policies, which is otherwise made by the writers for one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.sets import policy_column
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.reports.audit_summary import OUTCOMES
from tracepolicy.reports.document import Cell, Section, Table, Toned

_HEADINGS = ("policy", "applies to", "outcome", "calls", "episodes", "violations", "near misses", "unverifiable")


def policies_sections(audit: Audit) -> list[Section]:
    """Return a table with each policy's outcome, the worst first, if there are several."""
    ranked = sorted(audit.members, key=lambda each: (not each.exit_status, each.is_idle, each.exit_status))
    return [Section("By policy", [Table(_HEADINGS, list(map(_row, ranked)))])] if len(ranked) > 1 else []


def _row(audit: Audit) -> list[Cell]:
    summary, outcome = audit.summary, OUTCOMES[audit.exit_status]
    return [
        audit.policy.name,
        str(audit.policy.applies_to or "every service"),
        Toned("faint", "no calls") if audit.is_idle else Toned(outcome.tone, outcome.text.lower()),
        *(summary.calls, summary.episodes, summary.violations, summary.near_misses, summary.unverifiable),
    ]


def policies_data(audit: Audit) -> list[dict[str, Any]]:
    """Return the JSON for each policy. Its `summary` and `exit_status` are those of auditing it alone."""
    return [
        {
            "name": each.policy.name,
            "digest": each.policy.source.digest,
            "file": each.policy.source.name,
            "applies_to": each.policy.applies_to and each.policy.applies_to.model_dump(),
            "summary": asdict(each.summary),
            "exit_status": each.exit_status,
        }
        for each in audit.members
    ]


def policies_in_words(policies: Sequence[Policy]) -> str:
    """Return the name of a lone policy, or else how many there are."""
    return policies[0].name if len(policies) == 1 else counted(len(policies), "policy", "policies")


def titled(policy: str, sections: Iterable[Section]) -> list[Section]:
    """Return one policy's sections with its name before each title."""
    return [replace(each, title=f"{policy}: {each.title}") for each in sections]


def data_by_policy(data: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Join each policy's JSON data into data of the same shape. Each row of a list then names its policy."""
    joined: dict[str, Any] = {}
    for key in dict.fromkeys(key for own in data.values() for key in own):
        values = {policy: own[key] for policy, own in data.items() if key in own}
        match first := next(iter(values.values())):
            case list():
                joined[key] = [row for policy, rows in values.items() for row in _named(policy, rows, key)]
            case dict():
                joined[key] = data_by_policy(values)
            case _:
                joined[key] = first
    return joined


def _named(policy: str, rows: Sequence[Mapping[str, Any]], key: str) -> list[dict[str, Any]]:
    """Name the policy in each row. A page that says whose it is says so already."""
    return [{"policy" if key == "pages" else policy_column(row): policy, **row} for row in rows]
