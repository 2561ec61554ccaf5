"""This module queues requests by sender, and takes them from the senders in turn."""

import re
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.ingest.answers import Receipt, Refusal
from tracepolicy.spans.splitting import SMALL_WEIGHT, weight

_SIZE_CLASSES = (32 << 10, SMALL_WEIGHT, 8 << 20)
_HEAD = 32 << 10
_SERVICE = re.compile(
    rb'service\.name(?:"\s*,\s*"value"\s*:\s*\{\s*"string_?[vV]alue"\s*:\s*"([^"]{0,200})|\x12[^\x80-\xff]\x0a(.{1,128}))',
    re.DOTALL,
)


class Sender(NamedTuple):
    """A service's requests of about one size. Its small requests thus never wait behind its large ones."""

    service: str
    size_class: int


def service_named_in(body: bytes) -> str:
    """Return the first service that a request names near its start, without decoding it, or an empty text."""
    if not (found := _SERVICE.search(body, 0, _HEAD)):
        return ""
    as_json, with_length = found.groups()
    return (with_length[1 : 1 + with_length[0]] if with_length else as_json).decode(errors="replace")


class Export:
    """A request that waits for its answer. A large one is stored in `steps`, once it has begun."""

    def __init__(self, signal: str, body: bytes, caller: Caller, *, is_json: bool) -> None:
        self.signal, self.body, self.caller, self.is_json = signal, body, caller, is_json
        self.weight = weight(body, is_json=is_json)
        self.is_large = self.weight > SMALL_WEIGHT
        # Naming another's service must not take that service's turns, or hold up its findings.
        service = named if caller.has(named := service_named_in(body)) else f"token {caller.name}"
        self.sender = Sender(service, bisect_left(_SIZE_CLASSES, self.weight))
        self.came_at = self.advanced_at = time.monotonic()
        self.steps: Iterator[Receipt | int] | None = None
        self.answer: Future[Receipt] = Future()
        self.answer.set_running_or_notify_cancel()  # so that it is stored even if its sender hangs up

    def finish(self, answer: Receipt | Refusal) -> None:
        """Free the request's memory, and give its answer."""
        self.body, self.steps = b"", None
        if isinstance(answer, Refusal):
            self.answer.set_exception(answer)
        else:
            self.answer.set_result(answer)


class FairQueue:
    """Each sender's requests in the order of their arrival, and the senders in the order of their turns."""

    def __init__(self) -> None:
        self._queues: dict[Sender, deque[Export]] = {}
        self.weight = 0
        self.last_taken = 0  # how many requests were last taken together

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def heads(self) -> list[Export]:
        return [queue[0] for queue in self._queues.values()]

    def weight_of(self, sender: Sender) -> int:
        return sum(each.weight for each in self._queues.get(sender, ()))

    def add(self, export: Export, *, first: bool = False) -> None:
        queue = self._queues.setdefault(export.sender, deque())
        queue.insert(0 if first else len(queue), export)
        self.weight += export.weight

    def pop(self, sender: Sender) -> Export:
        """Remove a sender's first request, and send the sender to the back of the line."""
        queue = self._queues.pop(sender)
        export = queue.popleft()
        if queue:
            self._queues[sender] = queue
        self.weight -= export.weight
        return export

    def take(self, most_weight: int, may_go: Callable[[Export], bool]) -> list[Export]:
        """Remove one request of each sender in turn, among those that may go, until they weigh `most_weight`."""
        taken, rest = [], self.weight - most_weight
        while self.weight > rest and (heads := list(filter(may_go, self.heads()))):
            taken += [self.pop(each.sender) for each in heads if self.weight > rest]
        self.last_taken = len(taken) or self.last_taken
        return taken

    def take_of(self, sender: Sender, most_weight: int) -> list[Export]:
        """Remove one sender's first requests, as far as they are small, until they weigh `most_weight`."""
        return self.take(most_weight, lambda each: each.sender == sender and not each.is_large)
