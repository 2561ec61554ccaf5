"""This module finds the secrets that only their place gives away, through any layers of JSON, escapes and base64.

These places are read, also behind line numbers, in a diff, in colour and percent-encoded:

- Attributes, and the fields of JSON and Python literals, even cut ones or those within a string or a command. Each item
  of a list and each value of an object counts, except what describes the secret, such as its `name` or `type`.
- Pairs, such as `{"name": "DB_PASSWORD", "value": ...}`, `["Authorization", ...]` and `["--password", ...]`.
- Settings and code: `NAME=value`, YAML, Markdown, `${NAME:-value}`, `setName("value")`, a Terraform variable's default,
  and a line or a table's row that has only a name and a value that looks like a credential.
- The values under a Kubernetes Secret's `data` or `stringData`.
- XML elements, entries and property lists, and the parts of a multipart form.
- Options, headers, the passwords of common clients, and what `echo` pipes to `--password-stdin`, `sudo -S` or
  `chpasswd`.
- A random value of 20 or more characters in a link's signature, `?key=`, `?code=` or `https://TOKEN@host`, and the
  password in `user:password@tcp(host)` or Oracle's `user/password@host`.
- Bytes and any other value that is all base64, which is replaced whole if it is text that holds a secret.
"""

import base64
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from operator import add

from tracepolicy.scan.detectors import assignments, commands, key_lines, manifests, urls
from tracepolicy.scan.detectors.literals import LINE_NUMBER, Leaf, walk
from tracepolicy.scan.detectors.names import Secrecy, without_cursors
from tracepolicy.scan.detectors.values import SecretPlace, is_secret, runs_a_command
from tracepolicy.scan.escapes import DEEPEST, ESCAPE, as_string, decoded, has_escapes, unescaped
from tracepolicy.scan.matchers import matcher
from tracepolicy.support.patterns import lazy_pattern

# The span table spells bytes in base64. This is a whole value of it, whose first 12 bytes are ASCII text.
_BASE64_TEXT = r"(?:[C-Za-f][A-HQ-Xg-nw-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/]){4}[A-Za-z0-9+/]*={0,2}"
_SHORTEST_ENCODED = 16
_ENCODED = lazy_pattern(_BASE64_TEXT)
_SHORT_OPTION = r"""["']-(?:p[^\t\n "']*|[Pauw])\\*["']"""  # one that may take a password, as an item of a list
_COMMA = lazy_pattern(r"""["']\s*+,\s*+["']""")
# Every text in which `places` finds something matches this, as it stands or decoded.
MARKER = (
    rf"{assignments.MARKER}|{urls.MARKER}|{manifests.MARKER}|{key_lines.MARKER}|{_SHORT_OPTION}"
    rf"""|(?:^|["']){_BASE64_TEXT}(?:\\*["']|$)"""
)

_GAP = rf"(?:\n{LINE_NUMBER}?[+<>-]?|[ \t\r]){{0,80}}+"
# A bracket after a word is a subscript, and a parenthesis begins a literal only as that of a pair. The string
# after an equals sign is an argument in a Python object's `repr`.
_LITERAL_START = lazy_pattern(
    rf"""\A\s*+(?=\[|"[^\n]*+\Z(?<="))|(?<==)(?='[{{\[])"""
    rf"""|(?=[{{\[(])(?=\{{{_GAP}b?["']|(?<![\w\])])\[{_GAP}(?:b?["']|[{{\[(0-9])"""
    r"""|\(b?["'][\w.-]{1,80}["'], ?b?["'])"""
)


def places(text: str, outer: Secrecy, holds_secret: Callable[[str], bool]) -> list[SecretPlace]:
    """Return the places of such secrets, in order and with no overlap.

    `outer` is the secrecy of the text's own name, if the text is JSON. `holds_secret` judges what was in base64.
    """
    found: list[SecretPlace] = []
    if outer or (_has_marker(text) and _has_marker(without_cursors(text))):
        found += _Search(holds_secret).text(text, 0, outer)
    if matcher(key_lines.MARKER)(text):
        found += key_lines.key_lines(text)
    merged: list[SecretPlace] = []
    for place in sorted(found, key=lambda each: (each.start, -each.end)):
        if not merged or place.start >= merged[-1].end:
            merged.append(place)
        elif place.end > merged[-1].end:
            merged.append(place._replace(start=merged[-1].end, quote=""))
    return merged


def _has_marker(text: str) -> bool:
    matches = matcher(MARKER)
    return matches(text) or (has_escapes(text) and matcher(ESCAPE)(text) and matches(decoded(text)))


class _Search:
    """A search that reads each character once for each layer of escapes around it."""

    def __init__(self, holds_secret: Callable[[str], bool]) -> None:
        self._holds_secret = holds_secret

    def text(self, text: str, depth: int, outer: Secrecy = Secrecy.NONE) -> Iterator[SecretPlace]:
        """Search the literals in a text, and the plain text between them."""
        if _ENCODED.fullmatch(text):
            plain = base64.b64decode(text.rstrip("=")[: -1 if len(text.rstrip("=")) % 4 == 1 else None] + "==")
            if self._holds_secret(plain.decode(errors="replace")):
                yield SecretPlace(0, len(text), text)
            return
        done = at = 0
        while depth < DEEPEST and (start := _LITERAL_START.search(text, at)):
            leaves, end = walk(text, start.end(), max(outer, assignments.secrecy_before(text, start.end())))
            if leaves:
                yield from self._plain(text, done, start.end(), depth)
                is_embedded = start.end() > 0
                yield from (place for leaf in leaves for place in self._leaf(text, leaf, depth, is_embedded))
                if matcher(_SHORT_OPTION)(text[start.end() : end]):
                    yield from _in_arguments(text, leaves)
                done = end
            at = max(end, start.end() + 1)
        yield from self._plain(text, done, len(text), depth)

    def _plain(self, whole: str, start: int, end: int, depth: int) -> Iterator[SecretPlace]:
        if not _has_marker(text := whole[start:end]):
            return
        for place in (*assignments.assigned(text), *urls.credentials(text), *manifests.secret_data(text)):
            yield SecretPlace(start + place.start, start + place.end, place.value)
        if depth < DEEPEST and has_escapes(text) and (reading := unescaped(text)).text != text:
            for place in self.text(reading.text, depth + 1):
                first, last = reading.span(place.start, place.end)
                yield SecretPlace(start + first, start + last, text[first:last])

    def _leaf(self, text: str, leaf: Leaf, depth: int, is_embedded: bool) -> Iterator[SecretPlace]:
        content = text[leaf.start : leaf.end]
        if not leaf.quote:
            if leaf.secrecy is Secrecy.CERTAIN:
                yield SecretPlace(leaf.start, leaf.end, content, "" if is_embedded else '"')
            return
        if not leaf.secrecy and (
            (len(content) < _SHORTEST_ENCODED and content.isidentifier()) or not _has_marker(content)
        ):
            return
        reading = as_string(content)
        value = reading.text
        is_json = value.startswith(('{"', "{'", '["', "['", "[{"))
        if is_secret(value, leaf.secrecy) and not (is_embedded and is_spliced(value)):
            yield SecretPlace(leaf.start, leaf.end, value)
            return
        for place in self.text(value, depth + 1, leaf.secrecy if is_json else Secrecy.NONE):
            first, last = reading.span(place.start, place.end)
            quote = place.quote.replace("\\", "\\\\").replace(leaf.quote, "\\" + leaf.quote)
            yield SecretPlace(leaf.start + first, leaf.start + last, place.value, quote)


def _in_arguments(text: str, leaves: list[Leaf]) -> Iterator[SecretPlace]:
    """Read each list of words as a command line, since `["mysql", "-p…"]` is how a process's arguments are traced."""
    words = [text[leaf.start : leaf.end].replace(" ", "_") for leaf in leaves]
    starts = list(accumulate((len(word) + 1 for word in words), initial=0))
    gaps = (" " if _COMMA.fullmatch(text, left.end, right.start) else "\n" for left, right in pairwise(leaves))
    for place in commands.passwords("".join(map(add, words, [*gaps, ""]))):
        at = bisect_right(starts, place.start) - 1
        start, leaf = leaves[at].start + place.start - starts[at], leaves[at]
        if leaf.quote and " " not in (value := text[start : leaf.end]):
            yield SecretPlace(start, leaf.end, as_string(value).text)


def is_spliced(value: str) -> bool:
    """Return whether a shell fills in this string of the JSON in a command, as in `'{"password": "'"$PW"'"}'`."""
    return value == "'" or value.startswith(("'$", "' ", "';")) or runs_a_command(value)
