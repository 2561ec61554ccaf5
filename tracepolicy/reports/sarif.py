"""This module writes an audit as SARIF 2.1.0.

Code hosts tie a result to a file, so each result points at its rule's line in the policy.
"""

import json
import re
from collections.abc import Collection, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote
from uuid import NAMESPACE_URL, uuid5

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.sets import qualified
from tracepolicy.engine.rendering import iso_time
from tracepolicy.model.owasp import OWASP_EDITION, OWASP_NAME, OWASP_TITLES, OWASP_URL
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, Rule, english
from tracepolicy.redaction.output import shown, shown_data, shown_table
from tracepolicy.reports.incidents import evidence_of
from tracepolicy.reports.provenance import Provenance

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# GitHub refuses the whole file past either of these, and cuts a description at the third.
_MOST_RESULTS = 25_000
_MOST_TAGS = 20
_LONGEST_DESCRIPTION = 1024
_LEVELS = {"violation": "error", "unverifiable": "warning", "near_miss": "note"}
_PROPERTIES = ("verdict", "severity", "reason", "episode", "trace_id", "span_id", "time", "tool", "shadow")
# A reference finds a taxonomy by its GUID, and OWASP gives none.
_OWASP = {"name": OWASP_NAME, "guid": str(uuid5(NAMESPACE_URL, OWASP_URL))}
_SUPPRESSED = {"suppressions": [{"kind": "external", "status": "accepted", "justification": "a false alarm"}]}


def sarif(audit: Audit, *, everything: bool = False) -> Iterator[str]:
    """Write one run. An audit by several policies must be the one `for_people`, in which their rules' ids differ."""
    policy, excused = audit.policy, set(audit.excused)
    findings = audit.findings if everything else audit.findings.head(_MOST_RESULTS)
    owners = {each.policy.name: each.policy for each in audit.members if each.is_in_set}
    locations = {
        rule: _location(owners[name], rule.removeprefix(qualified(name, ""))) if owners else _location(policy, rule)
        for name, rule in findings["policy", "rule"].unique().iter_rows()
    }
    properties = (*_PROPERTIES, "policy", "policy_digest") if owners else _PROPERTIES
    rows = shown_table(findings).with_columns(time=iso_time(pl.col("time").dt.epoch("ns"))).iter_rows(named=True)
    driver = {"name": "tracepolicy", "version": version("tracepolicy"), "rules": list(map(_rule, policy.rules))}
    run = {
        "tool": {"driver": driver | {"supportedTaxonomies": [_OWASP]}},
        "taxonomies": [_taxonomy()],
        "properties": {"provenance": shown_data(Provenance.of(audit).as_data())},
        "invocations": [_invocation(audit, left_out=len(audit.findings) - len(findings))],
        "results": [
            _result(finding, locations[finding["rule"]], properties) | (_SUPPRESSED if finding["id"] in excused else {})
            for finding in rows
        ],
    }
    yield json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}) + "\n"


def _message(*lines: str) -> dict[str, str]:
    """Make a SARIF message. Braces and brackets are escaped, since `{0}` is a placeholder and `[a](b)` is a link."""
    text = re.sub(r"[\\\[\]]", r"\\\g<0>", "\n".join(map(shown, lines)))
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text)}


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": _message(rule.id),
        "fullDescription": _message(english.purpose(rule)[:_LONGEST_DESCRIPTION]),
        "help": _message(english.read_back(rule), *(rule.runbook or "").splitlines()),
        "defaultConfiguration": {"level": "note" if rule.mode == "shadow" else _LEVELS[rule.report_as]},
        "properties": {"severity": rule.severity, "tags": list(dict.fromkeys(rule.tags))[:_MOST_TAGS]},
        "relationships": [
            {"target": {"id": name, "index": at, "toolComponent": _OWASP}, "kinds": ["relevant"]}
            for at, name in enumerate(OWASP_TITLES)
            if name in rule.owasp
        ],
    }


def _taxonomy() -> dict[str, Any]:
    taxa = [{"id": name, "shortDescription": _message(title)} for name, title in OWASP_TITLES.items()]
    return _OWASP | {"version": OWASP_EDITION, "organization": "OWASP", "informationUri": OWASP_URL, "taxa": taxa}


def _location(policy: Policy, rule: str) -> dict[str, Any]:
    """Return a rule's place, relative to the nearest Git repository above its file, or else the working folder.

    A pack is in no repository, so its rules point at the policy that includes it.
    """
    place = None if policy.source.is_from_pack(rule) else policy.source.rule_places.get(rule)
    path = (Path(place.file) if place else policy.source.path or Path(policy.name)).resolve()
    root = next((folder for folder in path.parents if (folder / ".git").exists()), Path.cwd())
    uri = quote(path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name)
    region = {"startLine": place.line if place else 1}
    return {"physicalLocation": {"artifactLocation": {"uri": uri, "uriBaseId": "SRCROOT"}, "region": region}}


def _result(finding: dict[str, Any], location: dict[str, Any], properties: Collection[str]) -> dict[str, Any]:
    return {
        "ruleId": finding["rule"],
        "level": "note" if finding["shadow"] else _LEVELS[finding["verdict"]],
        "message": _message(f"{finding['message']}, in episode {finding['episode']}.", *evidence_of(finding)),
        "locations": [location],
        # All of a rule's results share one line, so a hash of that line would merge them into one alert.
        "partialFingerprints": {"primaryLocationLineHash": finding["id"]},
        "properties": {name: finding[name] for name in properties},
    }


def _invocation(audit: Audit, left_out: int) -> dict[str, Any]:
    """Describe the run and its errors. A run with no results would read as clean unless it says that it failed."""
    notes = [
        *(("error", str(error)) for error in audit.errors),
        *(("warning", str(gap)) for gap in audit.gaps),
        *(("note", warning) for warning in audit.warnings),
    ]
    if left_out:
        notes.append(("warning", f"{counted(left_out, 'more finding')} left out; --all writes every one."))
    return {
        "executionSuccessful": not audit.errors and audit.is_accounted_for,
        "exitCode": audit.exit_status,
        "toolExecutionNotifications": [{"level": level, "message": _message(text)} for level, text in notes],
    }
