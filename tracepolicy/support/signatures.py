"""This module signs approvals with Ed25519, checks them, and defines what a signature covers."""

import base64
import re
from typing import TYPE_CHECKING, NamedTuple

from tracepolicy.model.content import canonical

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

_SIGNATURE = re.compile(r"v1\.([1-9][0-9]{0,18})\.([0-9a-f]{128})")


class SignedApproval(NamedTuple):
    """What a signature covers: everything about an approval that a rule can read. None is a part that is not given."""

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


def sign(statement: SignedApproval, private_key: str | bytes) -> str:
    """Return the signature of a statement. `private_key` is PEM; raises `ValueError` if it is not an Ed25519 key."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    key = load_pem_private_key(private_key.encode() if isinstance(private_key, str) else private_key, None)
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError("the key is not an Ed25519 key; make one with `openssl genpkey -algorithm ed25519`")
    return f"v1.{statement.time}.{key.sign(statement.message()).hex()}"


def signed_time(signature: str) -> int | None:
    """Return the time that a signature says it was made at, or None if the text is no signature."""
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


def is_signed(statement: SignedApproval, signature: str, key: "Ed25519PublicKey") -> bool:
    """Tell whether the signature is this key's, for exactly this statement."""
    from cryptography.exceptions import InvalidSignature

    if signed_time(signature) != statement.time:
        return False
    try:
        key.verify(bytes.fromhex(signature.rpartition(".")[2]), statement.message())
    except InvalidSignature:
        return False
    return True
