"""This module bounds the bytes that requests in flight hold together, and chooses who gives way when they run out.

Only the event loop may use it.
"""

import math
import time
from collections.abc import Callable

SMALL_REQUEST = 1 << 20
RESERVED_FOR_SMALL = 32 << 20
_NEGLIGIBLE = 16 << 10  # such as the pings on an idle connection
_SLOW_AFTER_SECONDS, _SLOW_BYTES_A_SECOND = 1.0, 16 << 20


class MemoryBudget:
    """Room for `size` bytes of any requests, and for `RESERVED_FOR_SMALL` more of small ones."""

    def __init__(self, size: int) -> None:
        self.size, self.used = size, 0
        self.transfers: dict[Reservation, float] = {}  # when each began

    def make_room(self, asker: "Reservation") -> bool:
        """Interrupt slow transfers, and then those that rank behind the asker, until all fits. Returns whether it does.

        The smaller ranks first, and among equals the older, so that one of many large requests always reaches its end.
        """
        most = max(self.size + (RESERVED_FOR_SMALL if asker.final_size <= SMALL_REQUEST else 0), asker.size)
        if self.used <= most:
            return True
        now = time.monotonic()

        def rank(each: Reservation) -> tuple[bool, float, float]:
            since = self.transfers.get(each, now)
            return now - since > _SLOW_AFTER_SECONDS + each.size / _SLOW_BYTES_A_SECOND, each.final_size, since

        for each in sorted(self.transfers, key=rank, reverse=True):
            if self.used <= most or rank(each) <= rank(asker):
                break
            each.interrupt()
        return self.used <= most


class Reservation:
    """The bytes of a budget that one request or connection holds.

    One with `on_interrupt` is a transfer, whose bytes are still on their way. That call must have them dropped.
    """

    def __init__(self, budget: MemoryBudget, on_interrupt: Callable[[], object] | None = None) -> None:
        self.budget, self.on_interrupt = budget, on_interrupt
        self.size = 0
        self.announced_size: int | None = None

    @property
    def final_size(self) -> float:
        """How large it will get. A transfer that is large and announced no size may get as large as any."""
        if self.announced_size is not None:
            return self.announced_size
        return math.inf if self.on_interrupt and self.size > SMALL_REQUEST else self.size

    def resize(self, size: int) -> bool:
        """Hold so many bytes. If there is no room, hold none, interrupt the transfer, and return False."""
        budget, grows = self.budget, size > self.size
        budget.used += size - self.size
        self.size = size
        if size > _NEGLIGIBLE and self.on_interrupt:
            budget.transfers.setdefault(self, time.monotonic())
        else:
            budget.transfers.pop(self, None)
        if grows and not budget.make_room(self):
            self.interrupt()
            return False
        return True

    def release(self) -> None:
        self.resize(0)

    def hand_over(self, size: int) -> "Reservation":
        """Return a reservation for `size` of these bytes, which have arrived whole and so cannot be interrupted."""
        self.budget.transfers.pop(self, None)  # what is left is the next request's, whose time starts here
        self.resize(max(0, self.size - size))
        whole = Reservation(self.budget)
        whole.size = size
        self.budget.used += size
        return whole

    def interrupt(self) -> None:
        self.release()
        if self.on_interrupt:
            self.on_interrupt()
