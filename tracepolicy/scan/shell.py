"""This module finds a shell line's simple commands and redirections. Nothing is run or expanded."""

import codecs
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from posixpath import basename
from typing import TYPE_CHECKING, NamedTuple

import msgspec

if TYPE_CHECKING:
    from tree_sitter import Language, Node

EXPANDED = "\ue000"  # stands for whatever only the shell knew

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash"}
WRAPPERS = {"sudo", "doas", "env", "exec", "nohup", "time", "timeout", "nice", "xargs", "command", "find"}
_COMMANDS = {"command", "declaration_command", "unset_command"}
_EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "process_substitution", "arithmetic_expansion"}
_NOT_WORDS = {"file_redirect", "herestring_redirect", "heredoc_redirect", "comment"}
_DEEPEST_SCRIPT = 8
_LONGEST_LINE = 1_000_000


class Word(NamedTuple):
    """One word of a command."""

    text: str  # unquoted, with expansions as they were written
    literal: str  # the same, with `EXPANDED` for each expansion


@dataclass
class Script:
    """The commands of a shell line, and the files that it redirects output to."""

    commands: list[list[Word]] = field(default_factory=list)
    writes: list[str | None] = field(default_factory=list)  # None where only the shell knew the path
    moved: bool = False  # a `cd` has come


class _Unparsable(Exception):
    pass


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


@lru_cache(maxsize=1024)
def parse_shell(line: str) -> Script | None:
    """Return the line's commands and redirections, or None if it cannot be parsed.

    A JSON list of strings is one command, already split.
    """
    script = Script()
    try:
        _read(_from_argv(line), script, depth=0)
    except (_Unparsable, RecursionError):
        return None
    return script


def commands(line: str) -> list[str] | None:
    """Return each simple command of a line as text, or None if the line cannot be parsed."""
    script = parse_shell(line)
    return None if script is None else [" ".join(word.text for word in words) for words in script.commands]


def _from_argv(line: str) -> str:
    try:
        return shlex.join(msgspec.json.decode(line, type=list[str])) if line.startswith('["') else line
    except ValueError:
        return line


def _read(line: str, script: Script, depth: int) -> None:
    from tree_sitter import Parser

    if depth > _DEEPEST_SCRIPT or len(line) > _LONGEST_LINE:
        raise _Unparsable
    # A shell removes these before it splits words; the grammar takes them for spaces.
    joined = re.sub(r"(?<=\w)\\\n(?=\w)", "", line)
    root = Parser(_bash()).parse(joined.encode(errors="replace") + b"\n").root_node
    if root.has_error:
        raise _Unparsable
    _walk(root, script, depth)


def _walk(root: "Node", script: Script, depth: int) -> None:
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in _COMMANDS:
            _add_command(node, script, depth)
        elif node.type == "file_redirect":
            _add_redirect(node, script)
        pending.extend(reversed(node.children))


def _add_command(node: "Node", script: Script, depth: int) -> None:
    skipped = _NOT_WORDS | ({"variable_assignment"} if node.type == "command" else set())
    parts = [child for child in node.children if child.type not in skipped]
    redirects = list(_redirects_of(node))
    # The grammar hands words that follow a redirection to the redirection.
    parts += [word for each in redirects for word in each.children_by_field_name("destination")[1:]]
    parts += [word for each in redirects for word in each.children_by_field_name("argument")]
    words = list(_words(parts))
    if not words:
        return
    program = basename(words[0].text)
    inner = _inner_script(words, redirects)
    if inner is None or program not in _SHELLS:
        script.commands.append(words)
    if inner is not None:
        _read(inner, script, depth + 1)
    script.moved |= program in ("cd", "pushd", "popd")


def _words(parts: list["Node"]) -> Iterator[Word]:
    """Yield a command's words, joining the nodes that the grammar splits though a shell reads them as one."""
    held, end = None, -1
    for part in parts:
        word = _word(part)
        if held and part.start_byte != end:
            yield held
        held = _joined([held, word]) if held and part.start_byte == end else word
        end = part.end_byte
    if held:
        yield held


def _redirects_of(command: "Node") -> Iterator["Node"]:
    yield from (child for child in command.children if child.type in _NOT_WORDS)
    node = command
    while node.parent and node.parent.type in ("list", "pipeline", "negated_command") and not node.next_sibling:
        node = node.parent
    if node.parent and node.parent.type == "redirected_statement":
        yield from (child for child in node.parent.children if child.type in _NOT_WORDS)


def _inner_script(words: list[Word], redirects: list["Node"]) -> str | None:
    """Return the script that a command hands to a shell, if it does."""
    texts = [word.text for word in words]
    if texts[0] == "eval":
        return " ".join(texts[1:])
    reach = len(texts) if basename(texts[0]) in WRAPPERS else 1
    shell = next((at for at in range(reach) if basename(texts[at]) in _SHELLS), None)
    if shell is None:
        return None
    has_script, rest = False, iter(texts[shell + 1 :])
    for text in rest:
        if not text.startswith(("-", "+")):
            return text if has_script else None
        has_script |= bool(re.fullmatch("-[a-zA-Z]*c[a-zA-Z]*", text))
        if re.fullmatch("[-+][a-zA-Z]*[oO]", text):
            next(rest, None)
    for redirect in redirects:
        if redirect.type == "herestring_redirect":
            return _word(redirect.children[-1]).text
        if body := next((child for child in redirect.children if child.type == "heredoc_body"), None):
            return _source(body)
    return None


def _add_redirect(node: "Node", script: Script) -> None:
    operator = next((child.type for child in node.children if not child.is_named), "")
    targets = node.children_by_field_name("destination")
    if ">" not in operator or not targets or targets[0].type == "process_substitution":
        return
    path = next(_words(targets)).literal
    if path in ("/dev/null", "/dev/stdout", "/dev/stderr") or (operator == ">&" and re.fullmatch(r"\d+-?|-", path)):
        return
    uncertain = EXPANDED in path or path.startswith("~") or (script.moved and not path.startswith("/"))
    script.writes.append(None if uncertain else path)


def _source(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _joined(words: list[Word]) -> Word:
    return Word("".join(word.text for word in words), "".join(word.literal for word in words))


def _plain(text: str) -> Word:
    return Word(text, text)


def _word(node: "Node") -> Word:
    text = _source(node)
    if node.type in _EXPANSIONS:
        return Word(text, EXPANDED)
    if node.type == "raw_string":
        return _plain(text[1:-1])
    if node.type == "ansi_c_string":
        escapes = r"\\(x[0-9a-fA-F]{2}|u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3}|[0-3]?[0-7]{1,2}|[abfnrtv\\'\"])"
        return _plain(re.sub(escapes, lambda found: codecs.decode(found[0], "unicode_escape"), text[2:-1]))
    if node.type == "string":
        return _double_quoted(node)
    if node.children:
        return _joined([_word(child) for child in node.children])
    return _plain(re.sub(r"\\(?:\n|(.))", r"\1", text))


def _double_quoted(node: "Node") -> Word:
    source, at, pieces = node.text or b"", 1, []

    def between(end: int) -> Word:
        return _plain(re.sub(r'\\(?:\n|([$`"\\]))', r"\1", source[at:end].decode(errors="replace")))

    for child in node.children:
        if child.type in _EXPANSIONS:
            pieces += [between(child.start_byte - node.start_byte), _word(child)]
            at = child.end_byte - node.start_byte
    return _joined([*pieces, between(len(source) - 1)])
