"""This module reads from a call's arguments where it reaches: addresses, hosts, paths and ids."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from tracepolicy.model.content import canonical, parse, strings_in
from tracepolicy.model.masks import MASKS
from tracepolicy.scan.addresses import ADDRESS, UNSPACED_SCRIPTS, host_of, is_recipient_list, mailboxes
from tracepolicy.scan.commands import effects_of_call
from tracepolicy.scan.commands.effects import Effects
from tracepolicy.scan.commands.marks import EXPANDED
from tracepolicy.scan.commands.paths import ELSEWHERE
from tracepolicy.scan.commands.table import BUILTIN, ProgramTable
from tracepolicy.scan.notebooks import shell_script
from tracepolicy.scan.patches import patched_files

Declared = Literal["email", "url", "path", "id", "text", "shell", "notebook", "patch"]
Kind = Literal["emails", "hosts", "paths", "ids"]

KINDS_OF: dict[Declared, tuple[Kind, ...]] = {
    "email": ("emails",),
    "url": ("hosts",),
    "path": ("paths",),
    "id": ("ids",),
    "text": ("emails", "hosts"),
    "shell": ("hosts", "paths"),
    "notebook": ("hosts", "paths"),
    "patch": ("paths",),
}
WITH_COMMANDS: tuple[Declared, ...] = ("shell", "notebook")
UNDECLARED_KINDS: frozenset[Kind] = frozenset({"emails", "hosts"})  # found in a tool that declares no destinations


class Destination(NamedTuple):
    """One place that a call reaches."""

    kind: Kind
    value: str | None  # None if it is unknown
    parsed: bool = True  # if not, `value` is the text as it stood, and nothing allows it


_DOTTED_HOST = r"(?:[\w-]++\.)++[^\W\d_]{2,}+(?::\d+)?"
_WHOLE_URL = re.compile(rf"(?i)(?!file:)[a-z][a-z0-9+.-]*://\S+|//{_DOTTED_HOST}[/?#]\S*")
_RECIPIENT_KEY = re.compile(
    r"(?i)(?:.*[_-])?(?:to|b?cc)(?:[_-]?(?:address(?:es)?|list))?|.*(?:recipient|attendee|invitee)s?"
)
_URL_KEY = re.compile(r"(?i).*(?:url|uri|link|href|endpoint)s?")
_PUBLIC_DOMAIN = re.compile(r"\.[^\W\d]{2,}\.?$")  # which `react@18.2.0` and `root@db` lack
_SPACED = rf"[^\W{UNSPACED_SCRIPTS}]"  # a letter, a digit or `_` of any other script
_UNSPACED = rf"(?:(?=\w)[{UNSPACED_SCRIPTS}])"
_OF_NAME = rf"(?:{_SPACED}|[\ue000-])"
_OF_MAILBOX = rf"(?:{_SPACED}|[.%+'-])"
_WIDE_PUNCTUATION = r"\u3001\u300c\u300d\uff08\uff09\uff0c\uff1b"  # East Asian commas, brackets and quotes
# These two are compiled at first use, since their wide classes of characters take longer than a small audit's rules.
_IN_TEXT = rf"""(?ix)
    (?P<url>(?: (?<![a-z0-9+])[a-z][a-z0-9+]{{0,31}}://
              # With no scheme, `//` also starts a comment. It is a link where Markdown, HTML or CSS has one,
              | (?:(?<=\]\(|\]:|.=|\(<)|(?<=\]:\s|\]\(\s|.=["'])|(?<=url\()|(?<=url\(["']))//(?=[^\s/]*?[\w\]][.:]\w|\[)
              # or before a host and a path.
              | (?<![\w:/.])//(?={_DOTTED_HOST}[/?]) )
            (?:[^\s/?\#<>"]*@)?(?:\[[0-9a-f:.]+\]|(?:(?!https?://)[^\s/?\#<>"'`()\[\]{{}}|,;*{_WIDE_PUNCTUATION}])*)
            (?:[/?\#](?:(?![,;|]\w+://)[^\s<>"`()\[\]\u3002{_WIDE_PUNCTUATION}])*)?)
    | (?P<email>(?:(?<!{_OF_MAILBOX}){_OF_MAILBOX}++|(?<!{_UNSPACED}){_UNSPACED}++)
                @[\w-]++(?:\.(?:(?:{_SPACED}|-)++|{_UNSPACED}++))+)
    | (?<!{_OF_NAME}|[@/])(?<!{_OF_NAME}\.)(?P<bare>{_OF_NAME}++(?:\.(?:{_OF_NAME}++|{_UNSPACED}++(?=\.)))++)(?!@)
    | (?<!{_UNSPACED})(?P<unspaced>{_UNSPACED}++(?:\.{_OF_NAME}++)++)(?!@)
    """
# Words that follow a host with no space. If a further label follows them, a client may take it all for the host.
_WORDS_AFTER_HOST = (
    rf"(?i)[^/]*//[^/?#@]*?\.[a-z]{{2,}}+(?::\d+)?(?=[{UNSPACED_SCRIPTS}\u2019\u201d\u00bb\u2026\u2014])"
)
_FURTHER_LABEL = re.compile(r"(?i)@|[.\uff0e\uff61]\w|\u3002[a-z]")  # clients read each of these full stops as a dot
_MARKDOWN_ESCAPE = re.compile(r"\\(?=_[\w.\\+-]{0,64}@)")  # as in `pat\_lee@example.com`
_ESCAPED_URL = re.compile(r':\\/\\/[^\s"]*')  # as some encoders of JSON write one
_HTML_ENTITY = re.compile(r"&(?:nbsp|quot|[gl]t)$")
# `react@18.2.0` is a package's version and `logo@2x.png` an image's scale. `root@10.0.0.1` is an address.
_NO_DOMAIN = re.compile(r"(?i)@(?:v?\d+(?:\.(?:\d+|x)){1,2}(?:-\w+(?:\.\d+)*)?|[\d.]+x\.(?:png|jpe?g|gif|webp|svg))$")
_COMMON_HOST = re.compile(r"(?i)www\.(?>.+?\.).+|.+\.(com|org|net|io|edu|gov)")
_REMOTE = re.compile(r"[\w.\ue000-]+@([\w.\ue000-]+|\[[0-9a-fA-F:]+\])(:.*)?", re.DOTALL)


def destinations(
    args: Any, declared: Mapping[str, Declared] | None, programs: ProgramTable = BUILTIN
) -> Iterator[Destination]:
    """Yield the destinations in the declared arguments.

    With nothing declared, they are the strings that are wholly a URL or a list of recipients.
    """
    if declared is None:
        yield from _undeclared(args)
        return
    for path, kind in declared.items():
        if kind in WITH_COMMANDS:
            yield from _of_effects(effects_of_call(shell_lines(args, path, kind), args, programs))
        else:
            yield from (each for value in values_at(args, path) for each in _read(kind, value))


def _undeclared(args: Any) -> Iterator[Destination]:
    pending = [(args, "", False)]
    while pending:
        value, name, names_recipients = pending.pop()
        if isinstance(value, dict):
            for key, each in reversed(value.items()):
                pending.append((each, key, names_recipients or bool(_RECIPIENT_KEY.fullmatch(key))))
                if names_recipients:  # some services map each address to a display name
                    pending.append((key, "", True))
        elif isinstance(value, list):
            pending += [(each, name, names_recipients) for each in reversed(value)]
        elif not isinstance(value, str):
            continue
        elif (url := _WHOLE_URL.match(text := value.strip())) and (url[0] == text or _URL_KEY.fullmatch(name)):
            yield _url(text)  # a client encodes the spaces in a query, and goes there all the same
        elif text in MASKS:
            yield from (Destination("emails", None), Destination("hosts", None))
        elif "@" in text:
            for each in strings_in(_decoded(text)) if names_recipients or text[0] == "[" else [text]:
                yield from _undeclared_emails(each, names_recipients=names_recipients)


def _undeclared_emails(text: str, *, names_recipients: bool) -> Iterator[Destination]:
    """Yield the addresses of a list of recipients. Under a key such as `to`, other words may stand among them."""
    if not names_recipients and not is_recipient_list(text):
        return
    for found in _emails(text):
        for each in [found] if found.parsed else in_text(found.value or ""):
            if each.kind == "emails" and _PUBLIC_DOMAIN.search((each.value or "").rpartition("@")[2]):
                yield each


def _decoded(text: str) -> Any:
    """Return the list or the object that a model wrote as JSON or Python text, or else the text."""
    if text.lstrip().startswith(("[", "{")) and (content := parse(text)).state == "known":
        return content.value
    return text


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
    elif kind == "patch":
        yield from [Destination("paths", path) for path in patched_files(text)] or [Destination("paths", None)]
    elif kind == "email":
        yield from _recipients(_decoded(text) if isinstance(value, str) else value)
    elif isinstance(value, dict):
        yield Destination(KINDS_OF[kind][0], text, parsed=False)
    elif kind == "url":
        yield _url(text)
    else:
        yield Destination(KINDS_OF[kind][0], text, parsed="\0" not in text)


def _recipients(value: Any) -> Iterator[Destination]:
    """Yield the addresses in a declared value. In an object, the strings with no `@` are names and the like."""
    for item in values_at(value, ""):
        strings = [*filter(ADDRESS.fullmatch, item), *strings_in(item)] if isinstance(item, dict) else []
        held = [each for each in dict.fromkeys(strings) if "@" in each or each in MASKS]
        for text in held or [item if isinstance(item, str) else canonical(item)]:
            yield from [Destination("emails", None)] if text in MASKS else _emails(text)


def _emails(text: str) -> Iterator[Destination]:
    return (Destination("emails", address, parsed) for address, parsed in mailboxes(text))


def _url(text: str) -> Destination:
    if EXPANDED in re.split(r"(?<![:/])/|[?#]", text, maxsplit=1)[0].rpartition("@")[2]:
        return Destination("hosts", None)
    host = host_of(text)
    return Destination("hosts", host or text, parsed=host is not None)


def in_text(text: str) -> Iterator[Destination]:
    """Yield the hosts and addresses that free text mentions."""
    text = _ESCAPED_URL.sub(lambda url: url[0].replace("\\/", "/"), text)
    for found in re.finditer(_IN_TEXT, _MARKDOWN_ESCAPE.sub("", text)):
        if url := found["url"]:
            if (host := re.match(_WORDS_AFTER_HOST, url)) and not _FURTHER_LABEL.search(url, host.end()):
                url = host[0]
            url = _HTML_ENTITY.sub("", url).rstrip(".:!?_~")
            if re.search(r"//[^/]", url):
                yield _url(url)
        elif found["email"]:
            if _NO_DOMAIN.search(found["email"]):
                continue
            address = found["email"].lstrip("'.-")
            # Underscores that close emphasis are no part of a domain, and as many opened it.
            closing = len(address) - len(address.rstrip("_"))
            yield from _emails(address.removeprefix("_" * closing).rstrip("_-"))
        elif _COMMON_HOST.fullmatch(bare := (found["bare"] or found["unspaced"]).strip("_-")):
            yield _url(bare)


def shell_lines(args: Any, path: str, kind: Declared) -> Iterator[str]:
    """Yield the shell lines at a dotted path of a call's arguments."""
    # OpenAI's shell tool has a line in each item of `commands`, however short the first is.
    for value in values_at(args, path, whole_lists=path.rpartition(".")[2] != "commands"):
        text = value if isinstance(value, str) else canonical(value)
        yield shell_script(text) if kind == "notebook" else text


def _of_effects(effects: Effects) -> Iterator[Destination]:
    yield from hosts_of_commands(effects)
    for path in dict.fromkeys(effects.writes):
        if path is None or path.startswith(EXPANDED):
            yield Destination("paths", None)
        elif not ELSEWHERE.fullmatch(path):  # a list of paths is about this machine
            yield Destination("paths", path)


def hosts_of_commands(effects: Effects) -> list[Destination]:
    """Return the hosts that the table of programs says are reached, and those that any command's words name."""
    words = (word for command in effects.commands if command for word in command.words[1:])
    named = [host for word in words for host in _hosts_in_word(word)]
    return list(dict.fromkeys([*named, *(host for word in effects.hosts for host in _reached(word))]))


def _hosts_in_word(word: str) -> list[Destination]:
    remote = _REMOTE.fullmatch(word)
    # `image@sha256:...` names a digest, not a machine.
    if remote and remote[2] and not re.fullmatch(r"sha\d+|npm", remote[1]):
        return [_url(remote[1])]
    return [each for each in in_text(word) if each.kind == "hosts"]


def _reached(word: str | None) -> list[Destination]:
    if word is None or word.startswith(EXPANDED):
        return [Destination("hosts", None)]
    if "://" in word:
        return _hosts_in_word(word)
    remote = _REMOTE.fullmatch(word)
    found = _url(remote[1] if remote else word)
    return [found] if found.parsed and not word.startswith(("/", ".")) else []  # a client may also take a socket
