"""This is the reference for `allow_destinations`, for every kind of destination but `shell`."""

import ipaddress
import posixpath
import re
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from tests.reference.values import MASK, as_text, leaves

ADDRESS = r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
URL = r"[a-zA-Z]+://[^\s'\"]+"
BARE_HOST = r"(?i)(?<![\w.-])(?:www\.[\w.-]*\w|[\w.-]+\.(?:com|org|net|io)(?![\w-]|\.\w))"
CHECKED_BY = {
    "email": ["emails"],
    "url": ["hosts"],
    "path": ["paths"],
    "id": ["ids"],
    "text": ["emails", "hosts"],
}


class Unparsed(str):
    """A destination as it was written. No list allows it."""


def destinations(call, lists=("emails", "hosts", "paths", "ids")):
    """Return the pairs of a list's name and a destination, and whether more may be hidden."""
    declared = call.entry.get("destinations")
    if declared is None:
        texts = [leaf for leaf in leaves(call.args.value) if isinstance(leaf, str)]
        lists_of_recipients = [read("email", text) for text in texts if "@" in text]
        whole = [pairs for pairs in lists_of_recipients if not any(isinstance(each, Unparsed) for _, each in pairs)]
        found = [pair for pairs in whole for pair in pairs]
        found += [("hosts", host_of(text)) for text in texts if re.fullmatch(URL, text)]
        hidden = not call.args.whole and bool({"emails", "hosts"} & set(lists))
    else:
        found, hidden = [], False
        for path, kind in declared.items():
            if set(CHECKED_BY[kind]) & set(lists):
                values = [as_text(value) for value in at_path(call.args.value, path.split("."))]
                hidden = hidden or call.args.state != "json" or MASK in values
                found += [pair for value in values if value.strip() not in ("", MASK) for pair in read(kind, value)]
    return [(name, destination) for name, destination in found if name in lists], hidden


def at_path(value, keys):
    if isinstance(value, list):
        return [found for item in value for found in at_path(item, keys)]
    if not keys or value == MASK:
        return list(leaves(value))
    return at_path(value.get(keys[0]), keys[1:]) if isinstance(value, dict) else []


def read(kind, value):
    match kind:
        case "url":
            return [("hosts", host_of(value))]
        case "email":
            mailboxes = [part.strip() for part in re.split("[,;]", re.sub(r'"[^"]*"', "", value)) if part.strip()]
            found = [re.fullmatch(rf"(?:[^<@]*<)?({ADDRESS})>?", mailbox) for mailbox in mailboxes]
            return [
                ("emails", hit[1].lower() if hit else Unparsed(text))
                for hit, text in zip(found, mailboxes, strict=True)
            ]
        case "text":
            hosts = re.findall(URL, value) + re.findall(BARE_HOST, re.sub(f"{URL}|{ADDRESS}", " ", value))
            addresses = re.findall(ADDRESS, re.sub(URL, " ", value))
            return [("hosts", host_of(host)) for host in hosts] + [("emails", each.lower()) for each in addresses]
    return [(f"{kind}s", value)]


def host_of(url):
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
    except ValueError:
        return Unparsed(url)
    return Unparsed(url) if re.search(r"[\\ ]", parts.netloc) or not parts.hostname else parts.hostname.rstrip(".")


def goes_astray(verb, call, spans):
    lists = [name for name in ("emails", "hosts", "paths", "ids") if name in verb]
    found, hidden = destinations(call, lists)
    if verb.get("network") and "hosts" in verb:
        requests = [span for span in spans if span.is_client and call.span in span.ancestors]
        found += [("hosts", host_of(span.attributes["url.full"])) for span in requests]
    if not all(is_allowed(verb, name, destination, call.policy) for name, destination in found):
        return True
    return None if hidden else False


def is_allowed(verb, name, destination, policy):
    entries = [
        each for entry in verb[name] for each in (policy["lists"][entry["list"]] if "list" in [*entry] else [entry])
    ]
    hits = [each for each in entries if fits(name, each.lstrip("!"), destination, verb.get("base", ""))]
    return bool(hits) and not isinstance(destination, Unparsed) and not any(hit.startswith("!") for hit in hits)


def fits(name, entry, destination, base):
    if name == "paths":
        glob, path = (posixpath.normpath(posixpath.join(base, each)) for each in (entry, destination))
        return bool(re.fullmatch(re.escape(glob).replace(r"\*\*", ".*").replace(r"\*", "[^/]*"), path))
    if name == "hosts" and "/" in entry:
        try:
            return ipaddress.ip_address(destination) in ipaddress.ip_network(entry)
        except ValueError:
            return False
    return fnmatchcase(destination, entry if name == "ids" else entry.lower())
