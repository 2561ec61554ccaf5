"""This module proposes the `where` of an exception for one finding, from the values of its event."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl

from tracepolicy.authoring.episode_cases import Row, decoded_attributes
from tracepolicy.engine.findings import evidence_items
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.masks import MASK_PATTERN
from tracepolicy.model.tokens import holds_token
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.walk import parts
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.scan.destinations import destinations
from tracepolicy.support.globs import is_glob

Field = tuple[str, ...]  # a name of the expression language, and the keys that lead into it

_LONGEST_VALUE, _MOST_ARGUMENTS = 200, 4
_WHOSE = ("user", "tenant", "agent")
_COLUMNS = (*_WHOSE, "scenario", "service", "environment", "approver", "role", "method", "text", "error")
_SITE = re.compile(r"(https?://[A-Za-z0-9.-]+(?::\d+)?)(?:[/?#]\S*)?")


class Term(NamedTuple):
    """One test of a condition, with the value that it spells out."""

    sql: str
    value: Any = None


def conditions(policy: Policy, rule: Rule, event: Row, finding: Row) -> list[list[Term]]:
    """Return the conditions worth trying, best first, each as terms that must all hold.

    A condition names the tool and the fields that decided the finding. If those do not set the event apart, it adds a
    few other arguments, or else the user, tenant or agent. For a limit on counts, sums or time, it names the value of
    `per`, or else the user, tenant or agent. None spells out a secret, and none covers every event that the rule
    selects.
    """
    values = _Values(policy, event)
    subject = values.terms([("model",) if event["kind"] == "model" else ("tool",)], absent=False)
    fields = list(dict.fromkeys(_deciding(policy, rule, values, finding)))
    deciding = values.terms(fields, as_sites=rule.allow_destinations is not None)
    others = values.terms(_leaves(values.at(("args",)), ("args",)), absent=False)[:_MOST_ARGUMENTS]
    whose = values.terms([(name,) for name in _WHOSE], absent=False)[:1]
    # Where no deciding value can be spelled that sets this event apart, the other arguments have to.
    if len(deciding) == len(fields) and any(_sets_apart(each, rule) for each in deciding):
        found = [subject + deciding]
    else:
        apart = [each for each in others if each not in deciding] or [each for each in whose if each not in deciding]
        found = [subject + deciding + apart] if apart else []
    if not found and not fields and values.at(("args",)) == {} and not _is_only_for_one_tool(rule):
        found.append(subject)
    if rule.limit and not rule.limit.compares_arguments:  # it turns on whose events they are, whatever their values
        group = [each for each in deciding if _sets_apart(each, rule)] or whose
        # Its finding may stand for all the events past the limit, whatever their tools.
        found = [subject + group, group] if group else found
    return [list({each.sql: each for each in terms}.values()) for terms in found if terms]


def _sets_apart(term: Term, rule: Rule) -> bool:
    """Tell whether a term says more than the rule does. `args.force = true` would switch off a rule against that."""
    if term.value is None or isinstance(term.value, bool):
        return False
    expressions = [each for each in (rule.when.where, rule.condition) if each]
    spelled = {word for each in expressions for word in re.findall(r"'((?:[^']|'')*)'", each.text)}
    spelled |= {str(item) for each in expressions for items in each.lists.values() for item in items}
    return str(term.value) not in spelled


def _is_only_for_one_tool(rule: Rule) -> bool:
    tools = rule.when.tool or ()
    return len(tools) == 1 and not is_glob(tools[0])


def _deciding(policy: Policy, rule: Rule, values: "_Values", finding: Row) -> Iterator[Field]:
    """Yield the fields of the event that the finding turns on."""
    verb, args = rule.declared, values.at(("args",))
    ties = [own for own, _ in getattr(verb.settings, "same", ())]
    own = [rule.when.where, rule.condition, *ties, *parts(rule.limit, Expression)]
    names = {name for each in own if each for name in each.names}
    read = sorted({field for each in own if each for field in each.fields if field[0] != "other"})
    yield from map(values.above_lists, read)
    yield from ((name,) for name in _COLUMNS if name in names)
    tool = policy.tool(values.at(("tool",)) or "")
    named = [name.removeprefix("args.") for name in verb.reads if name.startswith("args.")]
    at_fault = [item["field"] for item in evidence_items(finding) if item["kind"] == "argument" and item["field"]]
    # A name that the call lacks comes from an approval or a proposal, which may be another service's.
    named += [name for name in at_fault if values.at(_argument(name, values)) is not None]
    # An exception covers the whole call, so it has to pin every destination, and not only the one at fault.
    if "destinations" in verb.reads or "shell" in names or rule.forbid_flow:
        named += tool.destination_arguments
        if tool.destinations is None:
            yield from (f for f in _leaves(args, ("args",)) if any(destinations({f[-1]: values.at(f)}, None)))
    yield from (_argument(name, values) for name in named)
    if rule.forbid_flow:
        flowed = "\n".join(item["text"] for item in finding["evidence"] if not item["span_id"]).lower()
        yield from (f for f in _leaves(args, ("args",)) if f"{values.at(f)} was ".lower() in flowed)


def _argument(path: str, values: "_Values") -> Field:
    return values.above_lists(("args", *re.sub(r"\[.*", "", path).split(".")))


def _leaves(value: Any, field: Field) -> Iterator[Field]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, (*field, key))
    elif len(field) > 1:
        yield field


class _Values:
    """The values of one event, as an expression names them."""

    def __init__(self, policy: Policy, event: Row) -> None:
        self._redactor = DisplayRedactor(policy)
        self._unknown = {name for name in ("args", "result") if event[name] is None}
        self._values = event | {name: decode_json(event[name] or "null") for name in ("args", "result", "resource")}
        self._values["attributes"] = decoded_attributes(event)

    def at(self, field: Field) -> Any:
        value: Any = self._values
        for key in field:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def above_lists(self, field: Field) -> Field:
        """Cut a field short at the first list on its way, which is then compared whole."""
        return next((field[:n] for n in range(2, len(field)) if isinstance(self.at(field[:n]), list)), field)

    def terms(self, fields: Iterable[Field], *, absent: bool = True, as_sites: bool = False) -> list[Term]:
        """Return a term for each field that can be spelled. `as_sites` lets a URL stand for any on its host."""
        found = (self._term(field, as_sites) for field in fields if field[0] not in self._unknown)
        return [term for term in found if term and (absent or term.value is not None)]

    def _term(self, field: Field, as_sites: bool) -> Term | None:
        value, name = self.at(field), _spelled(field)
        if as_sites and isinstance(value, str) and (site := _SITE.fullmatch(value)):
            pattern = site[1].replace(".", r"\.") + r"([/?#]\S*)?"
            is_public = self._is_public(field, site[1])
            return Term(f"regexp_full_match({name}, {_quoted(pattern)})", site[1]) if is_public else None
        if not self._is_public(field, value):
            return None
        if value is None:
            return Term(f"{name} is null")
        if isinstance(value, bool | int | float | Decimal):
            return Term(f"{name} = {canonical(value)}", value)
        return Term(f"{name} = {_quoted(value if isinstance(value, str) else canonical(value))}", value)

    def _is_public(self, field: Field, value: Any) -> bool:
        """Tell whether a value is short, and has nothing that is or should be redacted. Its keys may give that away."""
        for key in reversed(field):
            value = {key: value}
        text = canonical(value)
        if len(text) > _LONGEST_VALUE or holds_token(text) or re.search(MASK_PATTERN, text):
            return False
        return bool(self._redactor.json(pl.Series([text]))[0] == text)


def _spelled(field: Field) -> str:
    root, *keys = field
    return root + "".join(f".{key}" if re.fullmatch(r"[a-z][a-z0-9_]*", key) else f"[{_quoted(key)}]" for key in keys)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
