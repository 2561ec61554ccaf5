"""This module keeps what the proxy must remember of a call between `input_required` and the client's next request.

The client gets a random handle as its `requestState`. So it can neither read nor forge the state, and uses it once.
"""

import hashlib
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tracepolicy.proxy.messages import Json, RpcMessage, dump

_MOST_BYTES = 64 << 20
_BYTES_A_STATE = 1000  # beside its request


@dataclass(frozen=True)
class State:
    """What the server is to get when the call comes again."""

    server_state: Any  # the server's own `requestState`
    server_responses: Any = None  # the answers to the server's own questions, which came before the proxy asked its
    arguments: Json | None = None  # set if an approver has changed them
    is_asking: bool = False  # whether the question that is out is the proxy's


class States:
    """The states that are out. Each holds for one action by one client, until it expires."""

    def __init__(self) -> None:
        self._prefix = f"tracepolicy.{secrets.token_hex(4)}."  # the server may be another proxy
        self._held: dict[str, tuple[State, bytes, float, int]] = {}
        self._size = 0

    def seal(self, state: State, call: RpcMessage, identity: Mapping[str, str], seconds: float) -> str:
        """Return the handle of a state that this call, made again within `seconds`, can redeem."""
        size = _BYTES_A_STATE + len(dump([state.server_state, state.server_responses, state.arguments]))
        while self._held and self._size + size > _MOST_BYTES:
            self._size -= self._held.pop(next(iter(self._held)))[-1]
        handle = self._prefix + secrets.token_urlsafe(32)
        self._held[handle] = state, _action(call, identity), time.monotonic() + seconds, size
        self._size += size
        return handle

    def is_ours(self, call: RpcMessage) -> bool:
        handle = call.params.get("requestState")
        return isinstance(handle, str) and handle.startswith(self._prefix)

    def redeem(self, call: RpcMessage, identity: Mapping[str, str]) -> State | None:
        """Return the call's state, unless that is used up, expired or for another action."""
        if (held := self._held.pop(call.params["requestState"], None)) is None:
            return None
        state, action, expiry, size = held
        self._size -= size
        return state if action == _action(call, identity) and time.monotonic() < expiry else None


def _action(call: RpcMessage, identity: Mapping[str, str]) -> bytes:
    return hashlib.sha256(dump([dict(identity), call.params["name"], call.arguments], sort=True).encode()).digest()
