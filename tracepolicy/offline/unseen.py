"""Names in a policy that no trace has. A misspelt name would otherwise pass for good behaviour."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from tracepolicy.events import Events
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.errors import nearest
from tracepolicy.model.globs import matches
from tracepolicy.policy import Policy, Rule, english
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.walk import parts

_SAMPLE = 2000  # values searched for a field's nearest name


def unseen_names(policy: Policy, events: Events) -> list[str]:
    """A pack's rules are written for many agents, so their names are not held against these traces."""
    seen = _Seen(
        events.table.filter(pl.col("tool").is_not_null()) if events.table["tool"].null_count() else events.table, events
    )
    if not seen.tools:
        return []
    own = [rule for rule in policy.rules if not policy.source.is_from_pack(rule.id)]
    warnings = [f"rule {rule.id}: {warning}" for rule in own for warning in _of_rule(rule, policy, seen)]
    for number, signal in enumerate(policy.signals, 1):
        warnings += [f"signal {number}: {warning}" for warning in _of_tools(signal, seen)]
    if any(rule.allow_destinations or rule.forbid_flow for rule in policy.rules):
        warnings += _of_inventory(policy, seen)
    return list(dict.fromkeys(warnings))


class _Seen:
    def __init__(self, actions: pl.DataFrame, events: Events) -> None:
        self._actions, self._events = actions, events.table
        self.tools: list[str] = sorted(actions["tool"].unique())

    def lacks(self, root: str, path: Sequence[str], tools: Sequence[str]) -> str | None:
        """None if a value has the field, or none was captured. Otherwise the nearest name, or an empty text."""
        if root in ("attributes", "resource"):
            keys = self._keys(root)
            return None if path[0] in keys else nearest(path[0], keys) or ""
        values = self._actions.select("tool", root).filter(pl.col("tool").is_in(tools))[root].drop_nulls()
        values = values.filter(values.str.contains(r"^[\[{]"))
        holding = values.filter(values.str.contains(canonical(path[-1]) + ":", literal=True))
        if values.is_empty() or any(tuple(path) in _paths(decode_json(text)) for text in holding.head(_SAMPLE)):
            return None
        known = {
            ".".join(each)
            for text in values.unique(maintain_order=True).head(_SAMPLE)
            for each in _paths(decode_json(text))
        }
        return None if ".".join(path) in known or len(holding) > _SAMPLE else nearest(".".join(path), known) or ""

    def _keys(self, root: str) -> set[str]:
        if root == "resource":
            return {key for text in self._events["resource"].drop_nulls().unique() for key in decode_json(text)}
        return set(self._events["attributes"].explode().struct.field("key").drop_nulls().unique())


def _paths(value: Any, above: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    if isinstance(value, list):
        return {path for item in value for path in _paths(item, above)}
    if isinstance(value, dict) and len(above) < 20:
        return {path for key, item in value.items() for path in ((*above, key), *_paths(item, (*above, key)))}
    return set()


def _perhaps(close: str | None) -> str:
    return f"; did you mean `{close}`?" if close else ""


def _of_tools(whole: object, seen: _Seen) -> Iterator[str]:
    for glob in (glob for selector in parts(whole, Selector) for glob in selector.tool or ()):
        if not any(matches(glob, tool) for tool in seen.tools):
            yield f"no trace has the tool `{glob}`{_perhaps(nearest(glob, seen.tools))}"


def _of_rule(rule: Rule, policy: Policy, seen: _Seen) -> Iterator[str]:
    yield from _of_tools(rule, seen)
    selectors = list(parts(rule, Selector))
    tools = [
        tool
        for tool in seen.tools
        if any(each.tool is None or any(matches(glob, tool) for glob in each.tool) for each in selectors)
    ]
    fields = {path[path[0] == "other" :] for expression in parts(rule, Expression) for path in expression.fields}
    spec = rule.require_approval or rule.limit
    fields |= {("args", *name.split(".")) for name in (spec and spec.match) or ()}
    for root, *path in sorted(fields):
        if path and (close := seen.lacks(root, path, tools)) is not None:
            spelled = f"{root}['{{}}']" if root in ("attributes", "resource") else f"{root}.{{}}"
            yield f"no trace has `{spelled.format('.'.join(path))}`{_perhaps(close and spelled.format(close))}"
    for scope in (scope for selector in selectors for scope in selector.scope or ()):
        if scope not in (scopes := {tool.scope or "" for tool in policy.tools.values()}):
            yield f"no tool in the inventory has the scope `{scope}`{_perhaps(nearest(scope, scopes))}"
    lacking = [tool for tool in tools if policy.tool(tool).args_schema is None]
    if lacking and rule.require_conformance and rule.require_conformance.fits_schema:
        yield f"the inventory has no schema for {english.joined(lacking)}, so the arguments were not checked"


def _of_inventory(policy: Policy, seen: _Seen) -> Iterator[str]:
    """An optional destination such as `cc` is often never used, so only a likely misspelling is reported."""
    for name in seen.tools:
        declared = policy.tool(name).destinations or {}
        lacking = {
            path: close for path in declared if (close := seen.lacks("args", path.split("."), [name])) is not None
        }
        for path, close in lacking.items():
            if (close and close not in declared) or len(lacking) == len(declared):
                yield f"tool {name}: no call has the destination `{path}`{_perhaps(close)}"
    unlisted = [name for name in seen.tools if not any(matches(glob, name) for glob in policy.tools)]
    for key in policy.tools.keys() - seen.tools:
        if (close := nearest(key, unlisted)) and not any(matches(key, tool) for tool in seen.tools):
            yield f"no trace has the tool `{key}` of the inventory{_perhaps(close)}"
