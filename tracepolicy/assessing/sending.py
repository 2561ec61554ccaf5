"""This module sends saved answers to a sidecar, or to any other receiver of OTLP/HTTP."""

import json
import threading
import time
from collections.abc import Sequence
from http.client import HTTPException
from itertools import islice

from tracepolicy.assessing.addresses import PostAddress, why_unanswered
from tracepolicy.assessing.answers import RECORDS_PER_REQUEST, SavedAnswer, request_of
from tracepolicy.model.errors import Error
from tracepolicy.model.evaluations import ASSESS_SERVICE
from tracepolicy.support.retries import backoff, retry_after

TOKEN = "TRACEPOLICY_SEND_TOKEN"
_TIMEOUT_SECONDS = 15


class AnswerSender:
    """A queue of answers for one receiver. What could not be sent stays in it, and any thread may add to it."""

    def __init__(self, address: PostAddress) -> None:
        self.address = address
        self.sent = 0
        self.trouble: str | None = None  # why the latest request failed
        self._waiting: dict[SavedAnswer, None] = {}
        self._failures, self._not_before = 0, 0.0
        self._turn = threading.Lock()

    @property
    def unsent(self) -> int:
        return len(self._waiting)

    def check(self) -> None:
        """Send a request with no record, so that a wrong address or token shows before anything is paid for."""
        self._post([])

    def send(self, answers: Sequence[SavedAnswer] = (), *, now: bool = False) -> None:
        """Queue answers, and send the queue unless a request failed just before. Raises `Error` if it is refused."""
        with self._turn:
            self._waiting |= dict.fromkeys(answers)
            while self._waiting and (now or time.monotonic() >= self._not_before):
                if not self._post(batch := list(islice(self._waiting, RECORDS_PER_REQUEST))):
                    return
                self.sent += len(batch)
                for answer in batch:
                    del self._waiting[answer]

    def _post(self, answers: Sequence[SavedAnswer]) -> bool:
        url = self.address.url
        try:
            reply = self.address.post(json.dumps(request_of(answers)).encode(), _TIMEOUT_SECONDS)
        except (OSError, HTTPException) as error:
            return self._failed(f"{url} gave no answer: {why_unanswered(error)}", None)
        if reply.status in (408, 429) or reply.status >= 500:
            return self._failed(f"{url} answered {reply.status}", retry_after(reply.headers.get("Retry-After")))
        if reply.status in (401, 403):
            hint = f"{self.address.refusal_hint}, to a token that may send for the service {ASSESS_SERVICE}"
            raise Error(f"{url} answered {reply.status}; {hint}")
        try:
            rejected = int(json.loads(reply.body or "{}").get("partialSuccess", {}).get("rejectedLogRecords", 0))
        except (ValueError, TypeError, AttributeError):
            rejected = None
        if reply.status >= 300 or rejected is None:
            raise Error(f"{url} answered {reply.status}, and not as a receiver of OTLP/HTTP does; check --send")
        if rejected:
            raise Error(f"{url} rejected {rejected:,} of the records; its log may say why")
        self.trouble, self._failures = None, 0
        return True

    def _failed(self, trouble: str, wait: float | None) -> bool:
        self.trouble, self._failures = trouble, self._failures + 1
        self._not_before = time.monotonic() + min(backoff(self._failures, 1, 60) if wait is None else wait, 300)
        return False
