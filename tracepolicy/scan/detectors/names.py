"""This module reads from the name of a field, a variable, an option or a header whether its value is a secret."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from tracepolicy.support.patterns import lazy_pattern


class Secrecy(IntEnum):
    """What a name says of its value."""

    NONE = 0
    IF_RANDOM = 1  # `routing_key` may be a pager's key or a queue's topic, so only a long random value is a secret
    POSSIBLE = 2  # `token` may be a credential, a currency or a part of a word, so the value's look decides
    CERTAIN = 3


LONGEST_NAME = 80  # characters; of a longer name, only the end is read

# The string under such a name is replaced whole, before detectors see it. Stored approvals hold those tokens, so a name
# that joined or left this pattern would part calls from their approvals.
PASSWORD_WORD = r"(?i:password|passwd|passphrase|secret|secret_?access_?key|api_?key|access_?token)"
_PASSWORD_NAME = lazy_pattern(rf"[A-Za-z_-]*{PASSWORD_WORD}")


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_KEYS = _any("api secret secret.?access private priv signing encryption master account auth license subscription")
_POSSIBLE_KEYS = _any("access app application client consumer admin service session shared ssh role")
# A key that is named for its cipher, its use or its service.
_RANDOM_KEYS = _any(
    "aes cipher crypto decryption fernet hmac jwt deploy functions ingest integration routing webhook write"
    " anthropic azure datadog gemini google mailgun openai pagerduty sendgrid stripe twilio"
)
# In capitals, any other key is a service's too, as in `ACME_KEY`. These only find, order or verify something.
_PLAIN_KEYS = _any(
    "cache sort partition primary foreign unique hash range row shard index group lock dedup dedupe idempotency object"
    " s_3 file blob bucket item record message project issue order customer public pub publishable site host gpg"
)
_TOKENS = _any(
    "access api auth bearer bot github gitlab id jwt npm oauth private refresh secret security session slack"
)
_LOGINS = _any(
    "admin bind db database ftp key keystore ldap mail mongo mysql pg postgres proxy redis require root smtp ssh store"
    " sudo truststore user"
)
_SUFFIXES = _any(
    "b64 base base64 confirm confirmation current data dev hash header hex new old pem plain prod production staging"
    " string test value"
)
# Tokens that only mark a place in a list, a request or a model's vocabulary.
_CURSORS = _any(
    "page paging pagination next prev previous continuation continue cursor sync delta resume start starting end change"
    " idempotency request cancel cancellation progress lock first last per max min stop eos bos pad unk sep cls mask"
    " input output from to base quote"
)
_END = rf"(?:_(?:[0-9]+|{_SUFFIXES}))*$"
_CERTAIN = lazy_pattern(
    rf"(?:pass_?(?:word|wd|phrase|code)s?|secret|{_KEYS}_?keys?|(?:^|_){_TOKENS}_?tokens?|access_?token"
    rf"|(?:^|_){_LOGINS}_?(?:[0-9]+_)?(?:pass|pwd|pw)){_END}"
)
_POSSIBLE = lazy_pattern(
    rf"(?:token|{_POSSIBLE_KEYS}_?keys?|(?:^|_)(?:pass|pwd|secrets|auth|authorization|cookies?|credentials?|jwt|psk)){_END}"
)
_IF_RANDOM = lazy_pattern(rf"(?:(?:^|_)(?:{_RANDOM_KEYS}_?keys?|bearer|(?:amz|goog|oauth)_signature)|_pat){_END}")
_KEY_VARIABLE = lazy_pattern(rf"[A-Z0-9]_KEYS?(?i:{_END})")
_PLAIN_KEY = lazy_pattern(rf"(?:^|_){_PLAIN_KEYS}_keys?{_END}")
_NO_SECRET = lazy_pattern(rf"(?:^|_)(?:{_CURSORS}_?token|no_?pass(?:word|wd)|old_?pwd){_END}")
_TOKEN_KEY = lazy_pattern(r"""oken(?<=[A-Za-z_][Tt]oken)s?(?=\\*+["'])""")
_LONGEST_CURSOR = 16
_WORD = lazy_pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")

# Every name with any secrecy ends in this, but for punctuation. Polars and Python read it alike.
NAME_END = (
    rf"(?:_KEY|(?i:(?:{_KEYS}|{_POSSIBLE_KEYS}|{_RANDOM_KEYS}).?key|pass(?:.?(?:word|wd|phrase|code))?|pwd?|secret"
    r"|token|auth(?:orization)?|cookie|credential|jwt|psk|bearer|(?:amz|goog|oauth).?signature|[_.-]pat)|Pat|PAT)"
    rf"(?i:s?(?:[ _.-]?(?:[0-9]|{_SUFFIXES}))*)"
)
# An object such as {"name": "DB_PASSWORD", "value": "…"} names its own value.
NAME_KEY = _any("name key header field variable parameter_?key parameter_?name option_?name")
VALUE_KEY = _any("values? val parameter_?value")
DATA_KEY = _any("data stringData")  # what holds the values of a Kubernetes Secret
_VALUE_KEY = lazy_pattern(f"{VALUE_KEY}|{DATA_KEY}", re.IGNORECASE)
# Within a secret's object these only describe it. Most are JSON Schema's, which a tool's definition needs to keep.
_DESCRIBING = lazy_pattern(
    r"(?i)type|format|title|description|pattern|enum|required|\$.*|(?:min|max|exclusive).*|.*(?:name|arn|_at)"
    r"|version|in|scheme"
)
_IDENTIFYING = lazy_pattern(r"(?i).*(?:id|user|login|email|domain|host|scope|method|provider)s?")


def secrecy(name: str) -> Secrecy:
    """Return what a name says of its value, however its words are joined: `db2_password`, `x-api-key`, `apiKey`."""
    return _secrecy(name[-LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _secrecy(name: str) -> Secrecy:
    words = "_".join(_WORD.findall(name)).lower()
    if _NO_SECRET.search(words):
        return Secrecy.NONE
    if _CERTAIN.search(words) or is_password_name(name):
        return Secrecy.CERTAIN
    if _POSSIBLE.search(words):
        return Secrecy.POSSIBLE
    is_key = _IF_RANDOM.search(words) or (_KEY_VARIABLE.search(name) and not _PLAIN_KEY.search(words))
    return Secrecy.IF_RANDOM if is_key else Secrecy.NONE


def secrecy_within(outer: Secrecy, key: str) -> Secrecy:
    """Return the secrecy of a field of an object whose own name has the secrecy `outer`."""
    key = key[-LONGEST_NAME:]
    if not outer:
        return _secrecy(key)
    if _DESCRIBING.fullmatch(key) or (outer < Secrecy.CERTAIN and _IDENTIFYING.fullmatch(key)):
        outer = Secrecy.NONE
    return max(outer, _secrecy(key))


def without_cursors(text: str) -> str:
    """Return the text less the end of each name such as `nextPageToken` or `input_tokens`, which holds no secret."""

    def kept(found: re.Match[str]) -> str:
        return found[0] if _secrecy(text[max(0, found.start() - _LONGEST_CURSOR) : found.end()]) else ""

    return _TOKEN_KEY.sub(kept, text)


def is_password_name(name: str) -> bool:
    """Return whether the string under this name is replaced whole, before detectors see it."""
    return len(name) < LONGEST_NAME and _PASSWORD_NAME.fullmatch(name) is not None


def hides_at(path: Sequence[object]) -> bool:
    """Return whether a store may hold a token at this path of keys and positions, because of its names alone."""
    return any(isinstance(step, str) and (secrecy(step) or _VALUE_KEY.fullmatch(step)) for step in path)
