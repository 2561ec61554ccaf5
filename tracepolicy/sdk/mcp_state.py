"""This module seals the `requestState` that goes to an MCP client with a question, and accepts each state once.

It imports no `mcp`, so that the proxy can use it too.
"""

import hashlib
import hmac
import os
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracepolicy.sdk.values import canonical_arguments, to_json

LIFETIME = 600.0  # seconds
_PREFIX = "tracepolicy.1."
_STATE = re.compile(rf"{re.escape(_PREFIX)}(?P<ticket>(?P<expires>[0-9]{{1,16}})\.[0-9a-f]{{32}})\.[0-9a-f]{{64}}")
_APPROVAL = re.compile(r"(?P<audience>[0-9a-f]{32})\.(?P<ticket>(?P<expires>[0-9]{1,16})\.[0-9a-f]{16})")
_KEY_BYTES = 32
_SWEEP_MS = 60_000


class RequestStates:
    """The maker and checker of states. A state is bound to a subject, expires, and can be redeemed once.

    With no `folder`, the key is random and the record of spent states is in memory, so a state is good in this process
    only. Processes that are given one folder share both, and a state is good once among all of them.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        lifetime: float = LIFETIME,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._folder = None if folder is None else Path(folder).absolute()
        self._key = secrets.token_bytes(_KEY_BYTES) if self._folder is None else _shared_key(self._folder)
        self._lifetime, self._clock = lifetime, clock
        self._spent: set[str] = set()
        self._latest = self._swept = 0
        self._lock = threading.Lock()

    def seal(self, subject: Any) -> str:
        """Return a new state. `subject` is a JSON value that names the user, the episode and the call."""
        return self._sealed(f"{self._now() + int(self._lifetime * 1000)}.{secrets.token_hex(16)}", subject)

    def redeem(self, state: object, subject: Any) -> bool:
        """Spend a state. Returns False if it was not sealed here for this subject, has expired, or was spent before."""
        found = _STATE.fullmatch(state) if isinstance(state, str) else None
        if found is None or not hmac.compare_digest(found[0], self._sealed(found["ticket"], subject)):
            return False
        return self._spend_in_time(found["ticket"])

    @property
    def audience(self) -> str:
        """A name for the processes that share this record of what is spent."""
        return self._sealed("audience", None)[-32:]

    def redeem_approval(self, approval: object) -> bool:
        """Spend an approval that a client says it has, so that a repeated request cannot use it. See `approval_for`."""
        found = _APPROVAL.fullmatch(approval) if isinstance(approval, str) else None
        if found is None or found["audience"] != self.audience:
            return False
        is_soon = int(found["expires"]) <= (self._clock() + 2 * self._lifetime) * 1000
        return is_soon and self._spend_in_time(found["ticket"])

    def _spend_in_time(self, ticket: str) -> bool:
        with self._lock:
            now = self._now()
            self._sweep(now)
            return now < int(ticket.partition(".")[0]) and self._spend(ticket)

    def _now(self) -> int:
        """Return milliseconds that never go back, since a state that was swept must stay expired."""
        self._latest = max(self._latest, int(self._clock() * 1000))
        return self._latest

    def _sealed(self, ticket: str, subject: Any) -> str:
        # Workers that were forked from one process have its key, but not each other's record of spent states.
        process = None if self._folder else os.getpid()
        message = canonical_arguments(to_json([ticket, process, subject])).encode()
        return f"{_PREFIX}{ticket}.{hmac.new(self._key, message, hashlib.sha256).hexdigest()}"

    def _spend(self, ticket: str) -> bool:
        if self._folder is None:
            is_new = ticket not in self._spent
            self._spent.add(ticket)
            return is_new
        try:
            (self._folder / f"{ticket}.spent").touch(0o600, exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _sweep(self, now: int) -> None:
        """Forget the spent states that expired a lifetime ago, which leaves room for clocks that differ."""
        if now - self._swept < _SWEEP_MS:
            return
        self._swept = now

        def is_old(ticket: str) -> bool:
            expires = ticket.partition(".")[0]
            return expires.isdecimal() and int(expires) < now - self._lifetime * 1000

        self._spent = {ticket for ticket in self._spent if not is_old(ticket)}
        for path in self._folder.glob("*.spent") if self._folder else ():
            if is_old(path.name):
                path.unlink(missing_ok=True)


def approval_for(audience: str, time_ns: int, span_id: str) -> str:
    """Return the name under which a client offers an approval of its own, recorded at that time, to one audience."""
    return f"{audience}.{time_ns // 10**6 + int(LIFETIME * 1000)}.{span_id}"


def is_ours(state: object) -> bool:
    """Tell whether a state has our form, and so is not one that a tool gave out with a question of its own."""
    return isinstance(state, str) and state.startswith(_PREFIX)


def _shared_key(folder: Path) -> bytes:
    """Return the key in a folder. The first process to come makes it, and no other sees it half written."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as draft, suppress(FileExistsError):
        draft.write(secrets.token_bytes(_KEY_BYTES))
        os.link(draft.name, folder / "key")
    if len(key := (folder / "key").read_bytes()) != _KEY_BYTES:
        raise ValueError(f"{folder / 'key'} is not a key of {_KEY_BYTES} bytes; delete it, and a new one is made")
    return key
