"""This module warns of names in a policy that no trace has. A misspelt name would otherwise look like a pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.errors import nearest
from tracepolicy.policy import Policy, Rule, english
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.walk import parts
from tracepolicy.support.globs import matches

_SAMPLE = 100  # values of each tool that are searched for the names of fields
Path = tuple[str, ...]


@dataclass(frozen=True)
class SeenNames:
    """The tools, attribute keys and fields that some events have."""

    tools: frozenset[str]
    keys: frozenset[Path]  # `attributes` or `resource`, and a key
    fields: frozenset[tuple[str, Path]]  # a tool, and a path from `args` or `result`; that alone if it was captured

    def __or__(self, other: "SeenNames") -> "SeenNames":
        return SeenNames(self.tools | other.tools, self.keys | other.keys, self.fields | other.fields)

    def lacks(self, root: str, path: Sequence[str], tools: Sequence[str]) -> str | None:
        """Return None if a value has the field, or none was captured.

        Otherwise return the nearest name, or an empty text.
        """
        if root in ("attributes", "resource"):
            keys = {key for holder, key in self.keys if holder == root}
            return None if path[0] in keys else nearest(path[0], keys) or ""
        known = {".".join(seen[1:]) for tool, seen in self.fields if seen[0] == root and tool in tools}
        return None if not known or ".".join(path) in known else nearest(".".join(path), known) or ""


def seen_names(policy: Policy, events: pl.DataFrame) -> SeenNames:
    """Return the names that the policy asks for, where these events have them, and a sample of the others."""
    asked = {path for rule in _own_rules(policy) for path in _fields(rule)}
    if _reads_destinations(policy):
        asked |= {("args", *path.split(".")) for tool in policy.tools.values() for path in tool.destinations or ()}
    roots, keys = {path[0] for path in asked}, set[Path]()
    if "resource" in roots:
        keys |= {("resource", key) for text in events["resource"].drop_nulls().unique() for key in decode_json(text)}
    if "attributes" in roots:
        found = events["attributes"].explode().struct.field("key").drop_nulls().unique()
        keys |= {("attributes", key) for key in found}
    fields = (
        field
        for root in roots & {"args", "result"}
        for field in _seen_fields(events.select("tool", value=root), root, [path for path in asked if path[0] == root])
    )
    return SeenNames(frozenset(events["tool"].unique().drop_nulls()), frozenset(keys), frozenset(fields))


def _seen_fields(values: pl.DataFrame, root: str, asked: list[Path]) -> set[tuple[str, Path]]:
    def sampled(rows: pl.DataFrame) -> set[tuple[str, Path]]:
        some = rows.group_by("tool").head(_SAMPLE).unique().iter_rows()
        return {(tool, path) for tool, text in some for path in ((root,), *_paths(decode_json(text), (root,)))}

    value = pl.col("value")
    values = values.filter(pl.col("tool").is_not_null(), value.str.starts_with("{") | value.str.starts_with("["))
    seen = sampled(values)
    leaves = sorted({canonical(path[-1]) + ":" for path in asked if len(path) > 1})
    # A field may be rare, so the values that name it are sampled apart.
    for leaf in leaves:
        seen |= sampled(values.filter(value.str.contains(leaf, literal=True)))
    return seen


def _own_rules(policy: Policy) -> list[Rule]:
    """Return the rules that are in no pack.

    A pack is written for many agents, so its names need not be in these traces.
    """
    return [rule for rule in policy.rules if not policy.source.is_from_pack(rule.id)]


def _reads_destinations(policy: Policy) -> bool:
    return any("destinations" in rule.declared.reads for rule in policy.rules)


def _fields(rule: Rule) -> set[Path]:
    fields = {path[path[0] == "other" :] for expression in parts(rule, Expression) for path in expression.fields}
    return fields | {tuple(name.split(".")) for name in rule.declared.reads if name.startswith("args.")}


def unseen_names(policy: Policy, seen: SeenNames) -> list[str]:
    """Return a warning for each name in the policy that was not seen."""
    if not seen.tools:
        return []
    warnings = [f"rule {rule.id}: {each}" for rule in _own_rules(policy) for each in _of_rule(rule, policy, seen)]
    for number, signal in enumerate(policy.signals, 1):
        warnings += [f"signal {number}: {warning}" for warning in _of_tools(signal, seen)]
    if _reads_destinations(policy):
        warnings += _of_inventory(policy, seen)
    return list(dict.fromkeys(warnings))


def _paths(value: Any, above: Path) -> set[Path]:
    if isinstance(value, list):
        return {path for item in value for path in _paths(item, above)}
    if isinstance(value, dict) and len(above) < 20:
        return {path for key, item in value.items() for path in ((*above, key), *_paths(item, (*above, key)))}
    return set()


def _perhaps(close: str | None) -> str:
    return f"; did you mean `{close}`?" if close else ""


def _of_tools(whole: object, seen: SeenNames) -> Iterator[str]:
    for glob in (glob for selector in parts(whole, Selector) for glob in selector.tool or ()):
        if not any(matches(glob, tool) for tool in seen.tools):
            yield f"no trace has the tool `{glob}`{_perhaps(nearest(glob, seen.tools))}"


def _of_rule(rule: Rule, policy: Policy, seen: SeenNames) -> Iterator[str]:
    yield from _of_tools(rule, seen)
    selectors = list(parts(rule, Selector))
    tools = [
        tool
        for tool in sorted(seen.tools)
        if any(each.tool is None or any(matches(glob, tool) for glob in each.tool) for each in selectors)
    ]
    for root, *path in sorted(_fields(rule)):
        if path and (close := seen.lacks(root, path, tools)) is not None:
            spelled = f"{root}['{{}}']" if root in ("attributes", "resource") else f"{root}.{{}}"
            yield f"no trace has `{spelled.format('.'.join(path))}`{_perhaps(close and spelled.format(close))}"
    for scope in (scope for selector in selectors for scope in selector.scope or ()):
        if scope not in (scopes := {tool.scope or "" for tool in policy.tools.values()}):
            yield f"no tool in the inventory has the scope `{scope}`{_perhaps(nearest(scope, scopes))}"
    lacking = [tool for tool in tools if policy.tool(tool).args_schema is None]
    if lacking and "schema" in rule.declared.reads:
        yield f"the inventory has no schema for {english.joined(lacking)}, so the arguments were not checked"


def _of_inventory(policy: Policy, seen: SeenNames) -> Iterator[str]:
    """Yield warnings on the inventory.

    An optional destination such as `cc` is often never used, so only a likely misspelling is reported.
    """
    for name in sorted(seen.tools):
        declared = policy.tool(name).destinations or {}
        lacking = {
            path: close for path in declared if (close := seen.lacks("args", path.split("."), [name])) is not None
        }
        for path, close in lacking.items():
            if (close and close not in declared) or len(lacking) == len(declared):
                yield f"tool {name}: no call has the destination `{path}`{_perhaps(close)}"
    unlisted = [name for name in seen.tools if not any(matches(glob, name) for glob in policy.tools)]
    for key in sorted(policy.tools.keys() - seen.tools):
        if (close := nearest(key, unlisted)) and not any(matches(key, tool) for tool in seen.tools):
            yield f"no trace has the tool `{key}` of the inventory{_perhaps(close)}"
