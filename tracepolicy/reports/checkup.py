"""This module writes the reports of `tracepolicy check`: a policy in plain English, and what each tool may do."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from tracepolicy.authoring.capabilities import ANY_OTHER_TOOL, Capability
from tracepolicy.authoring.checking import Checkup
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, Rule, english
from tracepolicy.policy.evaluations import evaluations_read, reads_status, rests_on_evaluation
from tracepolicy.reports.document import FAILED, INCOMPLETE, Cell, Document, Item, Section, Table, Tone, Toned
from tracepolicy.reports.notes import folded

ERRORS = "Errors"
_TONES: dict[str, Tone] = {"automatic": "good", "needs approval": "near_miss", "prohibited": "violation"}


def checkup_document(checkup: Checkup, *, strict: bool = False) -> Document:
    """Return the report that reads each rule back, and lists what the author should look at."""
    policy, audit = checkup.policy, checkup.audit
    idle = [Item(rule.id + _why_idle(rule, policy)) for rule in checkup.idle_rules]
    unguarded = [Item(_risk(checkup, name)) for name in checkup.unguarded]
    lists = {
        "Applies to": list(map(Item, _scopes(policy))),
        "Rules": [_rule(rule, policy, checkup.selected.get(rule.id)) for rule in policy.rules],
        "Questions": [Item(Toned("strong", each.id), [english.read_question(each)]) for each in policy.questions],
        "Gates on challenges": [
            Item(Toned("strong", each.id), [english.read_challenges(each)])
            for each in policy.gates
            if each.min_challenges
        ],
        "Rules that select nothing in these traces": idle,
        "Risky tools that no enforced rule covers": unguarded,
        "Warnings": list(map(Item, folded(checkup.warnings, "--format json"))),
        ERRORS: [Item(str(error)) for error in audit.errors] if audit else [],
    }
    is_whole = not audit or (audit.summary.calls and not audit.errors)
    verdict = Toned("near_miss" if checkup.doubts else "good", "VALID") if is_whole else INCOMPLETE
    if strict and checkup.doubts:
        verdict = FAILED
    sections = [Section(title, [items]) for title, items in lists.items() if items]
    return Document(f"Policy: {policy.name}", verdict, f"{policy.name}: {checkup_headline(checkup)}", sections)


def checkup_headline(checkup: Checkup) -> str:
    """Say what the policy has, what it was held against, and how many things there are to look at."""
    policy, audit = checkup.policy, checkup.audit
    sizes = {"rule": policy.rules, "tool": policy.tools, "trigger": policy.triggers, "gate": policy.gates}
    sizes |= {"question": policy.questions}
    headline = ", ".join(counted(len(part), noun) for noun, part in sizes.items() if part or noun == "rule")
    if audit:
        headline += f", held against {counted(audit.summary.calls, 'call')}"
    if checkup.doubts:
        headline += f"; {counted(checkup.doubts, 'thing')} to look at"
    return headline


def _scopes(policy: Policy) -> list[str]:
    own = english.scope_of_policy(policy.applies_to) if policy.applies_to else None
    return list(filter(None, [own, *map(english.scope_of_trigger, policy.triggers)]))


def _rule(rule: Rule, policy: Policy, selected: int | None) -> Item:
    selects = "" if selected is None else f", selects {counted(selected, 'event')}"
    said: list[Cell] = [Toned("faint", " ".join(rule.description.split()))] if rule.description else []
    said += [english.read_back(rule), *_of_evaluations(rule, policy)]
    return Item(Toned("strong", f"{rule.id} ({rule.severity}{selects})"), said)


def _of_evaluations(rule: Rule, policy: Policy) -> list[str]:
    """Say what follows for a rule from reading an evaluation."""
    if not rests_on_evaluation(rule):
        return []
    guard = "The guard leaves it out" if reads_status(rule) else "The guard does not wait for an answer"
    said = [f"It rests on an evaluation, so it can page and never rolls a release back. {guard}."]
    if not (policy.trust and policy.trust.evaluators):
        said.append("Any service's answer counts, even the agent's own, since `trust` names no `evaluators`.")
    return said


def _why_idle(rule: Rule, policy: Policy) -> str:
    if rule.prohibits:
        return " (a prohibition, so that may be as it should)"
    return "" if rule in policy.own_rules else " (from a pack)"


def _risk(checkup: Checkup, name: str) -> str:
    effect = english.joined(checkup.policy.tool(name).effects).replace("unknown", "no effect in the inventory")
    return f"{name}: {effect}" + (f", {counted(checkup.calls[name], 'call')}" if name in checkup.calls else "")


def capabilities_document(checkup: Checkup) -> Document:
    """Return the report that says, for each tool, whether it is automatic, needs approval or is prohibited."""
    policy = checkup.policy
    headings = ["tool", "effect", "scope", *(["calls"] if checkup.audit else []), "use", "held back by"]
    table = Table(headings, [_capability(checkup, each) for each in checkup.capabilities])
    cited = {rule.id for each in checkup.capabilities for rule in each.guards}
    sections = [Section("Tools", [table])]
    if cited:
        sections.append(
            Section("Rules that hold tools back", [[_rule(r, policy, None) for r in policy.rules if r.id in cited]])
        )
    counts = Counter(str(each.status) for each in checkup.capabilities if each.tool != ANY_OTHER_TOOL)
    headline = ", ".join(f"{status}: {counts[status]:,}" for status in _TONES)
    return Document(f"Capabilities: {policy.name}", Toned("strong", policy.name), headline, sections)


def _capability(checkup: Checkup, capability: Capability) -> list[Cell]:
    tool, use = checkup.policy.tool(capability.tool), str(capability.status)
    if use == "automatic" and any(rule.declared.asks_a_person for rule in capability.guards):
        use = "needs approval in some cases"
    return [
        capability.tool,
        english.joined(tool.effects),
        english.joined(tool.scopes) if tool.scopes else None,
        *([checkup.calls.get(capability.tool)] if checkup.audit else []),
        Toned(_TONES.get(use, "near_miss"), use),
        ", ".join(rule.id for rule in capability.guards),
    ]


def checkup_data(checkup: Checkup) -> dict[str, Any]:
    """Return the JSON report. Its counts are null if no traces were given."""
    policy, audit = checkup.policy, checkup.audit
    questions = [{"id": each.id, "english": english.read_question(each)} for each in policy.questions]
    return {
        "policy": policy.name,
        **({"applies_to": policy.applies_to.model_dump()} if policy.applies_to else {}),
        "rules": [
            {
                "id": rule.id,
                "severity": rule.severity,
                "mode": rule.mode,
                "english": english.read_back(rule),
                "selected": checkup.selected.get(rule.id),
                **({"evaluations": sorted(names)} if (names := evaluations_read(rule)) else {}),
            }
            for rule in policy.rules
        ],
        **({"questions": questions} if questions else {}),
        "tools": [
            {
                "tool": None if each.tool == ANY_OTHER_TOOL else each.tool,
                "effect": policy.tool(each.tool).effect,
                "use": each.status.replace(" ", "_"),
                "rules": [rule.id for rule in each.guards],
                "calls": checkup.calls.get(each.tool, 0) if audit else None,
            }
            for each in checkup.capabilities
        ],
        "uncovered_tools": checkup.unguarded,
        "warnings": checkup.warnings,
        "errors": list(map(asdict, audit.errors)) if audit else [],
    }
