"""An operator carries out `triage` and `silence`: one on a store's folder, and one through a sidecar's API.

Only the second answers requests for approval, since an approval needs a named approver and the sidecar's check.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tracepolicy.model.errors import Error
from tracepolicy.support.addresses import http_parts
from tracepolicy.support.http import send
from tracepolicy.support.os_user import os_user

Data = dict[str, Any]  # as the API gives it

_TOKEN = "TRACEPOLICY_OPERATOR_TOKEN"
_TIMEOUT_SECONDS = 60
_SHORTEST_PREFIX = 4


class StoreOperator:
    """An operator who writes the store, whether or not a sidecar is running, as the operating system's user."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def triage(self, names: Sequence[str], status: str, note: str) -> Iterator[str]:
        """Triage all of these findings or none, and yield their whole ids."""
        from tracepolicy.store import triage
        from tracepolicy.store.writer import side_transaction

        with side_transaction(self._folder) as database:
            ids = list(dict.fromkeys(_whole_id(database, name) for name in names))
            triage.triage(database, ids, status, note, by=os_user(), now=time.time_ns())
        yield from ids

    def offer(self, finding: str) -> Data:
        from tracepolicy.authoring.false_alarms import Offer, offer_exception
        from tracepolicy.store import policies
        from tracepolicy.store.findings import owners
        from tracepolicy.store.snapshot import Snapshot

        with Snapshot(self._folder) as snapshot:
            stored = policies.read_policies(snapshot.database).get(
                owners(snapshot.database, [finding]).get(finding, "")
            )
            if not stored or not stored.is_in_force:
                return Offer(why_none="its policy is no longer in force").as_data()
            return offer_exception(snapshot, policies.last_good(stored), finding).as_data()

    def add_silence(self, matchers: Data, length: str, reason: str) -> Data:
        from tracepolicy.store import policies, privacy, silences
        from tracepolicy.store.writer import side_transaction

        given, lasting = silences.read_matchers(matchers), silences.read_length(length)
        with side_transaction(self._folder) as database:
            own, now = silences.redacted(given, partial(privacy.as_stored, database, self._folder)), time.time_ns()
            added = silences.add(database, own, lasting, reason, by=os_user(), now=now)
            return added.as_data(now) | {"warnings": list(silences.doubts(added, policies.recall(database)))}

    def silences(self) -> list[Data]:
        from tracepolicy.store import silences
        from tracepolicy.store.snapshot import Snapshot

        with Snapshot(self._folder) as snapshot:
            return [each.as_data(time.time_ns()) for each in silences.latest(snapshot.database)]

    def end_silence(self, name: str) -> None:
        from tracepolicy.store import silences
        from tracepolicy.store.writer import side_transaction

        with side_transaction(self._folder) as database:
            if not (silence := silences.find(database, name)):
                raise Error(f"there is no silence {name}; `tracepolicy silence list` shows them")
            silences.end(database, silence, by=os_user(), now=time.time_ns())


def _whole_id(database: sqlite3.Connection, name: str) -> str:
    from tracepolicy.store import triage

    found = triage.ids_starting_with(database, name.lower(), 5) if len(name) >= _SHORTEST_PREFIX else []
    if len(found) > 1:
        raise Error(f"several findings start with `{name}`: {', '.join(found)}")
    return found[0] if found else name


class ApiOperator:
    """An operator who asks a running sidecar, under the name of their token."""

    def __init__(self, url: str) -> None:
        parts = http_parts(url)
        if not parts or "@" in parts.netloc or parts.query or parts.fragment or not url.isascii():
            raise Error(
                "--url must be a sidecar's address with no login or query, such as https://tracepolicy.example.com"
            )
        if not (token := os.environ.get(_TOKEN, "").strip()):
            raise Error(f"--url needs a token that may operate, in {_TOKEN}")
        if not (token.isascii() and token.isprintable()):
            raise Error(f"{_TOKEN} has a character that no token has")
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def triage(self, names: Sequence[str], status: str, note: str) -> Iterator[str]:
        """Triage the findings one at a time, and yield the id of each. It stops at the first that is refused."""
        for name in dict.fromkeys(names):
            self._ask("POST", f"findings/{quote(name, safe='')}/triage", "triage", {"status": status, "note": note})
            yield name

    def offer(self, finding: str) -> Data:
        return self._ask("GET", f"findings/{quote(finding, safe='')}/exception", "why_none")

    def add_silence(self, matchers: Data, length: str, reason: str) -> Data:
        return self._ask("POST", "silences", "matchers", {"matchers": matchers, "for": length, "reason": reason})

    def silences(self) -> list[Data]:
        return list(self._ask("GET", "silences?state=active&state=expired", "silences")["silences"])

    def end_silence(self, name: str) -> None:
        self._ask("DELETE", f"silences/{quote(name, safe='')}", "matchers")

    def waiting_requests(self) -> Iterator[Data]:
        """Yield the requests for approval that wait, oldest first."""
        page = self._ask("GET", "approvals", "approvals")
        yield from page["approvals"]
        while page["has_more"]:
            page = self._ask("GET", f"approvals?after={quote(page['next'], safe='')}", "approvals")
            yield from page["approvals"]

    def answer(self, name: str, decision: str, reason: str) -> Data:
        body = {"decision": decision, "reason": reason}
        return self._ask("POST", f"approvals/{quote(name, safe='')}", "answers", body)

    def _ask(self, method: str, path: str, expected: str, body: Data | None = None) -> Data:
        """Return the answer, which must have the key `expected`: a proxy's sign-in page may have status 200 too."""
        content = None if body is None else json.dumps(body).encode()
        try:
            reply = send(method, f"{self._url}/api/v1/{path}", content, self._headers, timeout=_TIMEOUT_SECONDS)
        except (OSError, HTTPException) as error:
            raise Error(f"{self._url} gave no answer: {error}") from error
        try:
            answer = dict(json.loads(reply.body, parse_float=Decimal))  # an amount to approve must keep every digit
        except (ValueError, TypeError):
            answer = {}
        if 200 <= reply.status < 300 and expected in answer:
            return answer
        cause = str(answer.get("error") or "that is not the answer of a sidecar's API; give its --listen address")[:300]
        hint = f"; check {_TOKEN}" if reply.status == 401 else ""
        raise Error(f"{self._url} answered {method} /api/v1/{path} with {reply.status}: {cause}{hint}")


Operator = StoreOperator | ApiOperator
