"""This module reads YAML as plain data that remembers where each key and value stood."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from tracepolicy.model.errors import Diagnostic, Place, PolicyError
from tracepolicy.support.files import decode_text

_MOST_VALUES = 1_000_000  # aliases can make a small file expand without end
_POLICY_SHAPE = "a policy has `version: 1` and `rules:` at its top"
_MERGE = "tag:yaml.org,2002:merge"
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_TEXT = {f"tag:yaml.org,2002:{name}" for name in ("str", "timestamp", "value")}


class Mapping(dict[str, Any]):
    """A YAML mapping, with the place of itself, of each key and of each value."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place
        self.key_places: dict[Hashable, Place] = {}
        self.places: dict[Hashable, Place] = {}

    def take(self, other: "Mapping", key: str) -> None:
        """Copy one entry from another mapping, with its place."""
        self[key], self.key_places[key], self.places[key] = other[key], other.key_places[key], other.places[key]


class Sequence(list[Any]):
    """A YAML list, with the place of itself and of each item."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place
        self.places: dict[Hashable, Place] = {}

    def add(self, item: Any, place: Place) -> None:
        self.places[len(self)] = place
        self.append(item)


def read_text(path: Path, name: str) -> str:
    """Return a file's text. Raises `PolicyError`, which calls the file `name`, if it cannot be read."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise _one(Place(name), "unreadable", error.strerror or str(error), "check the path") from error
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        place = Place(name, data.count(b"\n", 0, error.start) + 1, error.start - data.rfind(b"\n", 0, error.start))
        raise _one(place, "encoding", "this is not UTF-8 text", "save the file as UTF-8") from error


def _one(place: Place, code: str, message: str, hint: str) -> PolicyError:
    return PolicyError([Diagnostic(place, code, message, hint)])


def parse_yaml(text: str, name: str, diagnostics: list[Diagnostic], shape: str = _POLICY_SHAPE) -> Mapping:
    """Return the one mapping in a file. Raises `PolicyError` if there is none; lesser mistakes go to `diagnostics`."""
    builder = _Builder(text.rstrip("\x1a\0"), name, diagnostics)
    try:
        roots = [root for root in builder.yaml.compose_all(builder.text) if root.value != ""]
        if len(roots) > 1:
            raise _one(builder.place(roots[1].start_mark), "syntax", "a second YAML document", "remove the `---`")
        document = builder.build(roots[0]) if roots else None
    except MarkedYAMLError as error:
        place = builder.place(error.problem_mark or error.context_mark)
        raise _one(place, "syntax", f"not valid YAML: {error.problem}", _syntax_hint(place, text)) from error
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise _one(Place(name, line), "syntax", "a control character", "remove it") from error
    except RecursionError as error:
        raise _one(Place(name), "syntax", "nested too deeply", "does an alias refer to itself?") from error
    if not isinstance(document, Mapping):
        problem = "the file is empty" if document is None else "the file is not a mapping of keys to values"
        raise _one(Place(name), "wrong-type", problem, shape)
    return document


def _syntax_hint(place: Place, text: str) -> str:
    if pasted := re.search(r"(?m)(^ *-?|:)\xa0", text):
        line = text.count("\n", 0, pasted.start()) + 1
        return f"line {line} has a no-break space, which YAML takes for a letter; retype it"
    if place.source_line.startswith("```"):
        return "remove the Markdown fence"
    if "\t" in place.source_line:
        return "indent with spaces, not tabs"
    return "check the indentation and brackets, and quote a value that starts with * or ! or holds `: `"


def _join_surrogates(node: Node) -> None:
    """Join the two escapes by which JSON spells an emoji, which YAML leaves apart. Half of a pair is replaced."""
    if isinstance(node, ScalarNode):
        node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Builder:
    """A converter from YAML's nodes to `Mapping`, `Sequence` and scalars."""

    def __init__(self, text: str, name: str, diagnostics: list[Diagnostic]) -> None:
        self.text, self.yaml = text, YAML(typ="safe", pure=True)
        self._lines, self._name, self._diagnostics, self._values = re.split(r"\r\n|\r|\n", text), name, diagnostics, 0

    def place(self, mark: Any) -> Place:
        source = self._lines[mark.line] if mark.line < len(self._lines) else ""
        return Place(self._name, mark.line + 1, mark.column + 1, source)

    def build(self, node: Node) -> Any:
        place = self.place(node.start_mark)
        self._values += 1
        if self._values > _MOST_VALUES:
            raise _one(place, "too-large", "more than a million values", "use fewer nested aliases")
        if isinstance(node, MappingNode):
            for key, _ in node.value:
                _join_surrogates(key)
            return self._mapping(node, place)
        if isinstance(node, SequenceNode):
            items = Sequence(place)
            for item in node.value:
                items.add(self.build(item), self.place(item.start_mark))
            return items
        _join_surrogates(node)
        return self._scalar(node, place)

    def _scalar(self, node: Node, place: Place) -> Any:
        # An account number such as 007 is text, though YAML would make it 7.
        if node.tag in _TEXT or (node.tag in _TYPED and re.fullmatch(r"\+\d+|0[0-9_]+", node.value)):
            self._check_typography(node, place)
            return node.value
        if node.tag in _TYPED:
            try:
                return self.yaml.constructor.construct_object(node)
            except (ValueError, KeyError, IndexError):
                return node.value
        hint = 'put it in quotes: "!example.com"'
        self._diagnostics.append(Diagnostic(place, "syntax", "a value that starts with ! is a YAML tag", hint))
        return str(node.tag)

    def _check_typography(self, node: Node, place: Place) -> None:
        """Report a word processor's quotes and spaces. YAML keeps them in the value, so a rule would never match."""
        if not getattr(node, "style", None) and re.search(r"^[\u201c\u2018\u201e\xa0]|(^-|:)\xa0|\xa0$", node.value):
            hint = "retype it with plain quotes and spaces"
            self._diagnostics.append(Diagnostic(place, "syntax", "a curly quote or a no-break space", hint))

    def _mapping(self, node: MappingNode, place: Place) -> Mapping:
        mapping, merged = Mapping(place), []
        for key_node, value_node in node.value:
            value, key_place = self.build(value_node), self.place(key_node.start_mark)
            if key_node.tag == _MERGE:
                merged += value if isinstance(value, Sequence) else [value]
            elif not isinstance(key_node, ScalarNode):
                self._diagnostics.append(Diagnostic(key_place, "syntax", "a key must be text", "put it in quotes"))
            elif (key := key_node.value) in mapping:
                hint = f"it is also at line {mapping.key_places[key].line}; keep one"
                self._diagnostics.append(Diagnostic(key_place, "duplicate-key", f"`{key}` is given twice", hint))
            else:
                self._check_typography(key_node, key_place)
                mapping[key], mapping.key_places[key] = value, key_place
                mapping.places[key] = key_place if value is None else self.place(value_node.start_mark)
        for other in merged:
            if not isinstance(other, Mapping):
                raise _one(place, "syntax", "`<<` takes a mapping", "give it the alias of one")
            for key in other:  # in their order, since of two globs the first wins
                if key not in mapping:
                    mapping.take(other, key)
        return mapping
