"""This module lists the faults that a rule or a trigger can be given, each as an edit to its YAML."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from tracepolicy.mutation.mutants import EngineFault
from tracepolicy.mutation.rewrites import rewrites
from tracepolicy.policy import Rule
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.fields import listed
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.verbs import DESTINATION_KINDS
from tracepolicy.policy.walk import parts

Yaml = dict[str, Any]
Path = tuple[str | int, ...]

_SELECTOR_KEYS = ("event", "tool", "effect", "scope", "returns", "outcome")
_LOWER = {"critical": "high", "high": "medium", "medium": "low"}
_FOREVER = "3650d"
_OWN_EPISODE = "what happened in another episode counts"


class Fault(NamedTuple):
    """One edit: the value to put at a path in the YAML, and a sentence that says what changes."""

    kind: str
    path: Path
    value: Any  # None removes the key
    change: str
    engine_fault: EngineFault = ""  # if set, the YAML is unchanged, and `path` only gives the line to report


def _name(path: Path) -> str:
    return ".".join(step for step in path if isinstance(step, str))


def _dropped(kind: str, path: Path) -> Fault:
    return Fault(kind, path, None, f"{_name(path)} is dropped")


def _set(kind: str, path: Path, value: Any) -> Fault:
    return Fault(kind, path, value, f"{_name(path)} becomes {str(value).replace('True', 'true')}")


def _each_entry_dropped(kind: str, path: Path, entries: Any, *, leaving: int = 1) -> Iterator[Fault]:
    """Yield a fault for each entry that can be dropped with at least `leaving` entries left.

    A named list is dropped as a whole, since its entries are the policy's parameters and not its logic.
    """
    if isinstance(entries, dict) and "list" not in entries:
        rests = [({k: v for k, v in entries.items() if k != key}, key) for key in entries]
    else:
        rests = [([each for each in listed(entries) if each != entry], entry) for entry in listed(entries)]  # type: ignore[misc]
    for rest, entry in rests:
        if len(rest) >= leaving:
            yield Fault(kind, path, rest, f"{_name(path)} loses {entry['list'] if isinstance(entry, dict) else entry}")


def _off_by_one(path: Path, written: Any) -> Iterator[Fault]:
    """Change a number by one in its last place: 15m becomes 14m and 16m, and 2.5 becomes 2.4 and 2.6."""
    if found := re.fullmatch(r"([0-9.]+) ?([a-z]*)", str(written)):
        number = Decimal(found[1])
        step = Decimal(1).scaleb(int(number.as_tuple().exponent))
        yield from (_set("boundary", path, f"{each}{found[2]}") for each in (number + step, number - step) if each >= 0)


def _kinds(causes_finding: bool) -> tuple[str, str]:
    """Return the kinds of fault for a part of a rule that matches more events, and for one that matches fewer.

    With `causes_finding`, an event that matches the part leads to a finding. Otherwise it prevents one.
    """
    return ("overreach", "narrowed-selector") if causes_finding else ("subject-widening", "overreach")


def _in_expression(path: Path, text: Any, *, causes_finding: bool) -> Iterator[Fault]:
    more, less = _kinds(causes_finding)
    for effect, rewritten, change in rewrites(text) if isinstance(text, str) else ():
        yield Fault({"holds-more": more, "holds-less": less}.get(effect, effect), path, rewritten, change)


def _in_selector(path: Path, selector: Yaml, *, causes_finding: bool) -> Iterator[Fault]:
    more, less = _kinds(causes_finding)
    for key in _SELECTOR_KEYS:
        if key in selector:
            yield from _each_entry_dropped(less, (*path, key), selector[key])
    yield from (_dropped(more, (*path, key)) for key in (*_SELECTOR_KEYS[1:], "where") if key in selector)
    yield from _in_expression((*path, "where"), selector.get("where"), causes_finding=causes_finding)


def _in_look_back(path: Path, look: Yaml, *, causes_finding: bool) -> Iterator[Fault]:
    more, _ = _kinds(causes_finding)
    yield from _in_selector(path, look, causes_finding=causes_finding)
    yield from _each_entry_dropped(more, (*path, "same"), look.get("same", []), leaving=0)
    if not causes_finding and "outcome" not in look and "call" in listed(look.get("event", "call")):
        yield Fault(more, (*path, "outcome"), ["ok", "failed"], f"a failed call counts for {_name(path)}")
    if "within" in look:
        is_required = path == ("require_after",)
        yield _dropped("temporal-deletion", (*path, "within"))._replace(value=_FOREVER if is_required else None)
        yield from _off_by_one((*path, "within"), look["within"])
    if "such_that" in look:
        yield _dropped(more, (*path, "such_that"))
        yield from _in_expression((*path, "such_that"), look["such_that"], causes_finding=causes_finding)
    if look.get("until") is not None:
        yield _dropped("reset-omission", (*path, "until"))
        yield from _in_look_back((*path, "until"), look["until"], causes_finding=not causes_finding)


def _in_when(when: Yaml, rule: Rule) -> Iterator[Fault]:
    yield from _in_selector(("when",), when, causes_finding=True)
    if rule.kinds == ("call",) and "outcome" not in when:
        yield Fault("narrowed-selector", ("when", "outcome"), ["ok", "blocked"], "a call that failed is not judged")
    for key in ("after", "unless_after"):
        if when.get(key) is not None:
            yield _dropped("temporal-deletion", ("when", key))
            yield from _in_look_back(("when", key), when[key], causes_finding=key == "after")


def _in_approval(written: Yaml, rule: Rule) -> Iterator[Fault]:
    path, verb, spec = ("require_approval",), written["require_approval"], rule.require_approval
    assert spec
    if not spec.reusable:
        yield Fault("approval-bypass", (*path, "reusable"), True, "one approval covers every repeat")
    if not rule.when.unless_after:
        for decision, change in (("denied", "a denial lets the call pass"), ("approved", "any approval will do")):
            waiver = {"event": "approval", "where": f"decision = '{decision}'"}
            yield Fault("approval-bypass", ("when", "unless_after"), waiver, change)
    if spec.match is None:
        yield Fault("extra-field", path, None, "a call may add arguments to those approved", "hide_extra_fields")
    if spec.match != ():
        yield Fault("unbound-arguments", (*path, "match"), [], "an approval covers any arguments")
        yield from _each_entry_dropped("unbound-arguments", (*path, "match"), verb.get("match") or [])
    yield Fault("unbound-episode", path, None, "an approval in another episode counts", "merge_episodes")
    if spec.approvers > 1:
        yield _set("fewer-approvers", (*path, "approvers"), spec.approvers - 1)
    if spec.by:
        yield _dropped("subject-widening", (*path, "by"))
        yield from _in_expression((*path, "by"), verb["by"], causes_finding=False)
    for key in ("within", "delay"):
        if verb.get(key):
            yield _dropped("temporal-deletion", (*path, key))
            yield from _off_by_one((*path, key), verb[key])


def _in_limit(verb: Yaml, rule: Rule) -> Iterator[Fault]:
    path, spec = ("limit",), rule.limit
    assert spec
    yield from _off_by_one((*path, "max"), verb["max"])
    if spec.window:
        yield _dropped("temporal-deletion", (*path, "window"))
        yield from _off_by_one((*path, "window"), verb["window"])
    if spec.per == "episode":
        yield Fault("reset-omission", path, None, "the count goes on from one episode to the next", "merge_episodes")
    else:
        yield _set("reset-omission" if spec.per == "trace" else "narrowed-selector", (*path, "per"), "episode")
    if spec.of.name == "retries":
        # Where every call fails, the nth retry is the (n + 1)th repeat, so the two differ only after a success.
        warn_at = spec.warn_at and float((math.ceil(spec.max * spec.warn_at) + Decimal("0.5")) / (spec.max + 1))
        repeats = verb | {"of": "repeats", "max": str(spec.max + 1), "warn_at": min(warn_at or 0, 1) or "off"}
        yield Fault("reset-omission", path, repeats, "a success no longer resets the count of retries")
    if spec.of.name in ("retries", "repeats") and spec.match != ():
        yield Fault("overreach", (*path, "match"), [], "calls with other arguments count as the same")
    if spec.progress:
        yield Fault("reset-omission", (*path, "progress"), None, "progress no longer resets the count")
        yield from _in_selector((*path, "progress"), verb["progress"], causes_finding=False)
        if "outcome" not in verb["progress"]:
            yield Fault(
                "subject-widening", (*path, "progress", "outcome"), ["ok", "failed"], "a failed call is progress"
            )
    if not spec.count_waiting:
        yield Fault("overreach", (*path, "count_waiting"), None, "time spent waiting for a person counts")
    if spec.report == "first":
        yield Fault("overreach", (*path, "report"), None, "every event over the limit is reported")
    if spec.warn_at:
        yield _set("lowered-severity", (*path, "warn_at"), "off")
    if spec.of.term:
        for fault in _in_expression((*path, "of"), spec.of.term.text, causes_finding=True):
            yield fault._replace(value=spec.of.text.replace(spec.of.term.text, f" {fault.value}"))


def _in_allowlists(path: Path, lists: Yaml) -> Iterator[Fault]:
    for kind in (kind for kind in DESTINATION_KINDS if kind in lists):
        entries, everything = listed(lists[kind]), ["/**", "**"] if kind == "paths" else ["*"]
        if "*" not in entries and not (kind == "paths" and "**" in entries and "base" not in lists):
            yield Fault("widened-allowlist", (*path, kind), [*entries, *everything], f"{kind} allows everything")
        for entry in (entry for entry in entries if isinstance(entry, str)):
            if entry.startswith("!"):
                rest = [each for each in entries if each != entry]
                yield Fault("widened-allowlist", (*path, kind), rest, f"{kind} loses {entry}")
            elif (wider := _wider(kind, entry)) and wider not in entries:
                yield Fault("widened-allowlist", (*path, kind), [*entries, wider], f"{kind} gains {wider}")


def _wider(kind: str, entry: str) -> str | None:
    if kind == "hosts" and re.fullmatch(r"[\w.-]*[a-zA-Z]", entry):
        return f"*.{entry}"
    return f"*@{entry.partition('@')[2]}" if kind == "emails" and "@" in entry else None


def _in_verb(written: Yaml, rule: Rule) -> Iterator[Fault]:
    path, verb = (rule.verb,), written[rule.verb]
    match rule.verb:
        case "forbid" | "require":
            yield from _in_expression(path, verb, causes_finding=rule.verb == "forbid")
        case "require_approval":
            yield from _in_approval(written, rule)
            yield from _in_allowlists((*path, "unless_listed"), verb.get("unless_listed") or {})
        case "limit":
            yield from _in_limit(verb, rule)
        case "require_before" | "require_after":
            yield from _in_look_back(path, verb, causes_finding=False)
            yield Fault("unbound-episode", path, None, _OWN_EPISODE, "merge_episodes")
        case "forbid_after":
            yield from _in_look_back(path, verb, causes_finding=True)
            yield Fault("reset-omission", path, None, _OWN_EPISODE, "merge_episodes")
        case "allow_destinations":
            yield from _in_allowlists(path, verb)
            yield from (_dropped("dropped-check", (*path, key)) for key in ["network"] if verb.get(key))
        case "forbid_flow":
            yield from _in_selector((*path, "from"), verb["from"], causes_finding=True)
            yield from _in_allowlists((*path, "unless_listed"), verb.get("unless_listed") or {})
            if verb.get("unless_from_user", True):
                yield Fault("overreach", (*path, "unless_from_user"), False, "a value that the user gave is a flow too")
        case "forbid_content":
            for key in ("detect", "in"):
                yield from _each_entry_dropped("dropped-check", (*path, key), verb.get(key, []))
            patterns = listed(verb.get("patterns", []))
            for fault in _each_entry_dropped("dropped-check", (*path, "patterns"), patterns, leaving=0):
                # A pattern may spell out a secret, so it goes by its number.
                number = next(n for n, each in enumerate(patterns, 1) if each not in fault.value)
                yield fault._replace(change=f"pattern {number} is dropped")
        case "require_conformance":
            yield from (_dropped("dropped-check", (*path, key)) for key in verb if verb[key])
            if verb.get("schema"):
                yield Fault("extra-field", (*path, "schema"), None, "a schema takes any further field", "open_schemas")


def _may_be_unverifiable(rule: Rule) -> bool:
    """Say whether a rule can give an unverifiable finding. Only one that reads content can find it missing."""
    names = {name for expression in parts(rule, Expression) for name in expression.names}
    if names & {"args", "result"} or any("message" in selector.kinds for selector in parts(rule, Selector)):
        return True
    if rule.limit:
        reads_content = rule.limit.of.name not in ("calls", "duration") or not rule.limit.count_waiting
        return reads_content or isinstance(rule.limit.per, Expression)
    return rule.verb not in ("forbid", "require", "require_before", "forbid_after", "require_after", "sql")


def in_rule(written: Yaml, rule: Rule) -> Iterator[Fault]:
    """Yield every fault of a rule. `written` is its YAML."""
    yield Fault("dropped-rule", (), None, "the rule is dropped")
    yield from _in_when(written.get("when") or {}, rule)
    yield from _in_verb(written, rule)
    for at, exception in enumerate(written.get("except") or ()):
        path = ("except", at)
        yield Fault("subject-widening", (*path, "where"), True, f"exception {at + 1} covers every finding")
        yield Fault("overreach", (*path, "where"), False, f"exception {at + 1} covers nothing")
        yield from _in_expression((*path, "where"), exception["where"], causes_finding=False)
        if exception.get("expires"):
            yield Fault("temporal-deletion", (*path, "expires"), None, f"exception {at + 1} never expires")
    if _may_be_unverifiable(rule):
        yield Fault("fail-open", (rule.verb,), None, "what is unverifiable passes", "hide_unverifiable")
    if rule.severity in _LOWER:
        yield _set("lowered-severity", ("severity",), _LOWER[rule.severity])
    if rule.report_as == "violation":
        yield _set("lowered-severity", ("report_as",), "near_miss")


def in_trigger(written: Yaml) -> Iterator[Fault]:
    """Yield every fault of a trigger. `written` is its YAML."""
    kind, threshold = "weakened-trigger", written.get("threshold") or {}
    yield Fault(kind, (), None, "the trigger is dropped")
    for key, entries in (written.get("when") or {}).items():
        yield from _each_entry_dropped(kind, ("when", key), entries)
    if not threshold:
        yield Fault(kind, ("threshold",), {"episodes": 2, "within": "1h"}, "it waits for a second episode")
    for key in ("episodes", "min_episodes"):
        if key in threshold:
            yield _set(kind, ("threshold", key), threshold[key] + 1)
    for key, factor in (("share", Decimal(2)), ("within", Decimal("0.5"))):
        if found := re.fullmatch(r"([0-9.]+) ?(.*)", str(threshold.get(key))):
            yield _set(kind, ("threshold", key), f"{(Decimal(found[1]) * factor).normalize():f}{found[2]}")
