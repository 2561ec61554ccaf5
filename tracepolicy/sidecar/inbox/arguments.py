"""This module shows a request's arguments with secrets hidden, and takes in the changes that an approver makes.

The inbox never holds a secret. A hidden value can be kept where it is, or taken out. It cannot be moved, edited or
newly written, and the only real values that a client is given are those that it has just sent.
"""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.masks import MASKS
from tracepolicy.model.text import printable
from tracepolicy.model.tokens import holds_token
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.redaction.storage import StorageRedactor

LONGEST = 128 << 10  # bytes of JSON
_DEEPEST = 100
_ABSENT = object()


def shown(arguments: str, policy: Policy) -> str:
    """Return stored arguments as people may see them."""
    return str(DisplayRedactor(policy).json(pl.Series([arguments]))[0])


def quoted(arguments: str | None, policy: Policy, most: int = 300) -> str:
    """Return the start of stored arguments as one line, for a list or a notification."""
    text = shown(arguments, policy) if arguments else "(arguments unknown)"
    return printable(text[:most]) + "…" * (len(text) > most)


def stand_ins(visible: str, stored: str) -> set[str]:
    """Return the texts that people are shown in place of the hidden values."""
    return {each for each in set(re.findall(r"<[\w ]+>", visible)) if visible.count(each) > stored.count(each)}


def is_too_deep(value: Any, left: int = _DEEPEST) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return left < 0 or any(is_too_deep(each, left - 1) for each in items)


def changed(given: dict[str, Any], stored: str, policy: Policy, redactor: StorageRedactor) -> str:
    """Return an approver's arguments as the store would have them. Raises `ValueError` with what to do instead."""
    if is_too_deep(given) or len(canonical(given).encode()) > LONGEST:
        raise ValueError(f"`arguments` may have {LONGEST:,} bytes and {_DEEPEST} levels")
    visible = shown(stored, policy)
    if canonical(given) == visible:
        return stored
    hidden = [*stand_ins(visible, stored), *MASKS]
    text = canonical(_merged(given, decode_json(visible), decode_json(stored), hidden, "arguments"))
    if redactor.texts(pl.Series([text]))[0] != text:
        raise ValueError(
            "the new `arguments` hold a secret or personal data, which this sidecar does not keep and so cannot pass "
            "on; deny the call, and give the agent that value in another way"
        )
    return text


def _merged(given: Any, visible: Any, stored: Any, hidden: Sequence[str], place: str) -> Any:
    if visible is not _ABSENT and stored is not _ABSENT and canonical(given) == canonical(visible):
        return stored
    if isinstance(given, dict):
        for key in given:
            _require_plain(key, hidden, place)
        return {
            key: _merged(each, _at(visible, key), _at(stored, key), hidden, f"{place}.{key[:50]}")
            for key, each in given.items()
        }
    if isinstance(given, list):
        # Hidden values of one kind look alike, so in a list of another length nobody can tell which were kept.
        if not isinstance(visible, list) or len(visible) != len(given):
            visible = stored = _ABSENT
        return [
            _merged(each, _at(visible, at), _at(stored, at), hidden, f"{place}[{at}]") for at, each in enumerate(given)
        ]
    if isinstance(given, str):
        _require_plain(given, hidden, place)
    return given


def _require_plain(text: str, hidden: Sequence[str], place: str) -> None:
    if holds_token(text) or any(each in text for each in hidden):
        raise ValueError(
            f"`{place}` holds a hidden value, which can be kept as it is or taken out, but not moved or edited"
        )


def _at(holder: Any, key: str | int) -> Any:
    if isinstance(holder, list) and isinstance(key, int) and key < len(holder):
        return holder[key]
    return holder.get(key, _ABSENT) if isinstance(holder, dict) else _ABSENT


def for_client(approved: str, stored: str, own: Any) -> dict[str, Any]:
    """Return the approved arguments, with the client's own values wherever the approver kept them."""
    return dict(_restored(decode_json(approved), decode_json(stored), own))


def _restored(approved: Any, stored: Any, own: Any) -> Any:
    if stored is not _ABSENT and own is not _ABSENT and canonical(approved) == canonical(stored):
        return own
    if isinstance(approved, dict):
        return {key: _restored(each, _at(stored, key), _at(own, key)) for key, each in approved.items()}
    if isinstance(approved, list):
        return [_restored(each, _at(stored, at), _at(own, at)) for at, each in enumerate(approved)]
    return approved
