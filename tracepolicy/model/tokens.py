"""A token is what a stored span has in place of a redacted value: `tp1_card_number_` and 20 characters, say.

Equal values get equal tokens. A token is one word, and needs no escaping in JSON or a URL.
"""

import re

PREFIX = "tp1_"
DIGEST_LENGTH = 20
_DIGEST = f"[a-z2-7]{{{DIGEST_LENGTH}}}"
ANY_TOKEN = f"{PREFIX}[a-z_]+_{_DIGEST}"
KIND_AND_DIGEST = f"{PREFIX}[a-z_]+?_({_DIGEST})"  # its group is the digest, which depends on the value alone
NAMED_SECRET = "secret"  # the kind of a value that only its field's name gives away


def stem(kind: str) -> str:
    """Return the part that all tokens for one kind of value begin with."""
    return f"{PREFIX}{re.sub('[^a-z]+', '_', kind.lower())}_"


def token_pattern(kind: str) -> str:
    return stem(kind) + _DIGEST


def holds_token(text: str) -> bool:
    return PREFIX in text and re.search(ANY_TOKEN, text) is not None


# These values are known by what stands around them, so the same value may stand bare elsewhere, with no token.
_BY_CONTEXT = (
    NAMED_SECRET,
    "password in a URL",
    "bearer token",
    "AWS secret key",
    "Azure storage key",
    "Slack webhook",
    "chat webhook",
    "Azure access key",
    "password in a Basic header",
    "password in a connection string",
    "secret setting",
)
CONTEXT_TOKEN = "|".join(map(token_pattern, _BY_CONTEXT))
