"""Text on its way from files and to people."""

import codecs
import re

# C0 and C1 controls, line separators, and the marks that hide or reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]")


def printable(text: str) -> str:
    """One line of text that cannot move a terminal's cursor or disguise itself."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """`1 call`, `2,000 calls`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def encoding_of(head: bytes) -> str | None:
    """The encoding that a file's first bytes announce, if they announce one."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if re.match(rb"([\t-~]\x00){4}", head):
        return "utf-16-le"
    if re.match(rb"(\x00[\t-~]){4}", head):
        return "utf-16-be"
    return None
