"""This module finds the secrets in the lines of YAML that are indented under a secret's name."""

from tracepolicy.scan.detectors.literals import LINE_NUMBER
from tracepolicy.scan.detectors.names import (
    Secrecy,
    secrecy_within,
)
from tracepolicy.scan.detectors.values import (
    SecretPlace,
    is_secret,
)
from tracepolicy.support.patterns import lazy_pattern

_MARGIN = lazy_pattern(rf"{LINE_NUMBER}?(?P<indent>(?:[+<>]|-(?! [^ -]))?[ \t]*+)")
_BLOCK_KEY = lazy_pattern(rf"""(?:\A|["'=]){_MARGIN.pattern}(?P<item>(?:- +)?)[\w.-]++\Z""")
_BLOCK_LINE = lazy_pattern(
    r"""(?P<item>- +)?(?:(?P<key>[\w.-]++): +)?["']?(?P<value>[^\s"']*+)["']?[ \t]*\r?(?=\n|\Z)"""
)


def block_secrets(text: str, at: int, first: str, *, is_scalar: bool) -> tuple[list[SecretPlace], int]:
    """Return the secrets in the lines of YAML that are indented under `first`, and where those lines end."""
    if not (key := _BLOCK_KEY.search(first)):
        return [], at
    found, column = [], len(key["indent"]) + len(key["item"])
    while text.startswith("\n", at) and (margin := _MARGIN.match(text, at + 1)):
        line = _BLOCK_LINE.match(text, margin.end())
        if len(margin["indent"]) + bool(line and line["item"]) <= column:
            break
        if line and secrecy_within(Secrecy.CERTAIN, line["key"] or ""):
            said = Secrecy.CERTAIN if is_scalar or (line["item"] and not line["key"]) else Secrecy.POSSIBLE
            if is_secret(line["value"], said) and not any(mark in line["value"] for mark in ";&|<>()`"):
                found.append(SecretPlace(*line.span("value"), line["value"]))
        if (at := text.find("\n", margin.end())) < 0:
            at = len(text)
    return found, at
