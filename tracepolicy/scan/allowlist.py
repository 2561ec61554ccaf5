"""An `Allowlist` says whether a destination is listed."""

import ipaddress
import re
from collections.abc import Callable, Sequence

from tracepolicy.model.tokens import holds_token
from tracepolicy.scan.addresses import HOME, host_of, resolve_path
from tracepolicy.scan.commands.marks import EXPANDED
from tracepolicy.scan.destinations import Kind
from tracepolicy.support.globs import matcher, matches

Test = Callable[[str], object]

_LABEL = "[a-z0-9]+(?:-[a-z0-9]+)*"  # never punycode, which has two hyphens in a row
_NAME = rf"(?:{_LABEL}\.)*[a-z]+"
_MOST_SHORTCUTS = 200  # more make a pattern that costs more than it saves
_MAILBOX = "[A-Za-z0-9._+-]+"
_OUTSIDE = {"./": re.compile(r"[/~]|[A-Za-z]:/|\.\.(/|$)"), "~/": re.compile(r"~/\.\.(/|$)")}


class Allowlist:
    """The entries for one kind of destination. Raises `ValueError` for one that could match nothing."""

    def __init__(self, kind: Kind, entries: Sequence[str], base: str | None = None) -> None:
        self._kind, self._base, self._entries = kind, base, entries
        self._allowed = self._test([entry for entry in entries if not entry.startswith("!")], is_allowing=True)
        self._refused = self._test([entry[1:] for entry in entries if entry.startswith("!")])

    def allows(self, value: str) -> bool:
        if self._kind == "paths":
            value = resolve_path(value, self._base)
        return bool(self._allowed(value)) and not self._refused(value)

    def plainly_allowed(self) -> str | None:
        """Return a regular expression for the commonest spellings of allowed addresses or URLs, which need no parser.

        It matches no quote and no backslash. None if there is no such shortcut.
        """
        if any(entry.startswith("!") for entry in self._entries):
            return None
        patterns = []
        for entry in self._entries:
            if self._kind == "emails" and (found := re.fullmatch(rf"(\*|{_MAILBOX})(@{_NAME})", entry)):
                patterns.append((_MAILBOX if found[1] == "*" else re.escape(found[1])) + re.escape(found[2]))
            elif self._kind == "hosts" and (found := re.fullmatch(rf"(\*\.)?({_NAME})", entry)):
                host = (rf"(?:{_LABEL}\.)+" if found[1] else "") + re.escape(found[2])
                patterns.append(rf'https?://{host}(?:/[^"\\]*)?')
        return "|".join(patterns) if 0 < len(patterns) <= _MOST_SHORTCUTS else None

    def cannot_tell(self, value: str) -> bool:
        """Return whether the answer may depend on what a token in the value hides, or on what only the shell knew."""
        if self._kind == "paths" and not holds_token(value):
            return self._turns_on_the_shell(resolve_path(value, self._base))
        if not holds_token(value):
            return False
        if self._kind == "emails":  # the domain is still there
            named = (each.removeprefix("!").lower().partition("@") for each in self._entries)
            return any(name != "*" and matches(domain, value.rpartition("@")[2]) for name, _, domain in named)
        return not self.allows(value) or any(entry.startswith("!") for entry in self._entries)

    def _turns_on_the_shell(self, path: str) -> bool:
        """Return whether a refused path may be allowed, were its unknown part or its home folder known."""
        known, is_partial, _ = path.partition(EXPANDED)
        if not is_partial and not re.match("~(/|$)", path):
            return False
        if self.allows(path):
            return bool(is_partial) and any(entry.startswith("!") for entry in self._entries)
        globs = [resolve_path(entry, self._base) for entry in self._entries if not entry.startswith("!")]
        if is_partial:
            fixed = (re.split(r"[*?\[]", glob)[0] for glob in globs)
            return any(each.startswith(known) or (len(each) > 1 and known.startswith(each)) for each in fixed)
        return any(self.allows(home[0] + path[1:]) for glob in globs if (home := HOME.match(glob)))

    def _test(self, entries: list[str], *, is_allowing: bool = False) -> Test:
        if "" in entries:
            raise ValueError("an entry is empty")
        if self._kind == "hosts":
            return _host_test(entries)
        if self._kind == "paths":
            return _path_test(entries, self._base, is_allowing=is_allowing)
        return matcher(map(_email_entry, entries) if self._kind == "emails" else entries)


def _path_test(entries: list[str], base: str | None, *, is_allowing: bool) -> Test:
    """Return a test of a resolved path.

    `./**` and `~/**` allow only what is in their folder, though once resolved they would match more.
    """
    globs: dict[re.Pattern[str] | None, list[str]] = {None: []}
    base = base and base.replace("[", "[[]")  # a bracket in a folder's name opens no set of characters
    for entry in entries:
        glob = resolve_path(entry, base)
        outside = (_OUTSIDE.get(glob[:2]) or _OUTSIDE.get(entry[:2])) if is_allowing else None
        globs.setdefault(None if outside is None or outside.match(glob) else outside, []).append(glob)
    tests = [(outside, matcher(each, path=True)) for outside, each in globs.items()]
    return lambda path: any(test(path) and not (outside and outside.match(path)) for outside, test in tests)


def _email_entry(entry: str) -> str:
    if entry != "*" and not re.fullmatch(r"[^@\s]+@[^@\s]+", entry.strip()):
        raise ValueError(f"`{entry}` is neither an address nor `*@domain`")
    return entry.strip().lower()


def _host_test(entries: list[str]) -> Test:
    names, suffixes, networks = set(), [], []
    for entry in entries:
        try:
            networks.append(ipaddress.ip_network(entry, strict=False))
            continue
        except ValueError:
            name = entry.removeprefix("*.")
        if entry == "*":
            suffixes.append("")
            continue
        host = host_of(name)
        if host is None or "*" in host or host.startswith(".") or re.search(r"(?<![:/])/.|[?#@]", name):
            raise ValueError(f"`{entry}` is not a host name, `*.name` or a CIDR range")
        if name == entry:
            names.add(host)
        else:
            suffixes.append("." + host)
    endings = tuple(suffixes)

    def test(host: str) -> bool:
        if host in names or host.endswith(endings):
            return True
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return False
        mapped = getattr(address, "ipv4_mapped", None) or address
        return any(mapped in network for network in networks)

    return test
