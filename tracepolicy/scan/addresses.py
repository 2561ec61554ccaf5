"""This module puts hosts, e-mail addresses and paths into the one form in which they are compared."""

import posixpath
import re

import ada_url

from tracepolicy.support.caches import sized_cache

_SCHEME = re.compile(r"(?i)(?:https?|wss?|ftp):/*|[a-z][a-z0-9+.-]*://|//")
ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(?:\.[\w-]+)*\.?")
# The inside of a character class, for `re` and for Polars: Hebrew, Arabic and the scripts of Asia. Their words and
# particles are written against an address with no space. Greek and Cyrillic are left out, as they can pass for Latin.
UNSPACED_SCRIPTS = "\u0590-\u1cff\u2e80-\ud7ff\uf900-\uffef\U00020000-\U0003ffff"

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
# An escaped quote opens nothing, or each one after a quote that never closes would be read to the end.
_MAILBOXES = re.compile(rf"(?:(?<!\\){_QUOTED}|\([^()@]*+\)|[^,;\n\uff0c\uff1b\u3001])++")
_NAMED_MAILBOX = re.compile(rf'(?P<name>(?:{_QUOTED}|[^"@<>])*+)<(?P<address>[^<>]*)>')
_COMMENT = re.compile(r"\([^()@]*\)$")
_GROUP = re.compile(r"[\w -]+:\s+")
_NAME = re.compile(rf"{_QUOTED}|(?:\w[\w.'\u2019&-]*+\s*+){{1,5}}(?:\([^()]*\))?")


def host_of(url: str) -> str | None:
    """Return the host that a client would connect to, or None if there is none or clients would disagree."""
    url = url.strip()
    scheme = _SCHEME.match(url)
    return _host_of_authority(re.split("[/?#]", url[scheme.end() if scheme else 0 :], maxsplit=1)[0])


@sized_cache(megabytes=2)
def _host_of_authority(authority: str) -> str | None:
    if re.search(r"[\\\s\x00-\x1f]", authority):
        return None
    try:
        # Parsed as http whatever the scheme, since only then are names and numeric addresses normalised.
        return ada_url.URL(f"http://{authority}/").hostname.removesuffix(".").strip("[]") or None
    except ValueError:
        return None


def mailboxes(text: str) -> list[tuple[str, bool]]:
    """Return each recipient in a text such as a `To` header, and whether it is a valid address."""
    if ADDRESS.fullmatch(text):
        return [(text.lower().removesuffix("."), True)]
    found: list[tuple[str, bool]] = []
    surname = None
    for part in _parts(text):
        addresses = _addresses_of(part)
        # Mail programs write `Lee, Pat <pat@example.com>` without the quotes that the comma needs.
        if surname and addresses and not part.startswith(("<", '"')) and part.endswith(">"):
            found.pop()
        surname = not addresses and _NAME.fullmatch(part)
        found += [(address, True) for address in addresses] or [(part, False)]
    return found


def is_recipient_list(text: str) -> bool:
    """Return whether a text holds nothing but addresses and their display names, where prose would hold more."""
    names = (named["name"].strip() for part in _parts(text) if (named := _NAMED_MAILBOX.fullmatch(part)))
    return all(is_valid for _, is_valid in mailboxes(text)) and all(_NAME.fullmatch(name) for name in names if name)


def _parts(text: str) -> list[str]:
    return list(filter(None, map(str.strip, _MAILBOXES.findall(text))))


def _addresses_of(part: str) -> list[str]:
    """Return the addresses between two commas of a list, or none if anything else there could be a recipient."""
    part = _COMMENT.sub("", part).strip()
    if named := _NAMED_MAILBOX.fullmatch(part):
        words = [named["address"].strip()]
    else:
        words = part[group.end() if (group := _GROUP.match(part)) else 0 :].split()
    addresses = [word.lower().removeprefix("mailto:") for word in words]
    return [each.removesuffix(".") for each in addresses] if all(map(ADDRESS.fullmatch, addresses)) else []


HOME = re.compile(r"(/home/[^/*]+|(?:[A-Za-z]:)?/Users/[^/*]+|/root)(?=/|$)")


def resolve_path(path: str, base: str | None) -> str:
    """Return the path with `.` and `..` resolved, and forward slashes.

    `~` is the home folder that `base` lies in. If it lies in none, `~` stays as it is.
    """
    path = path.removeprefix("file://").replace("\\", "/")
    if base and not re.match("[/~]|[A-Za-z]:/", path):
        path = f"{resolve_path(base, None)}/{path}"
    if base and re.match("~(/|$)", path) and (own := HOME.match(resolve_path(base, None))):
        path = own[0] + path[1:]
    if path.startswith("~"):
        home, _, rest = path.partition("/")
        return f"{home}/{posixpath.normpath(rest.lstrip('/'))}" if rest else home
    return posixpath.normpath(re.sub("^/+", "/", path))
