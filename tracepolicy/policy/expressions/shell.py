"""This module compiles the functions that ask what a call's command does.

Each returns what it found, if it found anything. Otherwise it returns an empty list, or is unknown if the command
leaves the answer open. So `length(...) > 0` is true, false or unknown as it should be.
"""

from collections.abc import Callable

from tracepolicy.policy.expressions.names import NameScope
from tracepolicy.policy.expressions.scratch import check_pattern
from tracepolicy.policy.expressions.values import LIST, Value, convert, searching, shown
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.scan.commands.table import HARM_KINDS
from tracepolicy.scan.commands.workspace import OUTSIDE, WHOLE

_TEXTS = LIST + "text"
_KINDS = (*HARM_KINDS, OUTSIDE, WHOLE)
_AT_THE_START = r"^(\S*/)?({})"


def harms(scope: NameScope, wanted: Value, writable: Value | None = None, folder: Value | None = None) -> Value:
    """Compile `harms`, which gives words for each harm that is of a wanted kind, or whose command fits a pattern."""
    entries = _constants(wanted, "harms")
    kinds, patterns = [each for each in entries if each in _KINDS], [each for each in entries if each not in _KINDS]
    if folder is None and (writable is not None or {OUTSIDE, WHOLE} & set(kinds)):
        hint = "write harms(kinds, writable paths, folder)"
        raise Mistake("bad-expression", "`harms` needs a workspace to judge deletions", hint, near="harms")
    paths = convert(writable, _TEXTS).sql if writable else "[]::VARCHAR[]"
    base = _workspace(scope, folder) if folder else "''"
    found = scope.about_command("_shell_harms", f"{scope.bind(kinds)}::VARCHAR[]", paths, base)
    lists = [found.sql]
    if patterns:
        # A pattern sees a path in the workspace or in /tmp as a relative one.
        relative = f"replace(replace(item, ' ' || {base} || '/', ' ./'), ' /tmp/', ' ./')" if folder else "item"
        commands = scope.about_command("_shell_part", "'commands'").sql
        lists.append(_those(commands, _fits(scope, relative, _AT_THE_START, patterns), "'runs ' || item"))
    return Value(_found(lists), _TEXTS, found.absent)


def _workspace(scope: NameScope, folder: Value) -> str:
    """Return SQL for the folder that a setting means for the event."""
    resource = f"coalesce({scope.row}.resource, '')"
    return f'"_workspace_of"({convert(folder, "text").sql}, {resource})'


def operations(scope: NameScope, programs: Value, is_wanted: Callable[[Value], Value]) -> Value:
    """Compile `operations`, which gives the commands that fit a pattern and pass a further test."""
    commands = scope.about_command("_shell_live_commands")
    fits = _fits(scope, "item", _AT_THE_START, _constants(programs, "operations"))
    test = f"{fits} AND {is_wanted(Value('item', 'text')).sql}"
    return Value(_found([_those(commands.sql, test)]), _TEXTS, commands.absent)


def files_like(scope: NameScope, patterns: Value, *paths: Value) -> Value:
    """Compile `files_like`, which gives the files that fit a pattern, of those that are read or are among `paths`."""
    test = _fits(scope, r"replace(item, '\', '/')", "(^|[/:])({})/?$", _constants(patterns, "files_like"))
    lists = [scope.about_command("_shell_files_read"), *map(shown, paths)]
    there = (f"CASE WHEN {each.absent} THEN [] ELSE {each.sql} END" for each in lists)
    return Value(_found([_those(each, test) for each in there]), _TEXTS)


def _constants(value: Value, function: str) -> tuple[str, ...]:
    if value.texts is None:
        hint = "write the texts in [ ], or name one of `lists`"
        raise Mistake("wrong-type", f"`{function}` needs a fixed list of texts first", hint, near=function)
    return value.texts


def _fits(scope: NameScope, text: str, frame: str, patterns: tuple[str, ...] | list[str]) -> str:
    if not patterns:
        return "false"
    if scope.checking:
        for each in patterns:
            check_pattern(each)
    pattern = scope.bind(frame.replace("{}", "|".join(patterns)))
    return searching(text, lambda said: f"regexp_matches({said}, {pattern}::VARCHAR)")


def _those(items: str, test: str, result: str = "item") -> str:
    """Return SQL for a list that has the result for each item that passes, '' for each that fails, and else NULL."""
    return f"list_transform({items}, lambda item: CASE {test} WHEN true THEN {result} WHEN false THEN '' END)"


def _found(lists: list[str]) -> str:
    together = ", ".join(f"coalesce({each}, [NULL])" for each in lists)
    return f"list_transform([flatten([{together}])], lambda items: found_among(items))[1]"
