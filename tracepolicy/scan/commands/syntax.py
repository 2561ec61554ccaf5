"""This module parses a shell line, and puts the grammar's tree into the order in which a shell runs it."""

import re
import shlex
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tracepolicy.scan.commands.marks import INLINED

if TYPE_CHECKING:
    from tree_sitter import Language, Node

DEEPEST_SCRIPT = 8
CHEAP = 10  # so many characters that are only copied count as one unit of a `WorkBudget`
CHAINS = {"list", "pipeline", "negated_command", "redirected_statement"}
REDIRECTS = {"file_redirect", "herestring_redirect", "heredoc_redirect"}

_LONGEST_LINE = 1_000_000
# On some text, such as a run of `)`, the grammar's scanner reads the rest again for each token. It may read so much.
_READS_PER_BYTE = 32
_BYTES_FOR_ANY_LINE = 4_000_000
_CHUNK = 256  # bytes
_WORK_PER_CHARACTER = 50
_WORK_FOR_ANY_LINE = 100_000
_OPERATORS = {"&&", "||", "|", "|&"}
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*(?:'([^'\n]+)'|"([^"\n]+)"|\\(\w+)|([A-Za-z_]\w*))""")
# The grammar fails on much that may stand beside `<<` and `<<<`. Such a line is parsed again with `<` and `INLINED`.
HERE_STRING = f"{INLINED}_"


class Unparsable(Exception):
    """The line is not one that a shell would run, or it is too large to follow."""


class WorkBudget:
    """The work that one line may take. It is a multiple of the line's size, in units of about one character."""

    def __init__(self, size: int) -> None:
        self._left = _WORK_FOR_ANY_LINE + _WORK_PER_CHARACTER * size

    def spend(self, work: int) -> None:
        """Count some work, best before it is done. Raises `Unparsable` once there has been too much."""
        self._left -= work
        if self._left < 0:
            raise Unparsable


class ChainedCommand(NamedTuple):
    """One command of a chain, such as `a | b && c`."""

    operator: str  # what joins it to the step before
    node: "Node"
    redirects: list["Node"]


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def source(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def from_argv(line: str) -> str:
    """Return a JSON list of strings as a line of one command. Any other line stays as it is."""
    try:
        return shlex.join(msgspec.json.decode(line, type=list[str])) if line.startswith('["') else line
    except ValueError:
        return line


def parse(line: str) -> "Node":
    """Return a line's syntax tree. Raises `Unparsable`."""
    if len(line) > _LONGEST_LINE:
        raise Unparsable
    # A shell removes these before it splits words; the grammar takes them for spaces.
    joined = re.sub(r"(?<=\w)\\\n(?=\w)", "", line)
    root = _tree(joined)
    if root.has_error and "<<" in joined:
        inlined = re.sub(r"<<<[ \t]*", f"<{HERE_STRING}", _without_here_documents(joined))
        root = _tree(inlined)
        if sum(_first_target(node).startswith(INLINED) for node in descendants(root)) != inlined.count(INLINED):
            raise Unparsable  # one of them was only quoted
    if root.has_error:
        raise Unparsable
    return root


def _tree(line: str) -> "Node":
    from tree_sitter import Parser

    data = line.encode(errors="replace") + b"\n"
    left = _BYTES_FOR_ANY_LINE + _READS_PER_BYTE * len(data)

    def read(at: int, _: object) -> bytes:
        nonlocal left
        left -= _CHUNK
        return data[at : at + _CHUNK] if left > 0 else b""

    # A tree that was read in chunks gets its nodes' texts that way too, which is slow. So this one is only a trial.
    if len(data) ** 2 > left:
        Parser(_bash()).parse(read)
    if left <= 0:
        raise Unparsable
    return Parser(_bash()).parse(data).root_node


def _without_here_documents(text: str) -> str:
    """Put each here-document into one word."""
    kept, lines = [], iter(text.split("\n"))

    def inline(found: re.Match[str]) -> str:
        end = found[found.lastindex or 0]
        body = "".join(f"{line}\n" for line in iter(lambda: next(lines, end).removeprefix("\t"), end))
        document = f"{found[0]}\n{body}{end}"
        return f"<{INLINED}{document.encode(errors='replace').hex()}"

    for line in lines:
        kept.append(_HERE_DOCUMENT.sub(inline, line))
    return "\n".join(kept)


def here_document(redirect: "Node") -> "tuple[Node, bool] | None":
    """Return the body of a here-document, and whether a shell expands it. It is None for any other redirection."""
    if (word := _first_target(redirect)).startswith(INLINED) and not word.startswith(HERE_STRING):
        try:
            root = _tree(f"cat {bytes.fromhex(word[1:]).decode()}")
        except ValueError:
            raise Unparsable from None
        if root.has_error:
            raise Unparsable
        redirect = next((node for node in descendants(root) if node.type == "heredoc_redirect"), redirect)
    parts = {child.type: child for child in redirect.children}
    if "heredoc_body" not in parts:
        return None
    return parts["heredoc_body"], not re.search(r"""['"\\]""", source(parts["heredoc_start"]))


def here_string(redirect: "Node") -> list["Node"]:
    """Return the nodes of the word after `<<<`. There are none in any other redirection."""
    if redirect.type == "herestring_redirect":
        return redirect.children[-1:]
    return grouped(targets(redirect))[0] if _first_target(redirect).startswith(HERE_STRING) else []


def _first_target(node: "Node") -> str:
    return next(map(source, targets(node)), "") if node.type == "file_redirect" else ""


def descendants(root: "Node") -> Iterator["Node"]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(node.children))


def steps(chain: "Node") -> list[ChainedCommand]:
    """Return the commands of a chain, each with its redirections.

    The grammar nests a chain to the left, hangs the last command's redirections on the whole of it, and puts whatever
    follows `<<EOF` inside the here-document.
    """
    found: list[ChainedCommand] = []
    pending, operator = [chain], ""
    while pending:
        node = pending.pop()
        if node.type in _OPERATORS:
            operator = node.type
        elif node.type in CHAINS:
            pending.extend(reversed(node.children))
        elif node.type in REDIRECTS:
            if operator or not found:  # a redirection with no command, as in `> file`
                found.append(ChainedCommand(operator, node, []))
                operator = ""
            found[-1].redirects.append(node)
            if node.type == "heredoc_redirect":
                pending.extend(reversed(list(_after_start(node))))
        elif node.is_named and node.type != "comment":
            found.append(ChainedCommand(operator, node, [child for child in node.children if child.type in REDIRECTS]))
            operator = ""
    return found


def _after_start(document: "Node") -> Iterator["Node"]:
    named = {child.id for name in ("redirect", "operator", "right") for child in document.children_by_field_name(name)}
    return (child for child in document.children if child.type == "pipeline" or child.id in named)


def word_nodes(step: ChainedCommand) -> list[list["Node"]]:
    """Return the nodes of each word of a command."""
    starts = {each.start_byte for each in step.redirects}
    return [word for word in _words(step) if not (word[0].end_byte in starts and source(word[0]) == "0")]


def descriptors(step: ChainedCommand) -> list[str]:
    """Return the number that stands before each redirection, or "". The grammar takes the 0 of `0>&1` for a word."""
    if not step.redirects:
        return []
    zeros = {word[0].end_byte for word in _words(step) if word[0].type == "number" and source(word[0]) == "0"}
    named = ((each, each.child_by_field_name("descriptor")) for each in step.redirects)
    return [source(number) if number else "0" * (each.start_byte in zeros) for each, number in named]


def _words(step: ChainedCommand) -> list[list["Node"]]:
    skipped = REDIRECTS | {"comment"} | ({"variable_assignment"} if step.node.type == "command" else set())
    parts = [child for child in step.node.children if child.type not in skipped]
    # The grammar hands words that follow a redirection to the redirection.
    parts += [node for each in step.redirects for word in grouped(targets(each))[1:] for node in word]
    parts += [word for each in step.redirects for word in each.children_by_field_name("argument")]
    return grouped(parts)


def targets(redirect: "Node") -> list["Node"]:
    return redirect.children_by_field_name("destination")


def grouped(parts: list["Node"]) -> list[list["Node"]]:
    """Join the nodes that the grammar splits though a shell reads them as one word."""
    words: list[list[Node]] = []
    for part in parts:
        if words and part.start_byte == words[-1][-1].end_byte:
            words[-1].append(part)
        else:
            words.append([part])
    return words
