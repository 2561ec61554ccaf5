"""This exporter posts each decision as a CloudEvent, signed as Standard Webhooks says."""

import base64
import binascii
import hmac
import json
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from tracepolicy.model.decisions import Decision, State
from tracepolicy_exporters import content
from tracepolicy_exporters.base import Gone
from tracepolicy_exporters.http import HttpNotifier, Url, one_or_more

_LARGEST_BODY = 20_000
_PREFIX = "whsec_"


def key_of(secret: SecretStr) -> bytes:
    """Return the bytes of a secret. It is base64 even without its prefix, because verifiers read it so."""
    text = secret.get_secret_value().removeprefix(_PREFIX)
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def _usable(secret: SecretStr) -> SecretStr:
    try:
        if len(key_of(secret)) >= 24:
            return secret
    except (binascii.Error, ValueError):
        pass
    raise ValueError('whsec_ and 24 or more bytes in base64, as from: echo "whsec_$(openssl rand -base64 32)"')


def signature(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    return "v1," + base64.b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()


class Webhook(HttpNotifier):
    url: Url
    secret: Annotated[tuple[Annotated[SecretStr, AfterValidator(_usable)], ...], one_or_more] = ()
    source: str = "tracepolicy"
    updates: bool = False

    def takes(self, state: State) -> bool:
        return self.updates or state == "acknowledged" or super().takes(state)

    def send(self, decision: Decision, now_ns: int) -> None:
        body, timestamp = self._body(decision), now_ns // 10**9
        headers = {"webhook-id": decision.id, "webhook-timestamp": str(timestamp)}
        if self.secret:
            signatures = (signature(key_of(secret), decision.id, timestamp, body) for secret in self.secret)
            headers["webhook-signature"] = " ".join(signatures)
        response = self.post(self.url.get_secret_value(), body, "application/cloudevents+json", headers)
        if response.status == 410:
            raise Gone(f"{response.host} answered 410")
        response.succeeded()

    def _body(self, decision: Decision) -> bytes:
        """Return the event as JSON.

        Its findings are cut down to their ids, the last first, until it is small enough.
        """
        event = content.event(decision, self.source)
        findings = event["data"]["findings"]
        for at in reversed(range(len(findings))):
            if len(json.dumps(event)) <= _LARGEST_BODY:
                break
            findings[at] = {key: findings[at][key] for key in ("id", "rule", "verdict", "trace_id", "span_id")}
        return json.dumps(event).encode()
