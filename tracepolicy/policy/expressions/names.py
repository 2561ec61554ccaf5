"""This module resolves the names in an expression to an event's columns, and to paths into its JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from types import EllipsisType
from typing import Any

from tracepolicy.model import evaluations
from tracepolicy.model.content import canonical, from_python
from tracepolicy.model.errors import suggest
from tracepolicy.model.trace_stores import LOST_RESOURCE
from tracepolicy.policy.expressions.values import LIST, Bind, Value, as_list, convert, either, once
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.scan.commands.calls import PARTS
from tracepolicy.scan.detectors import may_be_redacted

Step = str | int | EllipsisType  # a key, a position counted from 1, or [*]

# Text columns that are absent when NULL.
_RECORD_COLUMNS = ("service", "service_version", "environment")
_EVENT_COLUMNS = (
    *("effect", "scope", "outcome", "error", "call_id", "agent", "user", "tenant", "scenario", "model"),
    *("approver", "role", "method", "episode"),
)
# Content: when NULL, it is unknown on these kinds of event and absent on the others.
_CONTENT_OF = {
    "tool": "'call', 'retrieval', 'approval'",
    "args": "'call', 'retrieval', 'approval'",
    "result": "'call', 'retrieval'",
    "text": "'message'",
    "decision": "'approval'",
}
_SHARED = (*_RECORD_COLUMNS, "time", "attributes", "resource", "lists")
EVENT_NAMES = (*_SHARED, *_EVENT_COLUMNS, *_CONTENT_OF, "shell", "evaluations")
SPAN_NAMES = (*_SHARED, "name", "body")


@dataclass
class NameScope:
    """The names that one expression can use. It also records which of them were used."""

    bind: Bind
    lists: Mapping[str, list[Any]]
    row: str  # the SQL alias of the event
    other: str  # the alias of `other`, or empty where there is none
    span: bool  # the row is a raw span
    replaced: Mapping[str, Value]  # these win over the event's own names
    checking: bool = False  # true while the policy loads
    used_names: set[str] = field(default_factory=set)
    used_lists: set[str] = field(default_factory=set)
    used_fields: set[tuple[str, ...]] = field(default_factory=set)
    used_languages: set[str] = field(default_factory=set)

    def resolve(self, name: str, steps: Sequence[Step]) -> Value:
        """Return the value of a name, followed by the steps of a path."""
        if name == "other" and self.other:
            if not steps or not isinstance(steps[0], str):
                raise Mistake("unknown-name", "`other` is an event", "name a part of it: other.result", near=name)
            return self._of_row(self.other, ("other",), steps[0], steps[1:])
        if name in self.replaced and not steps:
            return self.replaced[name]
        return self._of_row(self.row, (), name, steps)

    def _of_row(self, row: str, prefix: tuple[str, ...], written: str, steps: Sequence[Step]) -> Value:
        name, known = written.lower(), SPAN_NAMES if self.span else EVENT_NAMES
        if name not in known:
            raise Mistake("unknown-name", f"`{written}` is not a name here", _hint(written, known), near=written)
        self.used_names.add(name)
        if name == "lists":
            return self.path(self._list(steps), steps[1:])
        if name == "shell":
            return self.path(self._shell_part(row, steps), steps[1:])
        if name == "evaluations":
            return self._evaluation(row, prefix, steps)
        if name in ("args", "result", "attributes", "resource") and steps:
            self.used_fields.add((*prefix, name, *(step for step in steps if isinstance(step, str))))
        if name in ("attributes", "resource"):
            return self._attribute(row, name, steps)
        if name == "time":
            real = f"CASE WHEN {row}.has_time THEN make_timestamp({row}.start_ns // 1000) END"
            return self.path(Value(real, "time"), steps)
        column = f"{row}.{name}"
        if name in ("effect", "scope"):  # unknown arguments may leave it open, and then it is not absent
            return self.path(Value(column, "text", f"({column} IS NULL AND {row}.possible_{name}s IS NULL)"), steps)
        if name == "outcome":
            return self.path(Value(f"nullif({column}, 'unknown')", "text", f"{column} IS NULL"), steps)
        if name in _RECORD_COLUMNS:
            return self.path(Value(column, "text", f"({column} IS NULL AND {_has_resource(row)})"), steps)
        if name not in _CONTENT_OF:
            return self.path(Value(column, "text", f"{column} IS NULL"), steps)
        absent = f"{row}.kind NOT IN ({_CONTENT_OF[name]})"
        if name != "result":
            return self.path(Value(column, "json" if name == "args" else "text", absent), steps)
        # A result in plain text is known as a whole, but its fields are not.
        whole = f"CASE WHEN {column}[1] IN ('{{', '[') THEN {column} END" if steps else f"known({column})"
        return self.path(Value(whole, "json", either([absent, f"{column} IS NOT DISTINCT FROM 'null'"])), steps)

    def about_command(self, function: str, *arguments: str, row: str = "") -> Value:
        """Return what a function of `scan.commands.calls` gives for the event. It is absent if that has no tool."""
        if self.span:
            raise Mistake("unknown-name", "a span has no command", "ask this in a rule, of a call")
        row = row or self.row
        self.used_names |= {"args", "shell"}
        passed = ", ".join([f"{row}.args", f"{row}.shell", *arguments])
        return Value(f'"{function}"({passed})', LIST + "text", f"{row}.shell IS NULL")

    def _shell_part(self, row: str, steps: Sequence[Step]) -> Value:
        name = steps[0] if steps and isinstance(steps[0], str) else ""
        if name not in PARTS:
            raise Mistake("unknown-name", f"`shell` has no part `{name}`", suggest(name, PARTS), near=name or "shell")
        return self.about_command("_shell_part", f"'{name}'", row=row)

    def _evaluation(self, row: str, prefix: tuple[str, ...], steps: Sequence[Step]) -> Value:
        """Return one part of an evaluation. It is never absent, since an answer that is lacking could be any."""
        name, part = (*steps, None, None)[:2]
        if not isinstance(name, str) or not isinstance(part, str):
            hint = "write evaluations.relevance.score, or evaluations['tone of voice'].label"
            raise Mistake("wrong-type", "`evaluations` needs a name and a part of it", hint, near="evaluations")
        if part not in evaluations.PARTS:
            raise Mistake("unknown-name", f"an evaluation has no `{part}`", suggest(part, evaluations.PARTS), near=part)
        self.used_fields.add((*prefix, "evaluations", name, part))
        found = Value(f"known(json_extract({row}.evaluations, {self.bind(json_path([name, part]))}))", "json")
        value = convert(found, "number" if part == "score" else "text")
        return self.path(Value(f"coalesce({value.sql}, 'missing')", "text") if part == "status" else value, steps[2:])

    def _list(self, steps: Sequence[Step]) -> Value:
        name = steps[0] if steps and isinstance(steps[0], str) else ""
        if name not in self.lists:
            raise Mistake("unknown-list", f"there is no list `{name}`", suggest(name, self.lists), near=name)
        self.used_lists.add(name)
        items = [item for item in self.lists[name] if item is not None]
        is_sensitive = may_be_redacted("\n".join(map(str, items)))
        if all(isinstance(item, str) for item in items):
            return Value(f"{self.bind(items)}::VARCHAR[]", LIST + "text", texts=tuple(items), is_sensitive=is_sensitive)
        spelled = [canonical(from_python(item)) for item in items]
        return Value(f"{self.bind(spelled)}::VARCHAR[]", LIST + "json", is_sensitive=is_sensitive)

    def _attribute(self, row: str, name: str, steps: Sequence[Step]) -> Value:
        if not steps or not isinstance(steps[0], str):
            raise Mistake("wrong-type", f"`{name}` needs a key", f"write {name}['service.name']", near=name)
        if name == "resource":
            found = f"json_extract({row}.resource, {self.bind(json_path([steps[0]]))})"
        else:
            found = f"attribute({row}.attributes, {self.bind(steps[0])})"
        absent = f"(is_null({found}) AND {_has_resource(row)})" if name == "resource" else f"is_null({found})"
        value = Value(f"known({found})", "json", absent)
        if len(steps) > 1:  # attributes often hold JSON as text
            value = Value(once(value.sql, "try_cast(json_text({}) AS JSON)::VARCHAR".format), "json", value.absent)
        return self.path(value, steps[1:])

    def path(self, base: Value, steps: Sequence[Step]) -> Value:
        """Return what these steps lead to inside a value."""
        if not steps:
            return base
        if base.item_type and isinstance(steps[0], int):
            absent = either([base.absent, f"coalesce(len({base.sql}) < {abs(steps[0])}, false)"])
            return self.path(Value(f"({base.sql})[{steps[0]}]", base.item_type, absent), steps[1:])
        if base.item_type and steps[0] is ...:
            base = convert(base, "json")
        if base.type != "json":
            near = steps[0] if isinstance(steps[0], str) else None
            raise Mistake("wrong-type", "only JSON has fields", "args, result and attributes are JSON", near=near)
        if ... in steps:
            at = steps.index(...)
            return self._each(self.path(base, steps[:at]), steps[at + 1 :])
        *above, found = (self._extracted(base.sql, steps[: n + 1]) for n in range(len(steps)))
        lacking = " AND ".join(
            [f"{base.sql} IS NOT NULL", f"is_null({found})", *(f"NOT is_masked({x})" for x in above)]
        )
        return Value(once(found, "known({})".format), "json", either([base.absent, f"({lacking})"]))

    def _extracted(self, sql: str, steps: Sequence[Step]) -> str:
        for is_position, run in groupby(steps, lambda step: isinstance(step, int)):
            if is_position:
                path = "$" + "".join(f"[{at - 1}]" if at > 0 else f"[#{at}]" for at in run if isinstance(at, int))
            else:
                path = json_path(list(map(str, run)))
            sql = f"json_extract({sql}, {self.bind(path)})"
        return sql

    def _each(self, whole: Value, steps: Sequence[Step]) -> Value:
        """Return what the rest of a path finds in each item. A masked item stays in the list, as an unknown."""
        items = as_list(whole)
        if not steps:
            return items
        name = f"each{len(steps)}"
        found = self.path(Value(name, "json"), steps)
        there = f"list_filter({items.sql}, lambda {name}: NOT {found.absent})"
        if found.item_type:  # a further [*] gives one flat list
            flat = f"flatten(list_transform({there}, lambda {name}: coalesce({found.sql}, [NULL])))"
            return Value(flat, items.type, items.absent)
        return Value(f"list_transform({there}, lambda {name}: {found.sql})", items.type, items.absent)


def _has_resource(row: str) -> str:
    """Return SQL for whether a record has the resource that it was sent with. If not, what it lacks is unknown."""
    return f"contains({row}.resource, '{LOST_RESOURCE}') IS NOT true"


def json_path(keys: Sequence[str]) -> str:
    """Return a JSON Pointer to these keys, since DuckDB's own paths cannot spell every key."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _hint(name: str, known: Sequence[str]) -> str:
    if name == "other":
        return "`other` exists only in `such_that`"
    hint = suggest(name, known)
    return hint if hint.startswith("did") else f"write args.{name} for an argument or '{name}' for text, or {hint}"
