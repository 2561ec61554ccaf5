"""This module replaces private values in the steps of a test case, so that rules still judge it the same way."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

import polars as pl

from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.tokens import ANY_TOKEN
from tracepolicy.policy import Policy
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.verbs import Listed
from tracepolicy.policy.walk import parts
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.redaction.tokenizer import tokenizer_of


class Pseudonymizer:
    """A redactor that gives people numbered ids, and replaces secrets and personal data with tokens.

    Equal values get equal replacements, so comparisons still hold. A value that the policy spells out is no secret, and
    stays.
    """

    def __init__(self, policy: Policy, events: pl.DataFrame) -> None:
        self._tokenizer = tokenizer_of(secrets.token_bytes(32), ("secrets", "pii", "accounts", "emails"))
        self._secrets = tokenizer_of(secrets.token_bytes(32), ["secrets"])
        public = _spelled_out(policy)
        people = (name for column in ("user", "approver", "tenant") for name in events[column].drop_nulls())
        hidden = [name for name in dict.fromkeys(people) if name not in public]
        kept = {value: value for value in public if self._tokenizer.text(value) != value}
        self._pseudonyms = kept | {name: f"id-{n}" for n, name in enumerate(hidden, 1)}
        known = "|".join(map(re.escape, sorted(filter(None, self._pseudonyms), key=len, reverse=True)))
        self._known = re.compile(rf"(?<![\w@./:-])({known or '(?!)'})(?![\w@/:-]|\.\w)")
        self._redactor = DisplayRedactor(policy)

    def step(self, step: dict[str, Any]) -> dict[str, Any]:
        """Return a step of a case with its content replaced."""
        content = ("user", "args", "result", "error", "by", "input", "output", "proposes", "context")
        return {
            key: self._value(self._without_secrets(value)) if key in content else value for key, value in step.items()
        }

    def _without_secrets(self, value: Any) -> Any:
        """Replace the secrets in a whole value, since it takes the names around a secret to give it away."""
        text = canonical([value])
        return value if (redacted := self._secrets.text(text)) == text else decode_json(redacted)[0]

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(key): self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        text = value if isinstance(value, str) else canonical(value)
        redacted = self._text(text)
        return value if redacted == text else redacted

    def _text(self, text: str) -> str:
        pieces = self._known.split(text)
        redacted = "".join(
            self._pseudonyms[each] if at % 2 else self._tokenizer.text(each) for at, each in enumerate(pieces)
        )
        # This hides matches of the policy's patterns. Tokens are kept from it, since detectors must still find them.
        pieces = re.split(f"({ANY_TOKEN})", redacted)
        pieces[::2] = self._redactor.texts(pl.Series(pieces[::2])).to_list()
        return "".join(pieces)


def _spelled_out(policy: Policy) -> set[str]:
    """Return the values that the policy lists or compares with."""
    listed: list[Sequence[Any]] = [*policy.lists.values()]
    listed += [entries or () for each in parts(policy, Listed) for entries in (each.emails, each.ids)]
    listed += [re.findall(r"'([^']*)'", each.text) for each in parts(policy, Expression)]
    return {str(entry).removeprefix("!") for entries in listed for entry in entries if len(str(entry)) > 1}
