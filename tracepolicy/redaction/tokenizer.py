"""This module replaces the secrets and personal data in one text with keyed tokens, and leaves JSON and URLs valid."""

import ast
import base64
import hmac
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from tracepolicy.model.masks import MASKS
from tracepolicy.model.python_syntax import parse_expression
from tracepolicy.model.tokens import DIGEST_LENGTH, NAMED_SECRET, stem
from tracepolicy.scan.detectors import DETECTORS, EMAIL, ONLY_TOKENS, SECRET_WORD, Detector, hits, is_secret_name

Category = Literal["secrets", "pii", "accounts", "emails"]

NAMED_PREFILTER = rf"""{SECRET_WORD}\\*["']\s*:"""

_STRING = r""""[^"\\]*+(?:\\.[^"\\]*+)*+"|'[^'\\]*+(?:\\.[^'\\]*+)*+'"""
_SCALAR = re.compile(rf"(?:{_STRING})|(?<![\w.+-])-?[0-9]++(?![\w.-])(?=\s*(?:[,}}\]]|$))", re.DOTALL)
_COLON = re.compile(r"\s*:\s*")
_NAMED_IN_PROSE = re.compile(rf"""["']([A-Za-z_-]{{0,64}}{SECRET_WORD})["']\s*:\s*({_STRING})""")
_DEEPEST = 8  # JSON in a string in JSON, and so on


def detectors_of(categories: Collection[Category]) -> list[Detector]:
    """Return the detectors of the categories that `--redact` names."""
    chosen = [each for each in DETECTORS if ("accounts" if each.is_destination else each.group) in categories]
    return [*chosen, EMAIL] if "emails" in categories else chosen


@dataclass(frozen=True)
class Tokenizer:
    """A replacer of sensitive values with tokens, each of which is the value's kind and its HMAC under `key`.

    Its own output passes through it unchanged, so a second sidecar may redact what a first one has.
    """

    key: bytes
    detectors: Sequence[Detector]
    by_name: bool  # also replace the values of fields such as `password`

    def text(self, text: str, depth: int = 0) -> str:
        """Return the text with a token in place of each sensitive value."""
        if depth < _DEEPEST and text.lstrip()[:1] in ("{", "[", '"'):
            text = self._structured(text, depth)
        elif self.by_name and re.search(NAMED_PREFILTER, text):
            text = _NAMED_IN_PROSE.sub(self._named_in_prose, text)
        pieces, done = [], 0
        for start, end, kind in hits(text, self.detectors):
            pieces += [text[done:start], self._token(kind, text[start:end])]
            done = end
        return "".join(pieces) + text[done:]

    def named(self, name: str, value: str) -> str:
        """Return the tokens for the value of a field such as `password`.

        What a detector finds in the value also gets a token of its own kind, so that rules can still detect it.
        """
        if not value or value in MASKS or ONLY_TOKENS.fullmatch(value):
            return value
        whole = f"{name}={value}"
        found = [(kind, whole[start:end]) for start, end, kind in hits(whole, self.detectors)]
        if [each for _, each in found] != [value]:
            found.insert(0, (NAMED_SECRET, value))
        return " ".join(self._token(*hit) for hit in found)

    def _token(self, kind: str, value: str) -> str:
        spelled = value.lower() if kind == EMAIL.name else value
        digest = hmac.digest(self.key, spelled.encode(errors="surrogatepass"), "sha256")
        return stem(kind) + base64.b32encode(digest)[:DIGEST_LENGTH].decode().lower()

    def _structured(self, text: str, depth: int) -> str:
        """Redact JSON or a Python literal, even a cut one, value by value, so that escaping does not change a token."""
        name, name_end = "", 0

        def replace(scalar: re.Match[str]) -> str:
            nonlocal name, name_end
            value = _decoded(scalar[0])
            is_named = name and _COLON.fullmatch(text, name_end, scalar.start())
            redacted = self.named(name, value) if is_named else self.text(value, depth + 1)
            name, name_end = value if self.by_name and len(value) < 80 and is_secret_name(value) else "", scalar.end()
            return scalar[0] if redacted == value else _encoded(redacted, scalar[0][0])

        return _SCALAR.sub(replace, text)

    def _named_in_prose(self, field: re.Match[str]) -> str:
        value = _decoded(field[2])
        redacted = self.named(field[1], value)
        return field[0] if redacted == value else field[0].removesuffix(field[2]) + _encoded(redacted, field[2][0])


def _decoded(scalar: str) -> str:
    if scalar[0] not in "\"'":
        return scalar
    if "\\" not in scalar:
        return scalar[1:-1]
    try:
        return str(json.loads(scalar, strict=False))
    except ValueError:
        try:
            return str(ast.literal_eval(parse_expression(scalar)))
        except (SyntaxError, ValueError):
            return scalar[1:-1]


def _encoded(value: str, quote: str) -> str:
    """Return a value as a quoted string. A number becomes a string too, since a token is no number."""
    spelled = repr(value) if quote == "'" else json.dumps(value, ensure_ascii=False)
    return spelled.encode(errors="backslashreplace").decode()
