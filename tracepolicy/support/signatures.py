"""Signed approvals: what a signature covers, and how it is made and checked (Ed25519)."""

import base64
import re
from typing import TYPE_CHECKING, NamedTuple

from tracepolicy.model.content import canonical

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

_SIGNATURE = re.compile(r"v1\.([1-9][0-9]{0,18})\.([0-9a-f]{128})")


class Statement(NamedTuple):
    """Everything about an approval that a rule can read. None is a part that is not given."""

    episode: str
    time: int  # nanoseconds since 1970
    tool: str | None
    arguments: str | None  # canonical JSON
    call_id: str | None
    approver: str | None
    role: str | None
    method: str | None

    def message(self) -> bytes:
        # The time is text, since JavaScript cannot hold it as a number.
        return canonical(["tracepolicy approval v1", *self._replace(time=str(self.time))]).encode()  # type: ignore[arg-type]


def sign(statement: Statement, private_key: str | bytes) -> str:
    """`private_key` is PEM. Raises `ValueError` if it is not an Ed25519 key."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    key = load_pem_private_key(private_key.encode() if isinstance(private_key, str) else private_key, None)
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError("the key is not an Ed25519 key; make one with `openssl genpkey -algorithm ed25519`")
    return f"v1.{statement.time}.{key.sign(statement.message()).hex()}"


def signed_time(signature: str) -> int | None:
    """When a signature says that it was made, or None if it is not one."""
    found = _SIGNATURE.fullmatch(signature)
    return int(found[1]) if found else None


def public_key(text: str) -> "Ed25519PublicKey":
    """Read PEM, with or without its first and last lines. Raises `ValueError` for anything else."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    body = re.sub(r"-----(BEGIN|END) PUBLIC KEY-----|\s", "", text)
    try:
        key = load_der_public_key(base64.b64decode(body, validate=True))
    except UnsupportedAlgorithm as error:
        raise ValueError("not an Ed25519 key") from error
    if not isinstance(key, Ed25519PublicKey):
        raise ValueError("not an Ed25519 key")
    return key


def is_signed(statement: Statement, signature: str, key: "Ed25519PublicKey") -> bool:
    from cryptography.exceptions import InvalidSignature

    if signed_time(signature) != statement.time:
        return False
    try:
        key.verify(bytes.fromhex(signature.rpartition(".")[2]), statement.message())
    except InvalidSignature:
        return False
    return True
