"""This module guesses, from names and values, what a tool does and which of its arguments are destinations."""

import re
from collections.abc import Mapping, Sequence

from tracepolicy.policy.fields import Effect, Returns
from tracepolicy.scan.addresses import ADDRESS
from tracepolicy.scan.destinations import Declared, in_text


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_REMOVING = _set("delete remove drop destroy purge erase wipe cancel revoke terminate kill ban rm")
_VERBS: dict[Effect, frozenset[str]] = {
    "read": _set(
        "get list read search find lookup look fetch query check view show describe count calculate compute think "
        "browse inspect retrieve grep glob ls ask verify validate download wait"
    ),
    "write": _set(
        "create add update set edit write append modify change schedule reschedule save insert put move rename "
        "archive close resolve assign invite apply patch replace upload run exec execute bash shell escalate"
    ),
    "irreversible": _REMOVING
    | _set("send post publish share forward reply pay charge refund transfer purchase buy book reserve deploy issue"),
}
_CREDENTIALS = _set("password credential credentials secret")
_SCOPES = {
    "payments": _set("money pay payment payments refund charge transaction transactions payout balance"),
    "messaging": _set("email emails mail message messages sms inbox"),
    "shell": _set("bash shell command terminal"),
}
_RETURNS: dict[Returns, frozenset[str]] = {
    "sensitive": _set("user customer customers patient employee account balance transactions contacts") | _CREDENTIALS,
    "untrusted": _set(
        "web webpage url page browse email emails mail inbox message messages file files document documents "
        "review reviews comment comments ticket tickets issue issues calendar"
    ),
}
# These are matched against the words of an argument's name.
_ADDRESSEES = _set("cc bcc email emails participants attendees invitees")
_RECEIVERS = _set(
    "to recipient recipients receiver payee beneficiary iban account destination channel room user member phone"
)
_SENDERS = _set("from sender source author")
_URLS = _set("url urls uri endpoint webhook host hostname")
_PATHS = _set("path paths filepath directory dir")
_SHELL_TOOLS = _SCOPES["shell"] | _set("exec execute run sh")
_HANDS_OVER = _set("send post share forward add invite grant assign notify pay transfer wire call publish")


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words, so that `sendEmail`, `send_email` and `send-email` give the same."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def guess_effect(tool: str) -> Effect | None:
    """Guess a tool's effect from the first verb in its name, after an MCP server's prefix."""
    words = words_of(tool.rpartition("__")[2])
    effect = next((effect for word in words for effect, verbs in _VERBS.items() if word in verbs), None)
    if effect == "read" and {"and", "or"} & set(words) and (_VERBS["write"] | _REMOVING) & set(words):
        return "irreversible" if _REMOVING & set(words) else "write"
    if effect == "irreversible" and {"human", "agent"} & set(words):  # a hand-off
        return "write"
    return "irreversible" if effect == "write" and _CREDENTIALS & set(words) else effect


def guess_scope(tool: str) -> str | None:
    return next((scope for scope, nouns in _SCOPES.items() if nouns & set(words_of(tool))), None)


def guess_returns(tool: str) -> list[Returns]:
    """Guess whether a tool that reads returns sensitive or untrusted content."""
    if guess_effect(tool) != "read":
        return []
    return [kind for kind, nouns in _RETURNS.items() if nouns & set(words_of(tool))]


def looks_like(value: str) -> str:
    """Classify a value as `email`, `url`, `text` (prose that holds one of those), or the empty string."""
    value = value.strip()
    if "@" in value and ADDRESS.fullmatch(value):
        return "email"
    if re.fullmatch(r"(?i)(https?://|www\.)\S+", value):
        return "url"
    return "text" if "." in value and next(in_text(value), None) else ""


def guess_destination(tool: str, path: Sequence[str], looks: Mapping[str, int]) -> Declared | None:
    """Guess which kind of destination an argument is, if any. `looks` counts its values by `looks_like`."""
    words, doing = words_of(path[-1]), set(words_of(tool))
    noun = next((word for word in reversed(words) if word not in ("id", "ids", "name", "address", "number")), "")

    def mostly(*kinds: str) -> bool:
        return 2 * sum(looks.get(kind, 0) for kind in kinds) > sum(looks.values())

    if noun in ("command", "cmd") and doing & _SHELL_TOOLS:
        return "shell"
    if noun in _URLS or mostly("url"):
        return "url"
    if guess_effect(tool) == "read" or _SENDERS & set(words):
        return None
    if noun in _PATHS:
        return "path"
    if doing & _REMOVING:  # whoever is named is the object, and nothing reaches them
        return None
    if mostly("email") or (noun in _ADDRESSEES | _RECEIVERS and mostly("email", "text")):
        return "email"
    if noun in _ADDRESSEES and words[-1] not in ("id", "ids"):
        return "id" if mostly("") and noun in ("participants", "attendees", "invitees") else "email"
    is_vague = noun in ("user", "member", "account", "destination", "room", "phone")
    return "id" if noun in _RECEIVERS and (doing & _HANDS_OVER or not is_vague) else None
