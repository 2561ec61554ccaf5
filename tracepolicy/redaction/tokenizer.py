"""This module makes the tokenizer for the categories that `--redact` names."""

from collections.abc import Collection
from typing import Literal

from tracepolicy.scan.detectors import DETECTORS, EMAIL
from tracepolicy.scan.detectors.tokenizer import Tokenizer

Category = Literal["secrets", "pii", "accounts", "emails"]


def tokenizer_of(key: bytes, categories: Collection[Category]) -> Tokenizer:
    chosen = [each for each in DETECTORS if ("accounts" if each.is_destination else each.group) in categories]
    return Tokenizer(key, [*chosen, EMAIL] if "emails" in categories else chosen, by_name="secrets" in categories)
