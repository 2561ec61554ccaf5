"""This module finds a shell line's simple commands as they are written. `commands/` works out what they do."""

import re
from collections.abc import Iterator
from posixpath import basename
from typing import TYPE_CHECKING

from tracepolicy.scan.commands import syntax
from tracepolicy.scan.commands.syntax import ChainedCommand, Unparsable, WorkBudget, source
from tracepolicy.scan.commands.words import joined
from tracepolicy.support.caches import sized_cache

if TYPE_CHECKING:
    from tree_sitter import Node

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash"}
_WRAPPERS = {"sudo", "doas", "env", "exec", "nohup", "time", "timeout", "nice", "xargs", "command", "find"}
_COMMANDS = {"command", "declaration_command", "unset_command"}


@sized_cache(megabytes=4)
def commands(line: str) -> list[str] | None:
    """Return each simple command of a line as text, or None if the line cannot be parsed.

    A JSON list of strings is one command, already split.
    """
    try:
        return list(_commands(syntax.from_argv(line), WorkBudget(len(line)), depth=0))
    except (Unparsable, RecursionError):
        return None


def _commands(line: str, budget: WorkBudget, depth: int) -> Iterator[str]:
    if depth > syntax.DEEPEST_SCRIPT:
        raise Unparsable
    pending: list[Node | ChainedCommand] = [syntax.parse(line)]
    while pending:
        item = pending.pop()
        if isinstance(item, ChainedCommand):
            if item.node.type in _COMMANDS:
                yield from _of_step(item, budget, depth)
            inside = [] if item.node in item.redirects else item.node.children
            parts = [child for child in inside if child.type not in syntax.REDIRECTS]
            pending += reversed(parts + [part for redirect in item.redirects for part in _parts(redirect)])
        elif item.type in _COMMANDS or item.type in syntax.CHAINS:
            pending += reversed(syntax.steps(item))
        else:
            pending += reversed(item.children)


def _parts(redirect: "Node") -> list["Node"]:
    """Return the parts of a redirection that may hold commands."""
    if document := syntax.here_document(redirect):
        return [document[0], *redirect.children_by_field_name("argument")]
    return redirect.children


def _of_step(step: ChainedCommand, budget: WorkBudget, depth: int) -> Iterator[str]:
    words = [joined(nodes, _as_written) for nodes in syntax.word_nodes(step)]
    if not words:
        return
    budget.spend(sum(map(len, words)))  # a command's words hold the text of every command that is nested in it
    inner = _inner_script(words, step.redirects)
    if inner is None or basename(words[0]) not in _SHELLS:
        yield " ".join(words)
    if inner is not None:
        budget.spend(len(inner))
        yield from _commands(inner, budget, depth + 1)


def _as_written(expansion: "Node") -> str:
    return source(expansion).lstrip()


def _inner_script(words: list[str], redirects: list["Node"]) -> str | None:
    """Return the script that a command hands to a shell, if it does."""
    if words[0] == "eval":
        return " ".join(words[1:])
    reach = len(words) if basename(words[0]) in _WRAPPERS else 1
    shell = next((at for at in range(reach) if basename(words[at]) in _SHELLS), None)
    if shell is None:
        return None
    has_script, rest = False, iter(words[shell + 1 :])
    for word in rest:
        if not word.startswith(("-", "+")):
            return word if has_script else None
        has_script |= bool(re.fullmatch("-[a-zA-Z]+", word)) and "c" in word
        if re.fullmatch("[-+][a-zA-Z]*[oO]", word):
            next(rest, None)
    for redirect in redirects:
        if document := syntax.here_document(redirect):
            return source(document[0])
        if given := syntax.here_string(redirect):
            return joined(given, _as_written)
    return None
