"""`trust` says which approvals count. An agent writes its own telemetry, so without this it can approve itself."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tracepolicy.policy.fields import Some, Text
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import Model
from tracepolicy.support.signatures import public_key


def _public_key(text: str) -> str:
    try:
        public_key(text)
    except ValueError as error:
        hint = "paste the output of `openssl pkey -in approvals.pem -pubout`"
        raise Mistake("bad-value", "this is not an Ed25519 public key", hint) from error
    return text


class Trust(Model):
    """Where approvals and evaluations must come from.

    If both `services` and `keys` are given, an approval must meet both. A denial counts wherever it comes from.
    """

    services: Some[Text] = Field((), description="An approval counts only if one of these services recorded it.")
    keys: Some[Annotated[str, AfterValidator(_public_key)]] = Field(
        (), description="An approval counts only if it is signed by one of these Ed25519 public keys."
    )

    evaluators: Some[Text] = Field((), description="An evaluation counts only if one of these services recorded it.")

    @model_validator(mode="after")
    def _names_a_source(self) -> Self:
        if not self.services and not self.keys and not self.evaluators:
            raise Mistake("missing-key", "no source of approvals is named", "add `services`, `keys` or `evaluators`")
        return self
