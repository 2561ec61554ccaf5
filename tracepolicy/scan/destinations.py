"""This module reads from a call's arguments where it reaches: addresses, hosts, paths and ids."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from posixpath import basename
from typing import Any, Literal, NamedTuple

from tracepolicy.model.content import canonical, strings_in
from tracepolicy.model.masks import MASKS
from tracepolicy.scan.addresses import ADDRESS, host_of, mailboxes
from tracepolicy.scan.shell import EXPANDED, WRAPPERS, Word, parse_shell

Declared = Literal["email", "url", "path", "id", "text", "shell"]
Kind = Literal["emails", "hosts", "paths", "ids"]

KINDS_OF: dict[Declared, tuple[Kind, ...]] = {
    "email": ("emails",),
    "url": ("hosts",),
    "path": ("paths",),
    "id": ("ids",),
    "text": ("emails", "hosts"),
    "shell": ("hosts", "paths"),
}
UNDECLARED_KINDS: frozenset[Kind] = frozenset({"emails", "hosts"})  # found in a tool that declares no destinations


class Destination(NamedTuple):
    """One place that a call reaches."""

    kind: Kind
    value: str | None  # None if it is unknown
    parsed: bool = True  # if not, `value` is the text as it stood, and nothing allows it


_WHOLE_URL = re.compile(r"(?i)(?!file:)[a-z][a-z0-9+.-]*://\S+")
_IN_TEXT = re.compile(
    r"""(?ix)
    (?<![a-z0-9+])(?P<url>[a-z][a-z0-9+]{0,31}://(?:[^\s/?\#<>"]*@)?(?:\[[0-9a-f:.]+\]|[^\s/?\#<>"'`()\[\]{}|,;*]*)
                  (?:[/?\#](?:(?![,;|]\w+://)[^\s<>"`()\[\]])*)?)
    | (?<![\w.%+'-])(?P<email>[\w.%+'-]+@[\w-]+(?:\.[\w-]+)+)
    | (?<![\w@/\ue000-])(?<![\w\ue000-]\.)(?P<bare>[\w\ue000-]++(?:\.[\w\ue000-]++)++)(?!@)
    """
)
_COMMON_HOST = re.compile(r"(?i)www\..+\..+|.+\.(com|org|net|io|edu|gov)")
_REMOTE = re.compile(r"[\w.\ue000-]+@([\w.\ue000-]+|\[[0-9a-fA-F:]+\])(:.*)?", re.DOTALL)
_LOGINS = {"ssh", "sftp", "mosh", "ssh-copy-id"}
_DOWNLOADERS = {"curl", "wget"}  # each word that is no option's value is a URL
_NETWORK_CLIENTS = _LOGINS | _DOWNLOADERS | {"scp", "nc", "ncat", "telnet", "ftp", "http", "https"}


def destinations(args: Any, declared: Mapping[str, Declared] | None) -> Iterator[Destination]:
    """Yield the destinations in the declared arguments.

    With nothing declared, every string that is wholly an address or a URL with a scheme is one.
    """
    if declared is None:
        for text in map(str.strip, strings_in(args)):
            if _WHOLE_URL.fullmatch(text):
                yield _url(text)
            elif "@" in text and ADDRESS.fullmatch(text) and re.search(r"\.[^\W\d]{2,}\.?$", text.partition("@")[2]):
                yield from _emails(text)
            elif text in MASKS:
                yield from (Destination("emails", None), Destination("hosts", None))
        return
    for path, kind in declared.items():
        for value in values_at(args, path, whole_lists=kind == "shell"):
            yield from _read(kind, value)


def values_at(value: Any, path: str, *, whole_lists: bool = False) -> Iterator[Any]:
    """Yield the values at a dotted path, which goes through lists."""
    if isinstance(value, list) and (path or not whole_lists or not _is_argv(value)):
        for item in value:
            yield from values_at(item, path, whole_lists=whole_lists)
    elif not path or value in MASKS:
        if value not in (None, "", {}):
            yield value
    elif isinstance(value, dict):
        key, _, rest = (path, "", "") if path in value else path.partition(".")
        yield from values_at(value.get(key), rest, whole_lists=whole_lists)


def _is_argv(value: list[Any]) -> bool:
    """Return whether a list is one command, as `["bash", "-c", "..."]` is. `["cd x", "make"]` is two lines."""
    return len(value) > 1 and all(isinstance(item, str) for item in value) and " " not in value[0]


def _read(kind: Declared, value: Any) -> Iterator[Destination]:
    if value in MASKS:
        yield from (Destination(each, None) for each in KINDS_OF[kind])
        return
    text = value if isinstance(value, str) else canonical(value)
    if not text.strip():
        return
    if kind == "text":
        yield from in_text("\n".join(strings_in(value)))
    elif kind == "shell":
        yield from _in_shell(text)
    elif isinstance(value, dict):
        yield Destination(KINDS_OF[kind][0], text, parsed=False)
    elif kind == "email":
        yield from _emails(text)
    elif kind == "url":
        yield _url(text)
    else:
        yield Destination(KINDS_OF[kind][0], text, parsed="\0" not in text)


def _emails(text: str) -> Iterator[Destination]:
    return (Destination("emails", address, parsed) for address, parsed in mailboxes(text))


def _url(text: str) -> Destination:
    if EXPANDED in re.split(r"(?<![:/])/|[?#]", text, maxsplit=1)[0].rpartition("@")[2]:
        return Destination("hosts", None)
    host = host_of(text)
    return Destination("hosts", host or text, parsed=host is not None)


def in_text(text: str) -> Iterator[Destination]:
    """Yield the hosts and addresses that free text mentions."""
    for found in _IN_TEXT.finditer(text):
        if found["url"]:
            url = found["url"].rstrip(".:!?_~")
            if re.search(r"://[^/]", url):
                yield _url(url)
        elif found["email"]:
            yield from _emails(found["email"].lstrip("'."))
        elif _COMMON_HOST.fullmatch(bare := found["bare"].strip("_-")):
            yield _url(bare)


def _in_shell(line: str) -> Iterator[Destination]:
    script = parse_shell(line)
    if script is None:
        yield from (Destination("hosts", None), Destination("paths", None))
        return
    for words in script.commands:
        yield from _hosts_of_command(words)
    yield from (Destination("paths", path) for path in script.writes)


def _hosts_of_command(words: list[Word]) -> list[Destination]:
    programs = {basename(word.text) for word in (words if basename(words[0].text) in WRAPPERS else words[:1])}
    hosts = []
    for word in words:
        remote = _REMOTE.fullmatch(word.literal)
        # `image@sha256:...` names a digest, not a machine.
        if remote and (remote[2] or programs & _LOGINS) and not re.fullmatch(r"sha\d+|npm", remote[1]):
            hosts.append(_url(remote[1]))
        else:
            hosts += [each for each in in_text(word.literal) if each.kind == "hosts"]
    if not hosts and programs & _NETWORK_CLIENTS and any(EXPANDED in word.literal for word in words):
        return [Destination("hosts", None)]
    if programs & _DOWNLOADERS and any(
        word.literal.startswith(EXPANDED) and not before.text.startswith("-") for before, word in pairwise(words)
    ):
        hosts.append(Destination("hosts", None))
    return hosts
