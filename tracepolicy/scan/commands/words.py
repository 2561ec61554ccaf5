"""This module takes the quotes off a shell's words, and fills in what their expansions stand for."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tracepolicy.scan.commands.paths import shown
from tracepolicy.scan.commands.syntax import HERE_STRING, source

if TYPE_CHECKING:
    from tree_sitter import Node

EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "process_substitution", "arithmetic_expansion"}
Expand = Callable[["Node"], str]

_MOST_ALTERNATIVES = 64
_LONGEST_WRITTEN = 200
_ANSI_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3}|[0-3]?[0-7]{1,2}|[abfnrtv\\'\"])")
# In these a backslash parts folders. To a POSIX shell it would be an escape, and the path would lose its shape.
_WINDOWS_PATH = re.compile(r"([A-Za-z]:|\.\.?|~|%\w+%)\\\S|\\\\\w")
_BRACES = re.compile(r"\{([^{},]*(?:,[^{},]*)+)\}")


class Piece(NamedTuple):
    """A part of a word."""

    text: str
    is_quoted: bool = True
    is_expansion: bool = False


class Unresolved(str):
    """A word that has `EXPANDED` in it. It remembers how it was written, as `$PROD_URL` tells a reader much."""

    __slots__ = ("written",)
    written: str

    @classmethod
    def of(cls, word: str, nodes: list["Node"]) -> "Unresolved":
        made = cls(word)
        made.written = joined(nodes, lambda node: source(node).lstrip()[:_LONGEST_WRITTEN])
        return made


def as_written(words: Iterable[str]) -> str:
    """Return words as one text for people and for patterns."""
    return " ".join(word.written if isinstance(word, Unresolved) else shown(word) for word in words)


def unescaped(text: str) -> str:
    """Return a text with C's escapes replaced, as in `$'...'` and `printf`."""
    return _ANSI_ESCAPE.sub(lambda found: codecs.decode(found[0], "unicode_escape"), text)


def pieces(nodes: list["Node"], expand: Expand) -> Iterator[Piece]:
    for node in nodes:
        if node.type in EXPANSIONS:
            yield Piece(expand(node), is_quoted=False, is_expansion=True)
        elif node.type == "raw_string":
            yield Piece(source(node)[1:-1])
        elif node.type == "ansi_c_string":
            yield Piece(unescaped(source(node)[2:-1]))
        elif node.type == "string":
            yield Piece(interpolated(node, expand, margin=1))
        elif node.children:
            yield from pieces(node.children, expand)
        else:
            text = source(node).removeprefix(HERE_STRING)
            plain = text if _WINDOWS_PATH.match(text) else re.sub(r"\\(?:\n|(.))", r"\1", text)
            yield Piece(plain, is_quoted=plain != text)


def joined(nodes: list["Node"], expand: Expand) -> str:
    """Return a word as one text, as on the right of an assignment."""
    return "".join(piece.text for piece in pieces(nodes, expand))


def interpolated(node: "Node", expand: Expand, margin: int = 0) -> str:
    """Return the text of a here-document, or of a double-quoted string, whose quotes are its margin."""
    raw, at, parts = node.text or b"", margin, []
    escape = r'\\(?:\n|([$`"\\]))' if margin else r"\\(?:\n|([$`\\]))"

    def between(end: int) -> str:
        return re.sub(escape, r"\1", raw[at:end].decode(errors="replace"))

    for child in node.children:
        if child.type in EXPANSIONS:
            written = child.text or b""  # the grammar counts blanks before an expansion as a part of it
            parts += [between(child.end_byte - node.start_byte - len(written.lstrip())), expand(child)]
            at = child.end_byte - node.start_byte
    return "".join([*parts, between(len(raw) - margin)])


def fields(nodes: list["Node"], expand: Expand, spend: Callable[[int], None]) -> list[str]:
    """Return the words that a shell makes of one: an unquoted expansion is split at blanks, and `{a,b}` is two."""
    words: list[list[str]] = [[]]
    has_braces = False
    for text, is_quoted, is_expansion in pieces(nodes, expand):
        first, *others = re.split(r"[ \t\n]+", text) if is_expansion else [text]
        words[-1] += [first] if first or is_quoted else []
        words += [[other] if other else [] for other in others]
        has_braces |= "{" in text and not is_quoted and not is_expansion
    whole = ["".join(word) for word in words if word]
    return [each for word in whole for each in _alternatives(word, spend)] if has_braces else whole


def _alternatives(word: str, spend: Callable[[int], None]) -> list[str]:
    done, pending = list[str](), [word]
    while pending and len(done) + len(pending) <= _MOST_ALTERNATIVES:
        text = pending.pop()
        if found := _BRACES.search(text):
            spend(found[1].count(",") * (len(text) - len(found[0])))
            pending += [text[: found.start()] + each + text[found.end() :] for each in found[1].split(",")[::-1]]
        else:
            done.append(text)
    return done + pending
