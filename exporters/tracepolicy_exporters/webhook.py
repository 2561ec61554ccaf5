"""This exporter posts each decision as a CloudEvent or as OCSF events, signed as Standard Webhooks says."""

import base64
import hmac
import json
import time
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, PrivateAttr, SecretStr

from tracepolicy.model.decisions import Decision
from tracepolicy.support.durations import SECOND
from tracepolicy_exporters import content, ocsf
from tracepolicy_exporters.base import Gone, Refused, Retry
from tracepolicy_exporters.event_notifier import EventNotifier
from tracepolicy_exporters.http import HttpNotifier, Url, one_or_more

_LARGEST_BODY = 20_000
_PREFIX = "whsec_"
# These refuse one body, and would again. To retry it would hold up the events that the receiver does take.
_REFUSES_THE_BODY = (400, 413, 415, 422)
_MOST_UNFINISHED = 100


def key_of(secret: SecretStr) -> bytes:
    """Return the bytes of a secret. It is base64 even without its prefix, because verifiers read it so."""
    text = secret.get_secret_value().removeprefix(_PREFIX)
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def _usable(secret: SecretStr) -> SecretStr:
    with suppress(ValueError):
        if len(key_of(secret)) >= 24:
            return secret
    raise ValueError('whsec_ and 24 or more bytes in base64, as from: echo "whsec_$(openssl rand -base64 32)"')


def signature(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    """Return one signature for the header `webhook-signature`."""
    return "v1," + base64.b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()


class Webhook(EventNotifier, HttpNotifier):
    url: Url
    secret: Annotated[tuple[Annotated[SecretStr, AfterValidator(_usable)], ...], one_or_more] = ()
    # The events that were taken of each decision that is not yet delivered whole, so that a retry gets further.
    _sent: dict[str, set[str]] = PrivateAttr(default_factory=dict)

    def send(self, decision: Decision, now_ns: int) -> None:
        if self.format == "ocsf":
            self._send_each(decision, now_ns)
        else:
            self._send(decision.id, self._body(decision), "application/cloudevents+json", now_ns)

    def _send_each(self, decision: Decision, now_ns: int) -> None:
        """Post a request for each OCSF event. One that is refused fails the delivery, but only after the others."""
        started, sent, refusal = time.monotonic_ns(), self._sent.pop(decision.id, set()), None
        try:
            for event in ocsf.events(decision):
                if (uid := event["metadata"]["uid"]) in sent:
                    continue
                try:
                    self._send(
                        uid, json.dumps(event).encode(), "application/json", now_ns + time.monotonic_ns() - started
                    )
                    sent.add(uid)
                except Gone:
                    raise
                except Refused as error:
                    refusal = error
        except Retry:
            self._sent[decision.id] = sent
            if len(self._sent) > _MOST_UNFINISHED:
                del self._sent[next(iter(self._sent))]
            raise
        if refusal:
            raise refusal

    def _send(self, message_id: str, body: bytes, content_type: str, now_ns: int) -> None:
        timestamp = now_ns // SECOND
        headers = {"webhook-id": message_id, "webhook-timestamp": str(timestamp)}
        if self.secret:
            signatures = (signature(key_of(secret), message_id, timestamp, body) for secret in self.secret)
            headers["webhook-signature"] = " ".join(signatures)
        response = self.post(self.url.get_secret_value(), body, content_type, headers)
        if response.status == 410:
            raise Gone(f"{response.host} answered 410")
        response.succeeded(lambda status: status not in _REFUSES_THE_BODY)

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
