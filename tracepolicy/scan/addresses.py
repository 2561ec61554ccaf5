"""This module puts hosts, e-mail addresses and paths into the one form in which they are compared."""

import posixpath
import re
from functools import lru_cache

import ada_url

_SCHEME = re.compile(r"(?i)(?:https?|wss?|ftp):/*|[a-z][a-z0-9+.-]*://|//")
ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(?:\.[\w-]+)*\.?")
_MAILBOXES = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^,;\n])+')
_NAMED_MAILBOX = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^"@<>])*<([^<>]*)>')


def host_of(url: str) -> str | None:
    """Return the host that a client would connect to, or None if there is none or clients would disagree."""
    url = url.strip()
    scheme = _SCHEME.match(url)
    return _host_of_authority(re.split("[/?#]", url[scheme.end() if scheme else 0 :], maxsplit=1)[0])


@lru_cache(maxsize=4096)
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
    found = []
    for part in filter(None, map(str.strip, _MAILBOXES.findall(text))):
        named = _NAMED_MAILBOX.fullmatch(part)
        address = (named[1] if named else part).strip().lower().removeprefix("mailto:")
        found.append((address.removesuffix("."), True) if ADDRESS.fullmatch(address) else (part, False))
    return found


def resolve_path(path: str, base: str | None) -> str:
    """Return the path with `.` and `..` resolved, and forward slashes. One that starts at `~` is not under `base`."""
    path = path.removeprefix("file://").replace("\\", "/")
    if base and not re.match("[/~]|[A-Za-z]:/", path):
        path = f"{resolve_path(base, None)}/{path}"
    if path.startswith("~"):
        home, _, rest = path.partition("/")
        return f"{home}/{posixpath.normpath(rest.lstrip('/'))}" if rest else home
    return posixpath.normpath(re.sub("^/+", "/", path))
