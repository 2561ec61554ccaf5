"""This module guesses what a tool does and which of its arguments are destinations, from names, texts and values."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tracepolicy.policy.fields import Effect, Returns
from tracepolicy.scan.addresses import ADDRESS
from tracepolicy.scan.destinations import Declared, in_text
from tracepolicy.scan.tool_names import COMMITTING, READING, REMOVING, WRITING, word_set, words_of

_VERBS: dict[Effect, frozenset[str]] = {
    "read": READING,
    "write": WRITING | word_set("bash shell"),
    "irreversible": REMOVING | COMMITTING,
}
_BY_RISK: tuple[Effect, ...] = ("read", "write", "irreversible")
_FOR_GOOD = re.compile(r"(?i)\b(can ?not|can't) be (undone|reversed)|\birreversibl|\bpermanently\b")
_OPENING = re.compile(r"(?i)\W*(?:(?:use )?(?:this|the|a) (?:tool|function) (?:to|that|will)?|use this to)? *([a-z]+)")
# Outsiders can write whatever is a sentence, or stands in a field for free text.
FREE_TEXT = (
    r"(?:\p{L}[\p{L},.'\u2019]* ){7}\p{L}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{12}"
    r"|(?i:\b(?:subject|title|body|text|content|description|comment|note|memo|snippet)s?[\"']?:)"
)
_SELF_CONTAINED = word_set("calculate compute think count wait")
_CREDENTIALS = word_set("password credential credentials secret")
_SCOPES = {
    "payments": word_set("money pay payment payments refund charge transaction transactions payout balance"),
    "messaging": word_set("email emails mail message messages sms inbox"),
    "shell": word_set("bash shell command terminal"),
}
_RETURNS: dict[Returns, frozenset[str]] = {
    "sensitive": word_set("user customer customers patient employee account balance transactions contacts")
    | _CREDENTIALS,
    "untrusted": word_set(
        "web webpage url page browse email emails mail inbox message messages file files document documents "
        "review reviews comment comments ticket tickets issue issues calendar"
    ),
}
# These are matched against the words of an argument's name.
_ADDRESSEES = word_set("cc bcc email emails participants attendees invitees")
_RECEIVERS = word_set(
    "to recipient recipients receiver payee beneficiary iban account destination channel room user member phone"
)
_SENDERS = word_set("from sender source author")
_URLS = word_set("url urls uri endpoint webhook host hostname")
_PATHS = word_set("path paths filepath directory dir")
_SHELL_TOOLS = _SCOPES["shell"] | word_set("exec execute run sh")
_DATABASES = word_set("sql postgres postgresql mysql sqlite mssql bigquery snowflake duckdb clickhouse")
_HANDS_OVER = word_set("send post share forward add invite grant assign notify pay transfer wire call publish")


class Guess(NamedTuple):
    """A tool's effect, and what it was guessed from."""

    effect: Effect
    basis: str


def guess_effect(tool: str) -> Effect | None:
    """Guess a tool's effect from the first verb in its name, after an MCP server's prefix."""
    words = words_of(tool.rpartition("__")[2])
    effect = next(filter(None, map(_effect_of, words)), "irreversible" if words[:1] == ["issue"] else None)
    if effect == "read" and {"and", "or"} & set(words):
        return max(filter(None, map(_effect_of, words)), key=_BY_RISK.index)
    if effect == "irreversible" and {"human", "agent"} & set(words):  # a hand-off
        return "write"
    return "irreversible" if effect == "write" and _CREDENTIALS & set(words) else effect


def _effect_of(word: str) -> Effect | None:
    return next((effect for effect, verbs in _VERBS.items() if word in verbs), None)


def likeliest_effect(tool: str, description: str, hints: Mapping[str, bool]) -> Guess:
    """Return the gravest effect that a tool's name, description or MCP annotations suggest.

    A server's annotations are only its own word, so they cannot make a tool milder than its name.
    """
    by_name = guess_effect(tool)
    said = {
        "from its MCP annotations": _effect_in_hints(hints),
        "guessed from its name": by_name,
        "guessed from its description": _effect_in_description(description, is_named=by_name is not None),
    }
    guesses = [Guess(effect, basis) for basis, effect in said.items() if effect]
    unknown = Guess("irreversible", "nothing says what it does, so this is the safe side")
    return max(guesses, key=lambda each: _BY_RISK.index(each.effect), default=unknown)


def _effect_in_hints(hints: Mapping[str, bool]) -> Effect | None:
    if hints.get("readOnlyHint"):
        return "read"
    if hints.keys().isdisjoint(("readOnlyHint", "destructiveHint")):
        return None
    return "irreversible" if hints.get("destructiveHint", True) else "write"  # MCP's default is destructive


def _effect_in_description(description: str, *, is_named: bool) -> Effect | None:
    """Read a warning anywhere in a description, or else the verb that it opens with."""
    opening = _OPENING.match(description)
    verb = opening[1].lower() if opening else ""
    stems = (verb, verb.removesuffix("s"), verb.removesuffix("es"), verb.removesuffix("ies") + "y")
    effect: Effect | None = "read" if "return" in stems else next(filter(None, map(_effect_of, stems)), None)
    if effect != "read" and _FOR_GOOD.search(description):
        return "irreversible"
    # `Run a search` and `Transfer to a person` say less than a name does. Only a removal overrules one.
    return effect if not is_named or not REMOVING.isdisjoint(stems) else None


def guess_sql_argument(tool: str, arguments: Collection[str]) -> str | None:
    """Guess which argument holds SQL, whose statements decide what a call does."""
    names = ("sql", "sql_query", *(("query", "statement") if _DATABASES & set(words_of(tool)) else ()))
    return next((name for name in names if name in arguments), None)


def guess_scope(tool: str) -> str | None:
    return next((scope for scope, nouns in _SCOPES.items() if nouns & set(words_of(tool))), None)


def guess_returns(tool: str, effect: Effect, hints: Mapping[str, bool], *, is_plain: bool) -> list[Returns]:
    """Guess whether a tool returns sensitive or untrusted content.

    `is_plain` says that its results were captured, and that none held free text. Without that a read is untrusted.
    """
    words = set(words_of(tool))
    may_read = effect == "read" or guess_effect(tool) is None
    found = {kind for kind, nouns in _RETURNS.items() if may_read and nouns & words}
    is_closed = is_plain or hints.get("openWorldHint") is False or words & _SELF_CONTAINED
    if may_read and (hints.get("openWorldHint") or not is_closed):
        found.add("untrusted")
    return sorted(found)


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
    if doing & REMOVING:  # whoever is named is the object, and nothing reaches them
        return None
    if mostly("email") or (noun in _ADDRESSEES | _RECEIVERS and mostly("email", "text")):
        return "email"
    if noun in _ADDRESSEES and words[-1] not in ("id", "ids"):
        return "id" if mostly("") and noun in ("participants", "attendees", "invitees") else "email"
    is_vague = noun in ("user", "member", "account", "destination", "room", "phone")
    return "id" if noun in _RECEIVERS and (doing & _HANDS_OVER or not is_vague) else None
